"""Fits estimators on the training sets, and measures them on the validation sets."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import PRNGKeyArray

from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays
from autoeval.estimators.base import Estimator, fit_state, predict
from autoeval.metaset.table import Table, select_label, select_rows
from autoeval.metrics.error import rmse
from autoeval.shifts.plan import is_validation

_FEWEST_TRAINING_SETS = 2


def fit_estimators(
    estimators: Sequence[Estimator], table: Table, key: PRNGKeyArray
) -> tuple[dict[str, Arrays], dict[str, float]]:
    """Fits the estimators, and returns their states and their validation RMSEs.

    All get the same random key, so adding an estimator changes no other.
    """
    held_out = np.asarray(is_validation(table.numbers))
    training, validation = select_rows(table, ~held_out), select_rows(table, held_out)
    states, errors = {}, {}
    for estimator in estimators:
        state = states[estimator.name] = fit_state(estimator, training, validation, key)
        errors[estimator.name] = rmse(predict(estimator, validation, state), validation.accuracy)
    return states, errors


def tables_to_learn(table: Table) -> dict[int | None, Table]:
    """Returns a table for each label that enough sets have.

    A metric that is not by class gives a single table, under None.
    """
    labels = [None] if table.accuracy.ndim == 1 else range(table.accuracy.shape[1])
    tables = {label: sets_with_label(table, label) for label in labels}
    if learnable := {label: of_label for label, of_label in tables.items() if _can_be_learned(of_label)}:
        return learnable
    raise InputError("No label is in enough sample sets to learn from. Give more annotated images, or sets.")


def sets_with_label(table: Table, label: int | None) -> Table:
    """The label's part of the table, without the sets on which its metric is undefined."""
    table = select_label(table, label)
    defined = ~np.isnan(table.accuracy)
    return table if defined.all() else select_rows(table, defined)


def overall_errors(errors: Sequence[dict[str, float]]) -> dict[str, float]:
    """Combines the per-label RMSEs into one RMSE for each estimator."""
    return {name: float(np.sqrt(np.mean([each[name] ** 2 for each in errors]))) for name in errors[0]}


def _can_be_learned(table: Table) -> bool:
    validation = np.asarray(is_validation(table.numbers))
    return bool(validation.any() and np.sum(~validation) >= _FEWEST_TRAINING_SETS)
