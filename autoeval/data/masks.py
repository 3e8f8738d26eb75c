"""Foreground masks: given by the user, or derived from images on a plain ground."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from autoeval.core.errors import InputError
from autoeval.data.images import Images, as_array, to_float
from autoeval.data.preprocessing import Preprocessing

Masks = Bool[np.ndarray, "n h w 1"]
# A class index for each pixel.
Annotations = Int[np.ndarray, "n h w"]

MOST_LABELS = 1000

# A ground is plain if, over the set, this share of border pixels lies this close to its image's ground.
_PLAIN_SHARE = 0.7
_PLAIN_TOLERANCE = 0.1


def checked_masks(masks: Any, images: Images, preprocessing: Preprocessing) -> Masks:
    """Masks for `images`, converted as they are. Floats count above 0.5, and integers above 0."""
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
    """Ink on a plain ground of any colour, or None where the ground is not plain, as in photographs.

    plain: the ground is known to be.
    """
    border = to_float(np.concatenate([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], 1))
    ground = np.median(border, axis=1, keepdims=True)
    if not plain and np.mean(_distance(border, ground) < _PLAIN_TOLERANCE) < _PLAIN_SHARE:
        return None
    ink = _distance(to_float(images), ground[:, None])
    return ink > ink.max(axis=(1, 2), keepdims=True) / 2


def _distance(
    pixels: Float[np.ndarray, "*shape c"], ground: Float[np.ndarray, "*#shape c"]
) -> Float[np.ndarray, "*shape 1"]:
    difference = pixels - ground
    return np.abs(difference, out=difference).max(axis=-1, keepdims=True)
