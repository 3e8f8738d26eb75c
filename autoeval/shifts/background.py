"""Background replacement: a crop of a photograph behind an image's foreground."""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt8

from autoeval.core.errors import InputError, whole_number
from autoeval.io.photographs import MAX_PHOTOGRAPHS
from autoeval.shifts.ops import Image

# A crop's share is enlarged where the photographs would otherwise outgrow this many pixels a side.
_LARGEST_SIDE = 256


@dataclass(frozen=True, kw_only=True)
class Background:
    """How a set's backgrounds are replaced.

    style: "paste" keeps the foreground's pixels; "invert" paints it in the photograph's negative.
    photographs: how many photographs one set draws on.
    crop: the side of a crop, as a share of the photograph's.
    probability: the chance that a set has its backgrounds replaced.
    """

    style: Literal["paste", "invert"] = "paste"
    photographs: int = 1
    crop: float = 0.25
    probability: float = 1.0

    def __post_init__(self) -> None:
        if self.style not in ("paste", "invert"):
            raise InputError(f"A background's style must be paste or invert; got {self.style!r}.")
        count = whole_number("A background's number of photographs", self.photographs, 1, MAX_PHOTOGRAPHS)
        if not 0 < self.crop <= 1 or not 0 <= self.probability <= 1:
            raise InputError("A background's crop must be in (0, 1] and its probability in [0, 1].")
        object.__setattr__(self, "photographs", count)
        for name in ("crop", "probability"):
            object.__setattr__(self, name, float(getattr(self, name)))

    def photograph_size(self, height: int, width: int) -> tuple[int, int]:
        """The size at which a crop of `height` x `width` needs no resampling."""
        zoom = min(1 / self.crop, max(2, _LARGEST_SIDE / max(height, width)))
        return round(height * zoom), round(width * zoom)


def crop_photograph(
    photographs: UInt8[Array, "photographs big_h big_w c"],
    index: Int[Array, ""],
    corner: Float[Array, "2"],
    shape: tuple[int, ...],
) -> Image:
    top, left = crop_corner(photographs, corner, shape).astype(index.dtype)
    crop = jax.lax.dynamic_slice(photographs, (index, top, left, jnp.zeros_like(index)), (1, *shape))
    return crop[0].astype(jnp.float32) / 255


def crop_corner(
    photographs: UInt8[Array, "photographs big_h big_w c"],
    draws: Float[Array, "*b 2"],
    shape: tuple[int, ...],
) -> Int[Array, "*b 2"]:
    """Draws in [0, 1) place the crop anywhere that it fits."""
    return (draws * (jnp.array(photographs.shape[1:3]) - jnp.array(shape[:2]) + 1)).astype(jnp.int32)


def replace_background(image: Image, mask: Float[Array, "h w 1"], crop: Image, style: str) -> Image:
    return jnp.where(mask > 0.5, image if style == "paste" else 1 - crop, crop)
