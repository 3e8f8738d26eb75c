"""The results table: every method's estimates beside the truth."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from autoeval.data.readers import open_labelled
from autoeval.data.subject_files import read_subjects
from autoeval.errors import InputError
from autoeval.evaluator import Evaluator
from autoeval.metrics.accuracy import judge
from autoeval.metrics.error import rmse
from autoeval.report.tables import Rows, markdown_table, points
from autoeval.result import Estimate
from autoeval.storage import PathLike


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
        save_scatter(self.evaluator.metaset, targets, path)


def compare(evaluator: Evaluator, targets: Mapping[str, tuple[Any, Any]]) -> Comparison:
    """Estimate each named `(images, labels)` target from its images, then score that with its labels."""
    if not isinstance(targets, Mapping) or any(len(pair) != 2 for pair in targets.values()):
        raise InputError("The targets must be a dict from names to (images, labels) pairs.")
    truth, estimates = {}, {}
    for name, (images, labels) in targets.items():
        source, indices, labels = open_labelled(images, labels, evaluator._fitted.classifier.class_names)
        estimates[name] = evaluator.estimate(source, groups=read_subjects(images, source))
        truth[name] = judge(evaluator._fitted.classifier, source, indices, labels).accuracy
    errors = {
        method: rmse([estimate.by_method[method] for estimate in estimates.values()], list(truth.values()))
        for method in evaluator.validation_rmse
    }
    return Comparison(truth, estimates, errors, evaluator)


def comparison_rows(comparison: Comparison) -> Rows:
    rows = [
        ["Accuracy, %", *comparison.truth, "RMSE", "Validation RMSE"],
        ["true", *map(points, comparison.truth.values()), "", ""],
    ]
    for method, validation in comparison.evaluator.validation_rmse.items():
        values = [estimate.by_method[method] for estimate in comparison.estimates.values()]
        rows.append([method, *map(points, [*values, comparison.rmse[method], validation])])
    return rows
