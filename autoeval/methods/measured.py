"""Measures with labels each figure that an estimate has, so that the two can be compared."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from autoeval.methods.confusion import MEANS_OVER_CLASSES, ranking_scores_of, scores_of_counts
from autoeval.metrics.figures import Measured, figure_name
from autoeval.metrics.metric import ACCURACY
from autoeval.metrics.multilabel import MEANS_OVER_LABELS
from autoeval.models.outputs import two_classes


def figures_of_classes(
    logits: Float[np.ndarray, "n k"], labels: Int[np.ndarray, " n"], names: Sequence[str]
) -> dict[str, Measured]:
    """A class that the labels lack has no figures."""
    predicted, classes, present = logits.argmax(axis=1), np.arange(len(names)), np.unique(labels)
    right, answers, labelled = (
        np.bincount(part, minlength=len(names)) for part in (labels[predicted == labels], predicted, labels)
    )
    scores = scores_of_counts(right, answers, labelled)
    by_class = {
        name: {names[k]: Measured(float(values[k]), max(float(images[k]), 1) / len(labels)) for k in present}
        for name, (values, images) in scores.items()
    }
    ranked = ranking_scores_of(logits, classes, labels[:, None] == classes)
    return {
        ACCURACY.name: Measured(float(right.sum() / len(labels))),
        **{metric: _mean(list(by_class[name].values())) for metric, name in MEANS_OVER_CLASSES.items()},
        **{name: Measured(values.item(), share.item()) for name, (values, share) in ranked.items()},
        **{figure_name(name, of): found for name, each in by_class.items() for of, found in each.items()},
    }


def figures_of_labels(
    logits: Float[np.ndarray, "n k"], marks: Int[np.ndarray, "n k"], names: Sequence[str]
) -> dict[str, Measured]:
    """The same for a multi-label model. A label that no image has counts for accuracy alone."""
    figures: dict[str, Measured] = {}
    for name, column, labels in zip(names, logits.T, marks.T, strict=True):
        for figure, found in figures_of_classes(two_classes(column), labels, ("", name)).items():
            score, _, of_class = figure.partition(":")
            if of_class or (figure == score and score not in MEANS_OVER_CLASSES):
                figures[figure_name(score, name)] = found
    by_metric = {
        metric: [found for figure, found in figures.items() if figure.startswith(figure_name(score, ""))]
        for metric, score in MEANS_OVER_LABELS.items()
    }
    return {metric: _mean(parts) for metric, parts in by_metric.items() if parts} | figures


def _mean(parts: Sequence[Measured]) -> Measured:
    values, shares = np.array(parts).T
    return Measured(float(values.mean()), min(1, len(parts) ** 2 / float(np.sum(1 / shares))))
