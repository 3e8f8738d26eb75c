"""The built-in metrics.

To add one, write a function of counts here, and wrap it in a `Metric`. A task estimates one metric, so copy a
task to use it: `fit(..., task=dataclasses.replace(CLASSIFICATION, metric=...))`.
"""

import numpy as np
from jaxtyping import Float

from autoeval.metrics.base import Counts, Metric


def accuracy(counts: Counts) -> Float[np.ndarray, "*sets"]:
    right, _, missed = _by_kind(counts)
    return ratio(right.sum(axis=-1), (right + missed).sum(axis=-1))


def precision(counts: Counts) -> Float[np.ndarray, "*sets classes"]:
    right, false, _ = _by_kind(counts)
    return ratio(right, right + false)


def recall(counts: Counts) -> Float[np.ndarray, "*sets classes"]:
    right, _, missed = _by_kind(counts)
    return ratio(right, right + missed)


def f1(counts: Counts) -> Float[np.ndarray, "*sets classes"]:
    """Each class's F1 score, which on pixels is Dice. It is NaN for a class that the labels lack."""
    right, false, missed = _by_kind(counts)
    return np.where(right + missed > 0, ratio(2 * right, 2 * right + false + missed), np.nan)


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Divides, and gives NaN where `whole` is zero."""
    return part / np.where(whole > 0, whole, np.nan)


def mean_of_defined(values: Float[np.ndarray, "*sets classes"]) -> Float[np.ndarray, "*sets"]:
    return ratio(np.nansum(values, axis=-1), np.sum(~np.isnan(values), axis=-1))


def _by_kind(counts: Counts) -> Float[np.ndarray, "3 *sets classes"]:
    return np.moveaxis(np.asarray(counts, np.float64), -1, 0)


ACCURACY = Metric("accuracy", "accuracy", accuracy)
DICE = Metric("dice", "Dice", f1, by_class=True, percent=False)
