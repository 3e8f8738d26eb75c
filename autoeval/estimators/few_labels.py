"""Combines a few random labels with the label-free estimate, by prediction-powered inference.

A good label-free estimate narrows the interval. A bad one widens it, so that it still holds.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from autoeval.estimators.intervals import COVERAGE, NORMAL_QUANTILE

# The weight of the predicted chances. 1 is best if they are exact, and 0 if they are uninformative. It is
# fixed, since tuning it on 20 labels lowers the coverage.
_TRUST = 0.8

# Each tail gets at least this share of the 10% miss rate, which limits the width if the estimate is far off.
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
    label_weight: float = 1,
) -> ValueWithInterval:
    """Returns the estimate and its 90% interval, given a few labels.

    Args:
        label_free: The estimate made without labels.
        hits: Whether the model is right on each labelled image.
        chances: Each labelled image's predicted chance of being right.
        sample: The predicted chances for a random part of the target.
        count: The number of images in the target.
        label_weight: How much each label counts. It is below 1 if labelled images share subjects.
    """
    # The corrected hits are unbiased for the target's accuracy, however poor the chances are.
    centre = sample.mean(dtype=np.float64)
    corrected = hits - _TRUST * (chances - centre)
    lowest = -_TRUST * (max(sample.max(), chances.max()) - centre)
    highest = 1 + _TRUST * (centre - min(sample.min(), chances.min()))
    centre_var = _TRUST**2 * sample.var(dtype=np.float64) * (1 / len(sample) - 1 / count)

    # The interval holds the candidate accuracies that neither of two one-sided tests rejects. Below the
    # label-free estimate, most of the 10% goes to the test for "too low", and above it to "too high". Any
    # division that is fixed before the labels are read keeps the coverage.
    error = max((label_free.interval[1] - label_free.interval[0]) / (2 * NORMAL_QUANTILE), 1e-3)
    share = np.clip(
        0.5 + 0.5 * np.tanh((label_free.value - _CANDIDATES) / error), _LEAST_SHARE, 1 - _LEAST_SHARE
    )
    not_too_low = (
        _chance_below(np.append(corrected, lowest), label_weight, centre_var, _CANDIDATES)
        >= (1 - COVERAGE) * share
    )
    not_too_high = _chance_below(-np.append(corrected, highest), label_weight, centre_var, -_CANDIDATES) >= (
        1 - COVERAGE
    ) * (1 - share)
    # The labelled images are certain, and the others can at most be all right or all wrong.
    certain = hits.sum() / count, 1 - np.sum(~hits) / count
    ends = _CANDIDATES[not_too_low].min(initial=1), _CANDIDATES[not_too_high].max(initial=0)
    low, high = np.sort(np.clip(ends, *certain))

    # Average the two estimates by inverse variance. The label-free one weighs less if the labels disagree.
    variance = np.append(corrected, [lowest, highest]).var() / (label_weight * len(hits))
    gap = corrected.mean() - label_free.value
    estimate_variance = max(error**2, gap**2 - variance)
    value = np.clip(label_free.value + gap * estimate_variance / (estimate_variance + variance), low, high)
    return ValueWithInterval(float(value), (float(low), float(high)))


def _chance_below(
    values: Float[np.ndarray, " n"],
    label_weight: float,
    extra_variance: float,
    limits: Float[np.ndarray, " limits"],
) -> Float[np.ndarray, " limits"]:
    """Returns the chance that a randomly weighted mean of `values` is below each of the `limits`.

    The weights are uniform on the simplex, and a beta distribution with the same moments approximates the
    mean. The last value must be the worst possible one: the quantile is then Gaffke's bound, which for values
    of 0 and 1 is Clopper and Pearson's. The last value counts once, and each other `label_weight` times.
    """
    from scipy.special import betainc  # slow to import, and rarely needed

    margin = 4 * np.sqrt(extra_variance)
    start, span = values.min() - margin, np.ptp(values) + 2 * margin
    if span < 1e-9:
        return (limits >= start).astype(float)
    weights = np.append(np.full(len(values) - 1, label_weight), 1)
    centre = np.average(values, weights=weights)
    scatter = np.average((values - centre) ** 2, weights=weights)
    mean, variance = (centre - start) / span, (scatter / (weights.sum() + 1) + extra_variance) / span**2
    size = mean * (1 - mean) / variance - 1
    return betainc(mean * size, (1 - mean) * size, np.clip((limits - start) / span, 0, 1))
