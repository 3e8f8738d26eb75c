"""`compare`: measures evaluators' methods on targets whose labels are known, as tables and plots."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from autoeval.core.devices import environment
from autoeval.core.errors import InputError, listed, report_guess
from autoeval.core.paths import is_path
from autoeval.core.storage import PathLike
from autoeval.core.tables import Rows, latex_table, markdown_table, with_best
from autoeval.evaluator.config import FEW_SHIFTS
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.results import Estimate
from autoeval.evaluator.state import EvaluatorState
from autoeval.io.readers import collected
from autoeval.io.shards import shards_at
from autoeval.io.sources import ImageSource
from autoeval.metaset.table import Table
from autoeval.methods.references import title_of
from autoeval.metrics.errors import Difference, MethodErrors, with_spread
from autoeval.metrics.metric import Metric, measure
from autoeval.tasks.task import GivenData

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_PARTS_OF_A_NAME: dict[str, Callable[[str], str]] = {
    "parent": lambda name: PurePath(str(name)).parent.name or name,
    "name": lambda name: PurePath(str(name)).name,
}


@dataclass(frozen=True, eq=False)
class Run:
    """One evaluator's results, by target. `provenance` is what `provenance_of` says about its fit."""

    metric: Metric
    method: str
    truth: dict[str, float]
    estimates: dict[str, Estimate]
    validation_rmse: dict[str, float]
    metaset: Table
    provenance: dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    """The result of `compare` and `try_methods`. Printing it gives a Markdown table.

    Each figure is taken over the targets. With several seeds, tables give its mean and standard deviation
    over them. The rank correlation is Spearman's rho between the targets' estimates and true values, and
    R² is the square of Pearson's. The coverage and the width are those of the 90% intervals. Tables have
    the methods' published names, and each column's best figure in bold.

    Attributes:
        truth: The true accuracy or mean Dice of each target, by name, for the first seed.
        estimates: The estimate for each target, by name, for the first seed.
        rmse: Each method's RMSE, by name, averaged over the seeds.
        evaluator: The first evaluator. It is None from `try_methods`.
        provenance: The versions, the seeds and the hardware behind the fits and the comparison, as JSON
            values.
    """

    truth: dict[str, float]
    estimates: dict[str, Estimate]
    rmse: dict[str, float]
    evaluator: Evaluator | None = field(repr=False)
    provenance: dict[str, Any] = field(repr=False, compare=False)
    _runs: Sequence[Run] = field(repr=False, compare=False)
    _groups: dict[str, str] = field(default_factory=dict, repr=False, compare=False, kw_only=True)

    def __str__(self) -> str:
        return markdown_table(self._rows(targets=True))

    def grouped(self, by: str | Mapping[str, Any] | Callable[[str], Any]) -> "Comparison":
        """Groups the targets, so that tables have each group's RMSE in the place of each target's estimate.

        Args:
            by: "parent" or "name" groups a target such as "fog/3" as "fog" or as "3". A target without a
                parent is its own group. Or give a dict or a function from the targets' names to their groups.

        Returns:
            The same comparison, with these groups.
        """
        if isinstance(by, Mapping):
            if lacking := [name for name in self.truth if name not in by]:
                raise InputError(f"The groups lack some targets: {listed(lacking)}.")
            by = by.__getitem__
        elif isinstance(by, str):
            by = _PARTS_OF_A_NAME.get(by, by)
        if not callable(by):
            raise InputError(f'Targets are grouped by "parent", "name", a dict or a function; got {by!r}.')
        return replace(self, _groups={name: str(by(name)) for name in self.truth})

    def difference(self, method: str, other: str) -> Difference:
        """Compares two methods' errors, target by target.

        Args:
            method: One method's name.
            other: The other's.

        Returns:
            The first's RMSE minus the second's, as `value`, and its paired 90% interval, as `low` and `high`.
                The first is better if the interval is below 0. It treats the targets as independent samples,
                so it is too narrow if several are versions of one.
        """
        check_methods([method, other], list(self.rmse))
        return self._errors.difference(method, other)

    def to_pandas(self, *, long: bool = False) -> Any:
        """Returns the results as a `DataFrame`, with shares from 0 to 1. Its `attrs` hold the provenance.

        Args:
            long: Whether to give a row for each seed, target and method, with the `truth`, the `estimate` and
                its interval's `low` and `high`.

        Returns:
            By default, a row for each method: `rmse`, `mean_error`, `rank_correlation`, `r_squared`,
                `coverage` and `width`, each with its `_std` over the seeds, and the `difference` from the
                headline method's RMSE. Groups add a column "rmse GROUP" each, or in the long form `group`.
        """
        import pandas  # slow to import

        if long:
            frame = pandas.DataFrame(
                self._cases(), columns=["seed", "target", "method", "truth", "estimate", "low", "high"]
            )
            if self._groups:
                frame["group"] = frame["target"].map(self._groups)
        else:
            frame = pandas.DataFrame.from_dict(self._figures(), orient="index").rename_axis("method")
        frame.attrs.update(self.provenance)
        return frame

    def to_latex(self, *, targets: bool = True) -> str:
        """Returns the table for LaTeX's booktabs package. A comment above it has the provenance.

        Args:
            targets: Whether each target gets a column of estimates, or each group one of RMSEs.

        Returns:
            A `tabular` environment, in which every name is plain text.
        """
        rows = [row[:-1] for row in self._rows(targets)]  # The validation error is no result for a paper.
        return latex_table(rows, json.dumps(self.provenance))

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Plots estimated against true accuracy, with the intervals, in a panel for each method.

        Args:
            path: A .png, .pdf or .svg file to write.

        Returns:
            The matplotlib figure.
        """
        from autoeval.report.charts import (
            plot_estimates,  # keeps matplotlib out of `import autoeval`
            saved,
        )

        return saved(plot_estimates(self._errors, list(self.truth), self._metric), path)

    def plot_metaset(self, path: PathLike | None = None) -> "Figure":
        """Plots true accuracy against Fréchet distance, for the first seed's sample sets and the targets.

        Each representation of your own that is a single number gets a panel too.

        Args:
            path: A .png, .pdf or .svg file to write.

        Returns:
            The matplotlib figure.
        """
        from autoeval.report.charts import plot_scatter, saved

        targets = {name: (self.estimates[name].representations, truth) for name, truth in self.truth.items()}
        return saved(plot_scatter(self._runs[0].metaset, targets, self._metric), path)

    @cached_property
    def _errors(self) -> MethodErrors:
        return _errors_of(self._runs, list(self.rmse))

    @cached_property
    def _by_group(self) -> dict[str, MethodErrors]:
        places = defaultdict(list)
        for place, group in enumerate(self._groups.values()):
            places[group].append(place)
        return {group: self._errors.on(members) for group, members in places.items()}

    @property
    def _metric(self) -> Metric:
        return self._runs[0].metric

    @property
    def _reference(self) -> str:
        """The method that the others are compared with."""
        headline = self._runs[0].method
        return headline if headline in self.rmse else next(iter(self.rmse))

    def _validation_rmse(self, method: str) -> list[float]:
        return [run.validation_rmse[method] for run in self._runs]

    def _figures(self) -> dict[str, dict[str, float]]:
        return {
            method: self._errors.figures(method, self._reference)
            | {"validation_rmse": float(np.mean(self._validation_rmse(method)))}
            | {
                f"rmse {group}": float(errors.by_seed(method)["rmse"].mean())
                for group, errors in self._by_group.items()
            }
            for method in self.rmse
        }

    def _cases(self) -> Iterator[tuple[Any, ...]]:
        errors = self._errors
        for at in np.ndindex(errors.truth.shape[0], len(self.truth)):
            seed, target = self.provenance["seeds"][at[0]], list(self.truth)[at[1]]
            for method, estimates in errors.estimates.items():
                yield seed, target, method, errors.truth[at], estimates[at], *errors.intervals[method][at]

    def _rows(self, targets: bool) -> Rows:
        """The last column is the validation RMSE."""
        errors, shown, methods = self._errors, self._metric.in_a_table, list(self.rmse)
        overall = list(map(errors.by_seed, methods))

        def column(
            title: str,
            figure: str,
            best: int = 0,
            show: Callable[[float], str] = shown,
            of: Sequence[dict[str, np.ndarray]] = overall,
        ) -> list[str]:
            """With `best` at 1 the lowest figure is bold, and at -1 the highest."""
            values = [figures[figure] for figures in of]
            cells = [with_spread(by_seed, show) for by_seed in values]
            return [
                title,
                *(with_best(cells, [best * by_seed.mean() for by_seed in values]) if best else cells),
            ]

        def difference(method: str) -> str:
            value, low, high = errors.difference(method, self._reference)
            bounds = "" if math.isnan(low) else f" ({shown(low)} to {shown(high)})"
            return "" if method == self._reference else shown(value) + bounds

        # Each target's or group's true value, and its column.
        if self._groups:
            parts = [
                (
                    part.truth.mean(axis=1),
                    column(f"RMSE, {group}", "rmse", 1, of=list(map(part.by_seed, methods))),
                )
                for group, part in self._by_group.items()
            ]
        else:
            parts = [
                (
                    errors.truth[:, at],
                    [str(name), *(with_spread(errors.estimates[method][:, at], shown) for method in methods)],
                )
                for at, name in enumerate(self.truth)
            ]
        columns = [
            [f"{self._metric.title.capitalize()}{', %' * self._metric.percent}", *map(title_of, methods)],
            *(cells for _, cells in parts if targets),
            column("RMSE", "rmse", 1),
            column("Mean error", "mean_error", 1),
            column("Rank correlation", "rank_correlation", -1, "{:.3f}".format),
            column("R²", "r_squared", -1, "{:.3f}".format),
            column("Coverage, %", "coverage", show=lambda share: f"{100 * share:.0f}"),
            column("Width", "width"),
            [f"RMSE minus {title_of(self._reference)}'s", *map(difference, methods)],
            ["Validation RMSE", *(with_spread(self._validation_rmse(method), shown) for method in methods)],
        ]
        header, *rows = map(list, zip(*columns, strict=True))
        if targets:
            truth = [
                "true, mean" if self._groups else "true",
                *(with_spread(values, shown) for values, _ in parts),
            ]
            rows.insert(0, truth + [""] * (len(header) - len(truth)))
        return [header, *rows]


def comparison_of(runs: Sequence[Run], methods: Sequence[str], evaluator: Evaluator | None) -> Comparison:
    errors, fits = _errors_of(runs, methods), [run.provenance for run in runs]
    rmse = {name: float(errors.by_seed(name)["rmse"].mean()) for name in methods}
    provenance = {**environment(), "seeds": [fit["seed"] for fit in fits], "fits": fits}
    return Comparison(runs[0].truth, runs[0].estimates, rmse, evaluator, provenance, runs)


def chosen_methods(wanted: Sequence[str] | None, by_seed: Sequence[Sequence[str]]) -> list[str]:
    """Checks the user's choice. By default, it is the methods that every seed has."""
    shared = [name for name in by_seed[0] if all(name in of_seed for of_seed in by_seed)]
    if wanted is None:
        return shared
    if isinstance(wanted, str) or not len(wanted):
        raise InputError(f"methods must be a list of names; got {wanted!r}.")
    check_methods(wanted, shared)
    return list(dict.fromkeys(wanted))


def check_methods(wanted: Sequence[str], known: Sequence[str]) -> None:
    if unknown := [name for name in wanted if name not in known]:
        raise InputError(f"There is no method {unknown[0]!r}. There are: {listed(known, 50)}.")


def _errors_of(runs: Sequence[Run], methods: Sequence[str]) -> MethodErrors:
    names = list(runs[0].truth)
    return MethodErrors.of(
        [[run.truth[name] for name in names] for run in runs],
        [[run.estimates[name].by_method for name in names] for run in runs],
        [[run.estimates[name].interval_by_method for name in names] for run in runs],
        methods,
    )


def compare(
    evaluator: Evaluator | Sequence[Evaluator],
    targets: Mapping[str, Any],
    *,
    classes: Any = None,
    ignore: Any = None,
    methods: Sequence[str] | None = None,
    class_prior: Any = None,
) -> Comparison:
    """Compares estimators with the truth, on targets whose labels you have.

    The estimates are made from the images alone. The labels are used only to measure the true values.

    Args:
        evaluator: An evaluator from `fit` or `load`, or a list with one for each seed.
        targets: A dict from names to `(images, labels)` pairs, or to paths or data sets that hold both,
            such as a folder for each class. For a segmenter, the labels are masks.
        classes: For a segmenter, the classes in the masks, as in `fit`.
        ignore: For a segmenter, values or colours in the masks whose pixels are not counted.
        methods: The names of the estimators to show, in order. By default, all.
        class_prior: The class mix of every target, as in `Evaluator.estimate`. Give it only if a benchmark
            states it, since counting it from a target's labels would flatter the estimates.

    Returns:
        The estimates, the true values and each estimator's errors.
    """
    evaluators: list[Any] = list(evaluator) if isinstance(evaluator, list | tuple) else [evaluator]
    if not evaluators or not all(isinstance(evaluator, Evaluator) for evaluator in evaluators):
        raise InputError("compare takes an evaluator from fit or load, or a list of them.")
    if len(metrics := {evaluator.metric for evaluator in evaluators}) > 1:
        raise InputError(f"The evaluators must share a metric; they have {listed(sorted(metrics))}.")
    names = chosen_methods(methods, [list(evaluator.validation_rmse) for evaluator in evaluators])
    given = labelled_targets(targets, classes, ignore)
    if any(evaluator._state.record.recipe.get("shifts") == FEW_SHIFTS for evaluator in evaluators):
        report_guess(
            "The estimators that learn from sample sets had only a small bank. For a fair comparison, name "
            "them in `only` or `method` when you fit."
        )
    return comparison_of(
        [_run(evaluator, given, class_prior) for evaluator in evaluators], names, evaluators[0]
    )


_TARGETS = "The targets must be a dict from names to (images, labels) pairs, or to paths or data sets."


def labelled_targets(targets: Any, classes: Any = None, ignore: Any = None) -> dict[str, GivenData]:
    def as_pair(target: Any) -> tuple[Any, Any]:
        is_pair = isinstance(target, list | tuple) and len(target) == 2 and not shards_at(target)
        images, labels = target if is_pair else (target, None)
        # The truth and the estimates each read the images, and a generator can be read only once.
        if not isinstance(images := collected(images), ImageSource) and not (is_pair or is_path(images)):
            raise InputError(_TARGETS)
        return images, labels

    if not isinstance(targets, Mapping):
        raise InputError(_TARGETS)
    pairs = {name: as_pair(target) for name, target in targets.items()}
    return {
        name: GivenData(images, labels, classes=classes, ignore=ignore)
        for name, (images, labels) in pairs.items()
    }


def provenance_of(state: EvaluatorState) -> dict[str, Any]:
    """Describes a fit."""
    record = state.record
    return {
        "seed": record.seed,
        "recipe": {name: record.recipe[name] for name in ("name", "version")},
        "sets": len(state.metaset),
        "set_size": record.set_size,
        "estimators": {estimator.name: estimator.version for estimator in state.methods.estimators},
        **record.environment,
    }


def _run(evaluator: Evaluator, targets: dict[str, GivenData], class_prior: Any) -> Run:
    task, model, truth, estimates = evaluator._state.task, evaluator._state.model, {}, {}
    # A target whose labels are wrong fails before any is estimated.
    labelled = {name: task.open_labelled(model, target) for name, target in targets.items()}
    for name, target in targets.items():
        estimates[name] = evaluator.estimate(target.images, class_prior=class_prior)
        truth[name] = _as_estimated(measure(model, task.scorer(model), labelled[name]), estimates[name])
    about_the_fit = evaluator.validation_rmse, evaluator.metaset, provenance_of(evaluator._state)
    return Run(task.metric, evaluator.method, truth, estimates, *about_the_fit)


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
