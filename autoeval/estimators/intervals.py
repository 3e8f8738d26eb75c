"""A 90% interval from an estimator's errors on shifts that it was not fitted on."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, PRNGKeyArray
from threadpoolctl import threadpool_limits

from autoeval.estimators.base import Estimator, fit_state, predict
from autoeval.metaset.table import Table, select_rows
from autoeval.shifts.plan import is_validation
from autoeval.shifts.sampler import SetContents

COVERAGE = 0.9
NORMAL_QUANTILE = 1.645

# Families of shifts are held out in this many groups, and the estimator is refitted without each group.
FOLDS = 6

# Errors are assumed to shrink as accuracy nears 0 or 1, but no further once it is this close.
_EDGE = 0.05

# With this error quantile, every interval is the whole range.
_UNBOUNDED = 5.0


class Trials(NamedTuple):
    """An estimator's values on sets with unseen shifts, beside those sets' true accuracies."""

    estimates: Float[np.ndarray, " trials"]
    accuracy: Float[np.ndarray, " trials"]


def hold_out_families(estimator: Estimator, table: Table, contents: SetContents, key: PRNGKeyArray) -> Trials:
    """Cross-validates an estimator over families of shifts.

    For each group of families, it is refitted on the sets that have none of them. It then estimates the
    validation sets that have any of them.
    """
    has, validation = np.stack(list(contents.families.values())), np.asarray(is_validation(table.numbers))
    # The quantile needs enough distinct sets. A set that is tested in several folds counts only once.
    if np.sum(validation & has.any(axis=0) & ~contents.small) < round(COVERAGE / (1 - COVERAGE)):
        return Trials(np.zeros(0), np.zeros(0))

    def trials_of(fold: int) -> Trials:
        unseen = has[fold::FOLDS].any(axis=0)
        tested = select_rows(table, validation & unseen & ~contents.small)
        if not len(tested):
            return Trials(np.zeros(0), np.zeros(0))
        training, tuning = (select_rows(table, role & ~unseen) for role in (~validation, validation))
        state = fit_state(estimator, training, tuning if len(tuning) else training, key)
        return Trials(predict(estimator, tested, state), tested.accuracy)

    with threadpool_limits(1, "blas"), ThreadPoolExecutor(2) as pool:
        return Trials(*map(np.concatenate, zip(*pool.map(trials_of, range(FOLDS)), strict=True)))


def calibrate(trials: Trials) -> float:
    """Returns the conformal 90% quantile of the errors, each divided by `spread_at` its estimate."""
    relative = np.sort(np.abs(trials.estimates - trials.accuracy) / spread_at(trials.estimates))
    rank = math.ceil(COVERAGE * (len(relative) + 1))
    return float(relative[rank - 1]) if rank <= len(relative) else _UNBOUNDED


def interval(estimate: float, error_quantile: float, count: float, scatter: float = 1) -> tuple[float, float]:
    """Returns the 90% interval around an estimate.

    It adds two independent errors: that from the shift, and the sampling error of `count` subjects. `scatter`
    is the standard deviation of one subject's error, as a multiple of the binomial one.
    """
    half = float(spread_at(estimate)) * math.sqrt(
        error_quantile**2 + (NORMAL_QUANTILE * scatter) ** 2 / count
    )
    return max(0.0, estimate - half), min(1.0, estimate + half)


def spread_at(accuracy: Any) -> Any:
    """Returns the binomial standard deviation sqrt(p (1 - p)), with p kept away from 0 and 1."""
    inside = np.clip(accuracy, _EDGE, 1 - _EDGE)
    return np.sqrt(inside * (1 - inside))
