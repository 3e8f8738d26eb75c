"""`compare`: every estimator's values beside the true ones, on labelled targets."""

from collections.abc import Mapping, Sequence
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
    """The result of `compare`. Printing it gives a Markdown table.

    Attributes:
        truth: The true accuracy or mean Dice of each target, by name.
        estimates: The estimate for each target, by name.
        rmse: Each estimator's RMSE over the targets, by name.
        evaluator: The evaluator that made the estimates.
    """

    truth: dict[str, float]
    estimates: dict[str, Estimate]
    rmse: dict[str, float]
    evaluator: Evaluator = field(repr=False)

    def __str__(self) -> str:
        return markdown_table(comparison_rows(self))

    def plot(self, path: PathLike) -> None:
        """Saves a scatter plot of true accuracy against Fréchet distance, for sample sets and targets.

        Each representation of your own that is a single number gets a panel too.

        Args:
            path: A .png, .pdf or .svg file to write.
        """
        from autoeval.report.scatter import save_scatter  # keeps matplotlib out of `import autoeval`

        targets = {name: (self.estimates[name].representations, truth) for name, truth in self.truth.items()}
        save_scatter(self.evaluator.metaset, targets, path, self.evaluator._state.task.metric)


def compare(
    evaluator: Evaluator, targets: Mapping[str, tuple[Any, Any]], *, classes: Any = None, ignore: Any = None
) -> Comparison:
    """Compares every estimator with the truth, on targets whose labels you have.

    The estimates are made from the images alone. The labels are used only to measure the true values.

    Args:
        evaluator: An evaluator from `fit` or `load`.
        targets: A dict from names to `(images, labels)` pairs. For a segmenter, the labels are masks.
        classes: For a segmenter, the classes in the masks, as in `fit`.
        ignore: For a segmenter, values or colours in the masks whose pixels are not counted.

    Returns:
        The estimates, the true values and each estimator's error. Print it, or call its `plot`.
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
    """Reduces true values to one number: for a metric by class, the mean over the estimated labels."""
    if not result.by_label:
        return float(values)
    truth = {
        label: true_value
        for (label, value), true_value in zip(result.by_label.items(), values, strict=True)
        if value >= 0
    }
    if absent := [label for label, true_value in truth.items() if np.isnan(true_value)]:
        raise InputError(
            f"A target's masks lack {listed(absent)}, so its mean {result._metric.title} is undefined. "
            "Compare `by_label` with the totals of `score_masks` instead."
        )
    return float(np.mean(list(truth.values())))


def comparison_rows(comparison: Comparison, methods: Sequence[str] = ()) -> Rows:
    """Makes a row for each of the `methods`, and by default for all."""
    title = comparison.evaluator._state.task.metric.title.capitalize()
    rows = [
        [f"{title}, %", *comparison.truth, "RMSE", "Validation RMSE"],
        ["true", *map(points, comparison.truth.values()), "", ""],
    ]
    for method in methods or comparison.evaluator.validation_rmse:
        validation = comparison.evaluator.validation_rmse[method]
        values = [estimate.by_method[method] for estimate in comparison.estimates.values()]
        rows.append([method, *map(points, [*values, comparison.rmse[method], validation])])
    return rows
