"""Chooses the images whose labels say most about the accuracy: stratified sampling, after Neyman."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from autoeval.data.images import Indices

# Even a sure prediction is taken to vary this much, as its chance may be wrong (Fogliato and others, 2024).
_SMALLEST_VARIANCE = 0.05


class Chosen(NamedTuple):
    """The chosen images' places, in random order, and the size of the stratum that each was drawn from."""

    places: Indices
    stands_for: Int[np.ndarray, " count"]


def choose_by_strata(chances: Float[np.ndarray, " n"], count: int, rng: np.random.Generator) -> Chosen:
    """Sorts the images by chance of being right, cuts them into `count` strata, and draws one from each.

    Strata are narrow where the outcome is in doubt, so that all have the same size times standard deviation.
    """
    order, starts = strata_of(chances, count)
    sizes, shuffled = np.diff(starts, append=len(chances)), rng.permutation(count)
    return Chosen(order[starts + rng.integers(sizes)][shuffled], sizes[shuffled])


def strata_of(chances: Float[np.ndarray, " n"], count: int) -> tuple[Indices, Int[np.ndarray, " count"]]:
    """Returns the images in the order of their chances, and where each stratum starts in that order."""
    order = np.argsort(chances, kind="stable")
    cumulative = np.cumsum(
        np.sqrt(np.maximum(chances * (1 - chances), _SMALLEST_VARIANCE))[order], dtype=float
    )
    numbers = np.arange(count)
    starts = np.searchsorted(cumulative, cumulative[-1] * numbers / count, side="right")
    # No stratum may be empty, even if nearly every image is chosen.
    return order, numbers + np.maximum.accumulate(starts - numbers).clip(0, len(chances) - count)
