"""The results table: every method's estimates beside the truth."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float

from autoeval.core.errors import InputError, listed
from autoeval.core.storage import PathLike
from autoeval.core.text_tables import Rows, markdown_table, points
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.result import Estimate
from autoeval.metrics.counting import measure
from autoeval.metrics.error import rmse
from autoeval.tasks.inputs import GivenData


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
        save_scatter(self.evaluator.metaset, targets, path, self.evaluator._state.task.metric)


def compare(
    evaluator: Evaluator, targets: Mapping[str, tuple[Any, Any]], *, classes: Any = None, ignore: Any = None
) -> Comparison:
    """Estimate each named `(images, labels)` target from its images, then score that with its labels.

    For a segmenter, the labels are masks, which `classes` and `ignore` describe as in `fit`.
    """
    if not isinstance(targets, Mapping) or any(len(pair) != 2 for pair in targets.values()):
        raise InputError("The targets must be a dict from names to (images, labels) pairs.")
    task, model, truth, estimates = evaluator._state.task, evaluator._state.model, {}, {}
    for name, (images, labels) in targets.items():
        labelled = task.open_labelled(model, GivenData(images, labels, classes=classes, ignore=ignore))
        estimates[name] = evaluator.estimate(images)
        truth[name] = _as_estimated(measure(model, task.scorer(model), labelled), estimates[name])
    errors = {
        method: rmse([estimate.by_method[method] for estimate in estimates.values()], list(truth.values()))
        for method in evaluator.validation_rmse
    }
    return Comparison(truth, estimates, errors, evaluator)


def _as_estimated(values: Float[np.ndarray, "*labels"], result: Estimate) -> float:
    """A metric by class is averaged over the labels that were estimated."""
    if not result.by_label:
        return float(values)
    truth = {
        label: own for (label, value), own in zip(result.by_label.items(), values, strict=True) if value >= 0
    }
    if absent := [label for label, own in truth.items() if np.isnan(own)]:
        raise InputError(
            f"A target's masks lack {listed(absent)}, so its mean {result._metric.title} is undefined. "
            "Compare `by_label` with the totals of `score_masks` instead."
        )
    return float(np.mean(list(truth.values())))


def comparison_rows(comparison: Comparison) -> Rows:
    title = comparison.evaluator._state.task.metric.title.capitalize()
    rows = [
        [f"{title}, %", *comparison.truth, "RMSE", "Validation RMSE"],
        ["true", *map(points, comparison.truth.values()), "", ""],
    ]
    for method, validation in comparison.evaluator.validation_rmse.items():
        values = [estimate.by_method[method] for estimate in comparison.estimates.values()]
        rows.append([method, *map(points, [*values, comparison.rmse[method], validation])])
    return rows
