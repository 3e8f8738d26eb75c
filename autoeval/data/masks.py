"""Foreground masks: given by the user, or derived from images with a plain background."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from autoeval.core.errors import InputError
from autoeval.data.images import Images, as_array, to_float
from autoeval.data.large_arrays import joined
from autoeval.data.preprocessing import Preprocessing

Masks = Bool[np.ndarray, "n h w 1"]
# A class index for each pixel.
Annotations = Int[np.ndarray, "n h w"]

MOST_LABELS = 1000

# Backgrounds are plain if this share of all border pixels lies this close to their image's background colour.
_PLAIN_SHARE = 0.7
_PLAIN_TOLERANCE = 0.1

_BLOCK_VALUES = 2**22


def checked_masks(masks: Any, images: Images, preprocessing: Preprocessing) -> Masks:
    """Checks masks, and resizes them like their `images`. Values above 0.5 are foreground."""
    array = as_array(masks, "The masks")
    if array.shape not in (images.shape[:3], (*images.shape[:3], 1)):
        raise InputError(f"The masks must have shape {images.shape[:3]}, like the images; got {array.shape}.")
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise InputError("The masks must hold booleans or numbers, without NaN.")
    foreground = (array > 0.5).reshape(*images.shape[:3], 1)
    if not foreground.any():
        raise InputError("The masks are empty: no pixel is marked as foreground.")
    return preprocessing(foreground.astype(np.float32))[..., :1] > 0.5


def derive_masks(images: Images, plain: bool = False) -> Masks | None:
    """Returns masks of what stands out from a plain background of any colour.

    Returns None if the backgrounds are not plain, as in photographs. `plain=True` skips that check.
    """
    step = max(1, _BLOCK_VALUES // images[0].size)
    blocks = [images[start : start + step] for start in range(0, len(images), step)]
    if not plain and sum(map(_plain_borders, blocks)) / len(images) < _PLAIN_SHARE:
        return None
    return joined(map(_foreground, blocks), (*images.shape[:3], 1), bool)


def _border_and_background(images: Images) -> tuple[Float[np.ndarray, "n p c"], Float[np.ndarray, "n 1 c"]]:
    border = to_float(np.concatenate([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], 1))
    return border, np.median(border, axis=1, keepdims=True)


def _plain_borders(images: Images) -> float:
    """Sums each image's share of border pixels that have its background colour."""
    return len(images) * float(np.mean(_distance(*_border_and_background(images)) < _PLAIN_TOLERANCE))


def _foreground(images: Images) -> Masks:
    contrast = _distance(to_float(images), _border_and_background(images)[1][:, None])
    return contrast > contrast.max(axis=(1, 2), keepdims=True) / 2


def _distance(
    pixels: Float[np.ndarray, "*shape c"], background: Float[np.ndarray, "*#shape c"]
) -> Float[np.ndarray, "*shape 1"]:
    difference = pixels - background
    return np.abs(difference, out=difference).max(axis=-1, keepdims=True)
