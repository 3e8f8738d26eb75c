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


def overridden(known: Normalisation | None, mean: Any, std: Any, why: str | None = None) -> Normalisation:
    """Applies the user's `mean` and `std` to what the model says. `why` explains that it says nothing."""
    if known is None and (mean is None or std is None):
        raise InputError(
            f"This model does not say how its input is normalised{f', since {why}' if why else ''}. Give the "
            "`mean` and `std` (or --mean and --std) that it was trained with. ImageNet's are "
            "0.485,0.456,0.406 and 0.229,0.224,0.225. If it takes pixels from 0 to 1, give 0 and 1."
        )
    known = known or Normalisation([], [])
    return Normalisation(
        known.mean if mean is None else checked_numbers("mean", mean, positive=False),
        known.std if std is None else checked_numbers("std", std, positive=True),
        known.bgr,
    )
