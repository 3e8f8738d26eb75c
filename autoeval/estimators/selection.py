"""Fits estimators on the training sets and measures them on the validation sets."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import PRNGKeyArray

from autoeval.core.storage import Arrays
from autoeval.estimators.base import Estimator, predict_accuracy
from autoeval.metaset.table import Table, select_rows
from autoeval.metrics.error import rmse
from autoeval.representations.base import checked_state
from autoeval.shifts.plan import is_validation


def fit_estimators(
    estimators: Sequence[Estimator], table: Table, key: PRNGKeyArray
) -> tuple[dict[str, Arrays], dict[str, float]]:
    """Each estimator's state and validation RMSE. All get the same key, so adding one changes no other."""
    held_out = np.asarray(is_validation(table.numbers))
    training, validation = select_rows(table, ~held_out), select_rows(table, held_out)
    states, errors = {}, {}
    for estimator in estimators:
        state = states[estimator.name] = fit_state(estimator, training, validation, key)
        errors[estimator.name] = rmse(
            predict_accuracy(estimator, validation.columns, state), validation.accuracy
        )
    return states, errors


def fit_state(estimator: Estimator, training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
    return checked_state(estimator.fit(training, validation, key), estimator.name) if estimator.fit else {}
