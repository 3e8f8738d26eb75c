"""An interval from a few random labels, which the label-free estimate narrows but cannot mislead."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from autoeval.estimators.intervals import COVERAGE, NORMAL_QUANTILE

# The weight of the chances. 1 is best if they are exact, and 0 if they say nothing. It is fixed, since a
# weight tuned on 20 labels costs coverage.
_TRUST = 0.8

# Each tail keeps at least this share of the 10%, which bounds the width when the estimate is far off.
_LEAST_SHARE = 0.05

_CANDIDATES = np.linspace(0, 1, 2001)


class ValueWithInterval(NamedTuple):
    value: float
    interval: tuple[float, float]


def combine(
    label_free: ValueWithInterval,
    hits: Bool[np.ndarray, " labels"],
    chances: Float[np.ndarray, " labels"],
    sample: Float[np.ndarray, " n"],
    count: int,
    worth: float = 1,
) -> ValueWithInterval:
    """`chances` are the labelled images' chances of being right, and `sample` those of a random part of
    the target's `count` images. A label is `worth` less than 1 where labelled images share subjects.
    """
    # Each of these has the target's accuracy as its mean, whatever the chances are worth.
    centre = sample.mean(dtype=np.float64)
    corrected = hits - _TRUST * (chances - centre)
    lowest = -_TRUST * (max(sample.max(), chances.max()) - centre)
    highest = 1 + _TRUST * (centre - min(sample.min(), chances.min()))
    unseen = _TRUST**2 * sample.var(dtype=np.float64) * (1 / len(sample) - 1 / count)

    # A candidate below the estimate is tested mostly against labels that are too good for it, and one
    # above against labels that are too bad. Any split that is fixed before the labels keeps the level.
    error = max((label_free.interval[1] - label_free.interval[0]) / (2 * NORMAL_QUANTILE), 1e-3)
    share = np.clip(
        0.5 + 0.5 * np.tanh((label_free.value - _CANDIDATES) / error), _LEAST_SHARE, 1 - _LEAST_SHARE
    )
    not_too_low = (
        _chance_below(np.append(corrected, lowest), worth, unseen, _CANDIDATES) >= (1 - COVERAGE) * share
    )
    not_too_high = _chance_below(-np.append(corrected, highest), worth, unseen, -_CANDIDATES) >= (
        1 - COVERAGE
    ) * (1 - share)
    # The labelled images are certain, and the others can at most be all right or all wrong.
    certain = hits.sum() / count, 1 - np.sum(~hits) / count
    ends = _CANDIDATES[not_too_low].min(initial=1), _CANDIDATES[not_too_high].max(initial=0)
    low, high = np.sort(np.clip(ends, *certain))

    # Each side weighs by its precision. The estimate's falls as far as the labels contradict it.
    variance = np.append(corrected, [lowest, highest]).var() / (worth * len(hits))
    gap = corrected.mean() - label_free.value
    estimate_variance = max(error**2, gap**2 - variance)
    value = np.clip(label_free.value + gap * estimate_variance / (estimate_variance + variance), low, high)
    return ValueWithInterval(float(value), (float(low), float(high)))


def _chance_below(
    values: Float[np.ndarray, " n"], worth: float, extra_variance: float, limits: Float[np.ndarray, " limits"]
) -> Float[np.ndarray, " limits"]:
    """For the mean of `values` under uniformly random weights, by the beta distribution with its moments.

    With the worst possible value among them, its quantile is Gaffke's bound. For values of 0 and 1, that is
    Clopper and Pearson's. That value comes last and counts once, and each other one counts as `worth`.
    """
    from scipy.special import betainc  # slow to import, and rarely needed

    margin = 4 * np.sqrt(extra_variance)
    start, span = values.min() - margin, np.ptp(values) + 2 * margin
    if span < 1e-9:
        return (limits >= start).astype(float)
    weights = np.append(np.full(len(values) - 1, worth), 1)
    centre = np.average(values, weights=weights)
    scatter = np.average((values - centre) ** 2, weights=weights)
    mean, variance = (centre - start) / span, (scatter / (weights.sum() + 1) + extra_variance) / span**2
    size = mean * (1 - mean) / variance - 1
    return betainc(mean * size, (1 - mean) * size, np.clip((limits - start) / span, 0, 1))
