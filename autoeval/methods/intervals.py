"""90% intervals from an estimator's errors on unseen shifts, and the test of whether they cover a target."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray
from threadpoolctl import threadpool_limits

from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays
from autoeval.metaset.table import Table, select_rows
from autoeval.methods.estimator import Estimator, columns_for, fit_state, predict
from autoeval.shifts.plan import is_validation
from autoeval.shifts.recipe import Recipe
from autoeval.shifts.sampler import SetContents

COVERAGE = 0.9
NORMAL_QUANTILE = 1.645

_FEWEST_FAMILIES = 12

# The quantile needs this many distinct sets. A set that is tested in several folds counts only once.
FEWEST_TRIALS = round(COVERAGE / (1 - COVERAGE))

# Errors are assumed to shrink as accuracy nears 0 or 1, but no further once it is this close.
_EDGE = 0.05

# With this error quantile, every interval is the whole range.
_UNBOUNDED = 1000.0


class Trials(NamedTuple):
    """An estimator's values on sets with unseen shifts, beside those sets' true accuracies.

    Attributes:
        scales: The estimator's error scales.
        sampling_errors: The standard error that comes from a set's few images, where it is measured, or 0.
    """

    estimates: Float[np.ndarray, " trials"]
    accuracy: Float[np.ndarray, " trials"]
    scales: Float[np.ndarray, " trials"]
    sampling_errors: Float[np.ndarray, " trials"]


_NO_TRIALS = Trials(*np.zeros((4, 0)))


def trials_on(
    estimator: Estimator, table: Table, state: Arrays, bank_images: Float[np.ndarray, " sets"] | None = None
) -> Trials:
    """A bank's sets are so small that much of their error is from sampling, so that part is measured."""
    if not len(table):
        return _NO_TRIALS
    estimates, sampling_errors = predict(estimator, table, state), np.zeros(len(table))
    if bank_images is not None and estimator.by_image and table.hits is not None and table.hits.ndim == 2:
        by_image = np.asarray(estimator.by_image(columns_for(estimator, table), state))
        residuals = by_image - table.hits[:, : by_image.shape[1]]
        sampling_errors = residuals.std(axis=1) / np.sqrt(bank_images)
    return Trials(
        estimates, table.accuracy, error_scales(estimator, table, state, estimates), sampling_errors
    )


def error_scales(
    estimator: Estimator, table: Table, state: Arrays, estimates: Float[np.ndarray, " sets"]
) -> Float[np.ndarray, " sets"]:
    """Returns what the estimator's errors are taken to be in proportion to."""
    if estimator.error_scale is None:
        return spread_at(estimates)
    scales = np.asarray(estimator.error_scale(columns_for(estimator, table), state), np.float64)
    if scales.size != len(table) or not (np.isfinite(scales) & (scales > 0)).all():
        raise InputError(f"The estimator {estimator.name} must give one positive error scale for each set.")
    return scales.reshape(len(table))


def has_many_families(recipe: Recipe) -> bool:
    """Whether a recipe is broad enough for its own families of shifts to be held out."""
    families = {step.family or step.operation.name for step in recipe.steps if step.probability}
    return bool(recipe.validation_images) and len(families) >= _FEWEST_FAMILIES


def sets_to_test(contents: SetContents, numbers: Int[np.ndarray, " sets"]) -> Int[np.ndarray, " tested"]:
    """Returns the numbers of the validation sets that are shifted and of full size."""
    is_shifted = np.any(list(contents.families.values()), axis=0)
    return numbers[np.asarray(is_validation(numbers)) & is_shifted & ~contents.small]


def hold_out_families(
    estimators: Sequence[Estimator],
    table: Table,
    contents: SetContents,
    key: PRNGKeyArray,
    groups: int,
    folds: int | None = None,
    threads: int = 2,
) -> dict[str, Trials]:
    """Cross-validates estimators over families of shifts, and returns each one's trials.

    For each of `groups` groups of families, they are refitted on the sets that have none of them. They then
    estimate the validation sets that have any of them. With `folds`, only that many groups are held out.
    """
    has, validation = np.stack(list(contents.families.values())), np.asarray(is_validation(table.numbers))
    has_enough = len(sets_to_test(contents, table.numbers)) >= FEWEST_TRIALS
    no_trials = {estimator.name: _NO_TRIALS for estimator in estimators}

    def trials_of(fold: int) -> dict[str, Trials]:
        unseen = has[fold::groups].any(axis=0)
        is_tested = validation & unseen & ~contents.small
        if not (estimators and has_enough and is_tested.any() and np.any(~validation & ~unseen)):
            return no_trials
        training, tuning = (select_rows(table, role & ~unseen) for role in (~validation, validation))
        tested, bank_images = select_rows(table, is_tested), contents.of(is_tested).bank_images
        return {
            estimator.name: trials_on(
                estimator,
                tested,
                fit_state(estimator, training, tuning if len(tuning) else training, key),
                bank_images,
            )
            for estimator in estimators
        }

    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
        by_fold = [no_trials, *pool.map(trials_of, range(groups)[:folds])]
    return {
        name: Trials(*map(np.concatenate, zip(*(by_name[name] for by_name in by_fold), strict=True)))
        for name in no_trials
    }


def calibrate(trials: Trials) -> float:
    """Returns the conformal 90% quantile of the errors, each divided by its scale.

    The trials' sampling errors are taken out first, since `interval` adds the target's own.
    """
    squares = (trials.estimates - trials.accuracy) ** 2 - (NORMAL_QUANTILE * trials.sampling_errors) ** 2
    relative = np.sort(np.sqrt(np.maximum(squares, 0)) / trials.scales)
    rank = math.ceil(COVERAGE * (len(relative) + 1))
    return float(relative[rank - 1]) if rank <= len(relative) else _UNBOUNDED


def interval(estimate: float, shift_error: float, count: float, scatter: float = 1) -> tuple[float, float]:
    """Returns the 90% interval around an estimate.

    It adds two independent errors: that from the shift, which is the calibrated quantile times the target's
    error scale, and the sampling error of `count` subjects. `scatter` is the standard deviation of one
    subject's error, as a multiple of the binomial one.
    """
    half = math.hypot(shift_error, NORMAL_QUANTILE * scatter * spread_at(estimate) / math.sqrt(count))
    return max(0.0, estimate - half), min(1.0, estimate + half)


def spread_at(accuracy: Any) -> Any:
    """Returns the binomial standard deviation sqrt(p (1 - p)), with p kept away from 0 and 1."""
    inside = np.clip(accuracy, _EDGE, 1 - _EDGE)
    return np.sqrt(inside * (1 - inside))


_MOST_SETS = 2000

# Scores are of order 1, and differences below this mean nothing.
_SMALLEST_SCALE = 0.02


def fit_novelty(scores: Float[np.ndarray, "sets d"]) -> Arrays:
    """Stores the sets' scores, and a radius within which 99% of the sets have a neighbour."""
    points = scores[:: math.ceil(len(scores) / _MOST_SETS)]
    state = {"points": points, "scale": np.maximum(points.std(axis=0), _SMALLEST_SCALE)}
    nearest = [np.partition(_distances(state, point), 1)[1] for point in points]
    return {**state, "radius": np.asarray(max(np.quantile(nearest, 0.99), 1.0))}


def novelty(state: Arrays, scores: Float[np.ndarray, " d"]) -> float:
    """Returns the distance to the nearest set, divided by the radius. Above 1, the target is novel."""
    return float(_distances(state, scores).min() / state["radius"])


def _distances(state: Arrays, scores: Float[np.ndarray, " d"]) -> Float[np.ndarray, " sets"]:
    return np.linalg.norm((state["points"] - scores) / state["scale"], axis=1)
