"""Checked image arrays: N x H x W x C with 1 or 3 channels, as uint8 or as float32 in [0, 1]."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Array, Int, Shaped

from autoeval.core.errors import InputError

Images = Shaped[np.ndarray, "n h w c"]
Indices = Int[np.ndarray, " n"]
Pixels = TypeVar("Pixels", np.ndarray, Array)

MOST_PIXELS = 80_000_000

# Resampling in the user's own code can leave floats slightly outside [0, 1].
_ROUNDING = 1e-3


def as_array(values: Any, what: str) -> np.ndarray:
    is_loader = isinstance(values, Iterable) or hasattr(values, "__getitem__")
    if is_loader and not (isinstance(values, Sequence) or hasattr(values, "__array__")):
        raise InputError(
            f"{what} are a {type(values).__name__}, and must be an array, a list or a path. Give the folder "
            "that a data set or a loader reads, or collect its images, unnormalised, and its labels in "
            "arrays."
        )
    try:
        return np.asarray(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"{what} must form one array, with items of one size.") from error


def checked_images(images: Any, what: str = "images") -> Images:
    array = as_array(images, f"The {what}")
    return checked_pixels(array.reshape(shape_with_channels(array.shape, what)), what, np.arange(len(array)))


def to_float(images: Pixels) -> Pixels:
    """Scales uint8 images to [0, 1]. NumPy and JAX arrays go through exactly the same arithmetic."""
    return images.astype(np.float32) * np.float32(1 / 255) if images.dtype == np.uint8 else images


def shape_with_channels(shape: tuple[int, ...], what: str) -> tuple[int, ...]:
    if 0 in shape:
        raise InputError(f"There are no images: the {what} have shape {shape}.")
    if len(shape) in (3, 4) and shape[1] * shape[2] > MOST_PIXELS:
        raise InputError(f"The {what} have shape {shape}, past the limit of {MOST_PIXELS:,} pixels for each.")
    if len(shape) == 3 and shape[-1] not in (1, 3):
        return (*shape, 1)
    if len(shape) == 4 and shape[-1] in (1, 3):
        return shape
    hint = ""
    if len(shape) == 4 and shape[1] in (1, 3):
        hint = " That looks channels-first: use transpose(0, 2, 3, 1)."
    elif len(shape) == 3:
        hint = " That looks like a single image: add a first axis."
    raise InputError(
        f"The {what} must have shape N x H x W, or N x H x W x C with 1 or 3 channels; got {shape}.{hint}"
    )


def checked_pixels(array: np.ndarray, what: str, numbers: Int[np.ndarray, " n"]) -> Images:
    """Checks the pixels' type and range. `numbers` are the images' indices, for error messages."""
    if array.dtype == np.uint8:
        return array
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise InputError(f"The {what} must hold numbers; got the type {array.dtype}.")
    low, high = float(array.min()), float(array.max())
    if not np.isfinite([low, high]).all():
        faulty = numbers[np.argmin(np.isfinite(array).all(axis=(1, 2, 3)))]
        raise InputError(f"The {what} have NaN or infinite pixels, as in image {faulty}.")
    if array.dtype.kind in "iu":
        if low < 0 or high > 255:
            raise InputError(
                f"The {what} hold integers from {low:g} to {high:g}; expected 0..255, or floats in 0..1."
            )
        return array.astype(np.uint8)
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        hint = "Divide by 255." if low >= 0 and high > 16 else "Normalise inside the model, not before it."
        raise InputError(f"The {what} hold floats from {low:.4g} to {high:.4g}; expected 0..1. {hint}")
    array = array.astype(np.float32, copy=False)
    return array.clip(0, 1) if low < 0 or high > 1 else array
