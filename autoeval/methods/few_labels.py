"""Prediction-powered inference from a few labels, and the stratified choice of the images to label.

A good label-free estimate narrows the interval. A bad one widens it, so that it still holds.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from autoeval.data.images import Indices
from autoeval.methods.intervals import COVERAGE, NORMAL_QUANTILE

# The weight of the predicted chances. 1 is best if they are exact, and 0 if they are uninformative. It is
# fixed, since tuning it on 20 labels lowers the coverage.
_TRUST = 0.8

# Each tail gets at least this share of the 10% miss rate, which limits the width if the estimate is far off.
_LEAST_SHARE = 0.05

# Strata make a mean vary less than the bound assumes. So with chosen labels the worst possible value counts
# less than a label. With Jeffreys' 0.5, coverage dips under 90% if sure predictions are wrong.
_EXTREME_IF_CHOSEN = 0.6

_CANDIDATES = np.linspace(0, 1, 2001)


class ValueWithInterval(NamedTuple):
    value: float
    interval: tuple[float, float]


def combine(
    label_free: ValueWithInterval,
    correct: Bool[np.ndarray, " labels"],
    p_correct: Float[np.ndarray, " labels"],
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
    corrected = correct - _TRUST * (p_correct - centre)
    lowest = -_TRUST * (max(sample.max(), p_correct.max()) - centre)
    highest = 1 + _TRUST * (centre - min(sample.min(), p_correct.min()))
    centre_var = _TRUST**2 * sample.var(dtype=np.float64) * (1 / len(sample) - 1 / count)

    possible = possible_accuracies(correct, count)
    counts = np.append(np.full(len(correct), label_weight), 1)
    low, high = _interval(label_free, corrected, (lowest, highest), counts, centre_var, possible)

    # Average the two estimates by inverse variance. The label-free one weighs less if the labels disagree.
    variance = np.append(corrected, [lowest, highest]).var() / (label_weight * len(correct))
    gap = corrected.mean() - label_free.value
    estimate_variance = max(_standard_error(label_free) ** 2, gap**2 - variance)
    value = np.clip(label_free.value + gap * estimate_variance / (estimate_variance + variance), low, high)
    return ValueWithInterval(float(value), (float(low), float(high)))


def combine_chosen(
    label_free: ValueWithInterval,
    correct: Bool[np.ndarray, " labels"],
    p_correct: Float[np.ndarray, " labels"],
    sampling_weights: Float[np.ndarray, " labels"],
    sample: Float[np.ndarray, " n"],
    count: int,
) -> ValueWithInterval:
    """Does what `combine` does, for labels that were drawn from strata of `stands_for` images each.

    The value is the difference estimator: the mean chance, plus the weighted mean of what the chances missed.
    It is not drawn towards the label-free estimate, so it is unbiased however wrong that is.
    """
    centre, weights = sample.mean(dtype=np.float64), sampling_weights / sampling_weights.mean()
    corrected = centre + weights * (correct - p_correct)
    extremes = centre - np.max(weights * p_correct), centre + np.max(weights * (1 - p_correct))
    centre_var = sample.var(dtype=np.float64) * (1 / len(sample) - 1 / count)
    possible = possible_accuracies(correct, count)
    counts = np.append(np.ones(len(correct)), _EXTREME_IF_CHOSEN)
    low, high = _interval(label_free, corrected, extremes, counts, centre_var, possible)
    value = float(np.clip(corrected.mean(), *possible))
    return ValueWithInterval(value, (min(low, value), max(high, value)))


def _interval(
    label_free: ValueWithInterval,
    corrected: Float[np.ndarray, " labels"],
    extremes: tuple[float, float],
    counts: Float[np.ndarray, " labels+1"],
    centre_var: float,
    possible: tuple[float, float],
) -> tuple[float, float]:
    """Returns the candidate accuracies that neither of two one-sided tests rejects.

    Below the label-free estimate, most of the 10% goes to the test for "too low", and above it to "too high".
    Any division that is fixed before the labels are read keeps the coverage. `extremes` are the lowest and
    the highest value that `corrected` could have had. `counts` says how much each label counts, and lastly
    an extreme.
    """
    towards_low = 0.5 + 0.5 * np.tanh((label_free.value - _CANDIDATES) / _standard_error(label_free))
    share = np.clip(towards_low, _LEAST_SHARE, 1 - _LEAST_SHARE)
    below = _chance_below(np.append(corrected, extremes[0]), counts, centre_var, _CANDIDATES)
    above = _chance_below(-np.append(corrected, extremes[1]), counts, centre_var, -_CANDIDATES)
    not_too_low, not_too_high = below >= (1 - COVERAGE) * share, above >= (1 - COVERAGE) * (1 - share)
    ends = _CANDIDATES[not_too_low].min(initial=1), _CANDIDATES[not_too_high].max(initial=0)
    low, high = np.sort(np.clip(ends, *possible)).tolist()
    return low, high


def possible_accuracies(correct: Bool[np.ndarray, " labels"], count: int) -> tuple[float, float]:
    """The labelled images are certain, and the others can at most be all right or all wrong."""
    return correct.sum() / count, 1 - np.sum(~correct) / count


def _standard_error(label_free: ValueWithInterval) -> float:
    return max((label_free.interval[1] - label_free.interval[0]) / (2 * NORMAL_QUANTILE), 1e-3)


def _chance_below(
    values: Float[np.ndarray, " n"],
    weights: Float[np.ndarray, " n"],
    extra_variance: float,
    limits: Float[np.ndarray, " limits"],
) -> Float[np.ndarray, " limits"]:
    """Returns the chance that a randomly weighted mean of `values` is below each of the `limits`.

    The random weights are Dirichlet(`weights`), and a beta distribution with the same moments approximates
    the mean. The last value must be the worst possible one: the quantile is then Gaffke's bound, which for
    values of 0 and 1 is Clopper and Pearson's.
    """
    from scipy.special import betainc  # slow to import, and rarely needed

    margin = 4 * np.sqrt(extra_variance)
    start, span = values.min() - margin, np.ptp(values) + 2 * margin
    if span < 1e-9:
        return (limits >= start).astype(float)
    centre = np.average(values, weights=weights)
    scatter = np.average((values - centre) ** 2, weights=weights)
    mean, variance = (centre - start) / span, (scatter / (weights.sum() + 1) + extra_variance) / span**2
    size = mean * (1 - mean) / variance - 1
    return betainc(mean * size, (1 - mean) * size, np.clip((limits - start) / span, 0, 1))


# Even a sure prediction is taken to vary this much, as its chance may be wrong (Fogliato and others, 2024).
_SMALLEST_VARIANCE = 0.05


class Chosen(NamedTuple):
    """The chosen images' places, in random order, and the size of the stratum that each was drawn from."""

    places: Indices
    sampling_weights: Int[np.ndarray, " count"]


def choose_by_strata(p_correct: Float[np.ndarray, " n"], count: int, rng: np.random.Generator) -> Chosen:
    """Sorts the images by chance of being right, cuts them into `count` strata, and draws one from each.

    Strata are narrow where the outcome is in doubt, so that all have the same size times standard deviation.
    """
    order, starts = strata_of(p_correct, count)
    sizes, shuffled = np.diff(starts, append=len(p_correct)), rng.permutation(count)
    return Chosen(order[starts + rng.integers(sizes)][shuffled], sizes[shuffled])


def strata_of(p_correct: Float[np.ndarray, " n"], count: int) -> tuple[Indices, Int[np.ndarray, " count"]]:
    """Returns the images in the order of their chances, and where each stratum starts in that order."""
    order = np.argsort(p_correct, kind="stable")
    cumulative = np.cumsum(
        np.sqrt(np.maximum(p_correct * (1 - p_correct), _SMALLEST_VARIANCE))[order], dtype=float
    )
    numbers = np.arange(count)
    starts = np.searchsorted(cumulative, cumulative[-1] * numbers / count, side="right")
    # No stratum may be empty, even if nearly every image is chosen.
    return order, numbers + np.maximum.accumulate(starts - numbers).clip(0, len(p_correct) - count)
