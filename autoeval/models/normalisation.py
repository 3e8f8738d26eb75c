"""The mean and standard deviation by which a model's input is normalised."""

from typing import Any, NamedTuple

import numpy as np

from autoeval.core.errors import InputError


class Normalisation(NamedTuple):
    """The input is (pixels in [0, 1] - `mean`) / `std`. With `bgr`, the channels are reversed first."""

    mean: list[float]
    std: list[float]
    bgr: bool = False


def checked_numbers(name: str, given: Any, positive: bool) -> list[float]:
    try:
        values = np.asarray(given, float).ravel()
    except (TypeError, ValueError):
        values = np.zeros(0)
    if len(values) not in (1, 3) or not np.isfinite(values).all() or (positive and values.min() <= 0):
        kind = "positive number" if positive else "number"
        raise InputError(f"{name} must be one {kind}, or one for each of three channels; got {given!r}.")
    return values.tolist()
