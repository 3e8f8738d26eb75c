"""The results table: every method's estimates beside the truth."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autoeval.core.defaults import given_or
from autoeval.core.errors import InputError, listed
from autoeval.core.storage import PathLike
from autoeval.core.text_tables import Rows, markdown_table, points
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.result import METRIC_NAMES, Estimate
from autoeval.io.masks.annotated import masks_for, open_annotated
from autoeval.io.readers import open_labelled
from autoeval.io.subject_files import read_subjects
from autoeval.metrics.accuracy import judge
from autoeval.metrics.error import rmse
from autoeval.models.segmenter import Segmenter
from autoeval.tasks.segmentation.seed_set import outcomes_by_image


@dataclass(frozen=True)
class Comparison:
    """`truth` and `estimates` are by target, `rmse` by method. Printing it gives a Markdown table."""

    truth: dict[str, float]
    estimates: dict[str, Estimate]
    rmse: dict[str, float]
    evaluator: Evaluator = field(repr=False)

    def __str__(self) -> str:
        return markdown_table(comparison_rows(self))

    def plot(self, path: PathLike) -> None:
        """Save accuracy against FD, and against each representation of your own that is a single number."""
        from autoeval.report.scatter import save_scatter  # keeps matplotlib out of `import autoeval`

        targets = {name: (self.estimates[name].representations, truth) for name, truth in self.truth.items()}
        save_scatter(self.evaluator.metaset, targets, path, self.evaluator.metric)


def compare(
    evaluator: Evaluator, targets: Mapping[str, tuple[Any, Any]], *, classes: Any = None, ignore: Any = None
) -> Comparison:
    """Estimate each named `(images, labels)` target from its images, then score that with its labels.

    For a segmenter, the labels are masks, which `classes` and `ignore` describe as in `fit`.
    """
    if not isinstance(targets, Mapping) or any(len(pair) != 2 for pair in targets.values()):
        raise InputError("The targets must be a dict from names to (images, labels) pairs.")
    truth, estimates = {}, {}
    for name, (images, labels) in targets.items():
        if evaluator.metric == "dice":
            estimates[name] = evaluator.estimate(images)
            truth[name] = _mean_dice(evaluator, estimates[name], images, labels, classes, ignore)
            continue
        source, indices, labels = open_labelled(images, labels, evaluator._fitted.classifier.class_names)
        estimates[name] = evaluator.estimate(source, groups=read_subjects(images, source))
        truth[name] = judge(evaluator._fitted.classifier, source, indices, labels).accuracy
    errors = {
        method: rmse([estimate.by_method[method] for estimate in estimates.values()], list(truth.values()))
        for method in evaluator.validation_rmse
    }
    return Comparison(truth, estimates, errors, evaluator)


def _mean_dice(
    evaluator: Evaluator, result: Estimate, images: Any, masks: Any, classes: Any, ignore: Any
) -> float:
    """Over the labels that were estimated."""
    segmenter, indices = evaluator._fitted.classifier, np.sort([each.number for each in result.ranking])
    assert isinstance(segmenter, Segmenter)
    annotated = open_annotated(images, masks_for(images, masks, None))
    classes = given_or(classes, segmenter.class_names)
    read, names = annotated.read(indices, segmenter.preprocessing, segmenter.classes, classes, ignore)
    if names != segmenter.class_names:
        raise InputError(f"The classes must be the evaluator's: {listed(segmenter.class_names or ())}.")
    dice = segmenter.measure(outcomes_by_image(segmenter, annotated.source, indices, read))
    truth = {
        label: own for (label, value), own in zip(result.by_label.items(), dice, strict=True) if value >= 0
    }
    if absent := [label for label, own in truth.items() if np.isnan(own)]:
        raise InputError(
            f"A target's masks lack {listed(absent)}, so its mean Dice is undefined. "
            "Compare `by_label` with the totals of `score_masks` instead."
        )
    return float(np.mean(list(truth.values())))


def comparison_rows(comparison: Comparison) -> Rows:
    title = METRIC_NAMES[comparison.evaluator.metric].capitalize()
    rows = [
        [f"{title}, %", *comparison.truth, "RMSE", "Validation RMSE"],
        ["true", *map(points, comparison.truth.values()), "", ""],
    ]
    for method, validation in comparison.evaluator.validation_rmse.items():
        values = [estimate.by_method[method] for estimate in comparison.estimates.values()]
        rows.append([method, *map(points, [*values, comparison.rmse[method], validation])])
    return rows
