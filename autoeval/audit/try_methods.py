"""`try_methods`: measures new representations and estimators on a stored bank, without a forward pass."""

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from autoeval.audit.bank_file import OutputBank, read_bank
from autoeval.audit.comparison import Comparison, Run, chosen_methods, comparison_of
from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays, PathLike
from autoeval.estimators.base import Estimator
from autoeval.evaluator.calibration import fit_with_intervals
from autoeval.evaluator.dry_run import blaming
from autoeval.evaluator.method_choice import check_models
from autoeval.evaluator.result import Estimate
from autoeval.evaluator.state import Learned
from autoeval.io.readers import is_path
from autoeval.metaset.real import RealRows
from autoeval.metaset.table import Table, described_by, one_row, select_rows
from autoeval.representations.base import Representation
from autoeval.representations.streaming import fit_reducer
from autoeval.tasks.choice import TASKS
from autoeval.tasks.methods import Methods, check_names, joined, own_methods

_TASK = TASKS["classification"]


def try_methods(
    bank: PathLike | Sequence[PathLike],
    *,
    representations: Sequence[Representation] = (),
    estimators: Sequence[Estimator | Any] = (),
    methods: Sequence[str] | None = None,
) -> Comparison:
    """Puts your own methods beside those of a stored bank. It needs neither the model nor the images.

    The results are those that `fit` and `compare` would give. With a narrow recipe such as "paper", your
    methods get no interval here.

    Args:
        bank: A file from `make_bank`, or a list with one for each seed. They must have the same targets.
        representations: Your own representations, as in `fit`.
        estimators: Your own estimators or scikit-learn regressors, as in `fit`.
        methods: The names of the estimators to show, in order. By default, all.

    Returns:
        The comparison on the bank's targets.
    """
    own = own_methods(representations, estimators)
    paths: Any = [bank] if is_path(bank) else bank
    if not isinstance(paths, list | tuple) or not paths or not all(map(is_path, paths)):
        raise InputError("try_methods takes the path of a file from make_bank, or a list of them.")
    runs = [_run(read_bank(path), own) for path in paths]
    if any(run.truth.keys() != runs[0].truth.keys() for run in runs):
        raise InputError("The banks must have the same targets.")
    return comparison_of(runs, chosen_methods(methods, [list(run.validation_rmse) for run in runs]), None)


def _run(bank: OutputBank, own: Methods) -> Run:
    facts = bank.facts
    added = joined([own, _TASK.defaults_joined_by(own.representations, facts["models"], facts["versions"])])
    check_names(added, bank.table.columns, facts["validation_rmse"])
    check_models(own.representations, facts["models"])

    table, rows = bank.table, {name: dict(each.row) for name, each in bank.targets.items()}
    for representation in own.representations:
        with blaming(f"The representation {representation.name}"):
            table = _with_column(table, representation, bank, rows)
    own_names = [each.name for each in own.estimators]
    learned, errors = Learned({}, {}, bank.clean.accuracy, {}), dict(facts["validation_rmse"])
    for estimator in added.estimators:
        with blaming(f"The estimator {estimator.name}"):
            fitted = fit_with_intervals(
                [estimator], own_names, None, table, bank.contents, facts["provenance"]["seed"]
            )
        learned.states.update(fitted.states)
        learned.error_quantiles.update(fitted.error_quantiles)
        errors |= fitted.errors

    estimates = {name: _estimate(bank, name, table, rows[name], added.estimators, learned) for name in rows}
    truth = {name: each.results["truth"] for name, each in bank.targets.items()}
    versions = facts["provenance"]["estimators"] | {each.name: each.version for each in added.estimators}
    shifted = select_rows(table, table.numbers >= 0)
    provenance = facts["provenance"] | {"estimators": versions}
    return Run(_TASK.metric, facts["method"], truth, estimates, errors, shifted, provenance)


def _with_column(
    table: Table, representation: Representation, bank: OutputBank, rows: dict[str, Arrays]
) -> Table:
    """Computes a representation for every set, and adds its values for the targets to their `rows`."""
    reduce, name = RealRows({}, fit_reducer([representation], bank.clean)).of_outputs, representation.name
    for target, stored in bank.targets.items():
        rows[target] |= reduce(stored.outputs, target, bank.clean.class_mix).row
    assert table.hits is not None
    kept = slice(table.hits.shape[1] if representation.by_image else None)
    column = [
        reduce(jax.tree.map(itemgetter(places), bank.outputs), f"sample set {number}", None).row[name][kept]
        for number, places in zip(table.numbers, bank.places, strict=True)
    ]
    described = described_by(table, [representation])
    return replace(
        table,
        columns=table.columns | {name: np.stack(column)},
        entries={**table.entries, **described.entries},
        by_image=[*table.by_image, *described.by_image],
    )


def _estimate(
    bank: OutputBank, target: str, table: Table, row: Arrays, added: Sequence[Estimator], learned: Learned
) -> Estimate:
    """Adds the new estimators' values to the stored ones."""
    stored, method = bank.targets[target], bank.facts["method"]
    values, count = dict(stored.results["by_method"]), len(stored.outputs.logits)
    intervals = {name: each and tuple(each) for name, each in stored.results["interval_by_method"].items()}
    as_table = replace(one_row(row, ()), entries=table.entries, by_image=table.by_image)
    for each in added:
        with blaming(f"The estimator {each.name}"):
            values[each.name], intervals[each.name] = learned.estimate(
                each, as_table, stored.results["subjects"]
            )
    return Estimate(
        value=values[method],
        metric=_TASK.metric.name,
        method=method,
        interval=intervals[method],
        warnings=[],
        by_method=values,
        interval_by_method=intervals,
        images=count,
        representations=row,
    )
