"""90% intervals for the scores by class, which are derived from the calibrated interval of the accuracy."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from autoeval.estimators.intervals import NORMAL_QUANTILE, spread_at
from autoeval.metrics.class_scores import Confusion, Scores

# One class's error is larger than the accuracy's, in which the classes' errors partly cancel. The factor was
# chosen on real domains, and `experiments.deployment` checks it on others.
_FOR_ONE_CLASS = 1.5


class Overall(NamedTuple):
    """The estimated accuracy, and the half-width of its interval."""

    accuracy: float
    half_width: float


def class_intervals(scores: Scores, overall: Overall) -> Float[np.ndarray, "*shape 2"]:
    """Adds the error from the shift, and the sampling error of the few images that a score rests on."""
    shift_error = _FOR_ONE_CLASS * overall.half_width * spread_at(scores.values) / spread_at(overall.accuracy)
    return _around(scores.values, np.hypot(shift_error, _sampling_errors(scores)))


def mean_interval(scores: Scores, overall: Overall) -> tuple[float, float]:
    sampling_error = np.linalg.norm(_sampling_errors(scores)) / len(scores.values)
    low, high = _around(scores.values.mean(), np.hypot(overall.half_width, sampling_error)).tolist()
    return low, high


def cell_intervals(confusion: Confusion, overall: Overall) -> Float[np.ndarray, "true predicted 2"]:
    """The predictions are known, so each cell is treated as a share of its column."""
    predicted = confusion.sum(axis=0)
    shares = Scores(confusion / np.where(predicted > 0, predicted, 1), predicted)
    return class_intervals(shares, overall) * predicted[:, None]


def _sampling_errors(scores: Scores) -> Float[np.ndarray, "*shape"]:
    return NORMAL_QUANTILE * spread_at(scores.values) / np.sqrt(np.maximum(scores.images, 1))


def _around(values: Any, half_widths: Any) -> Float[np.ndarray, "*shape 2"]:
    return np.stack([values - half_widths, values + half_widths], axis=-1).clip(0, 1)
