"""The photographs that go behind a foreground: how many a set uses, and how they are cropped."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from autoeval.core.errors import InputError, check_int
from autoeval.io.sources import MAX_PHOTOGRAPHS, Backgrounds, load_photographs

# Crops take a larger share of a photograph if it would otherwise need more than this many pixels a side.
_LARGEST_SIDE = 256


@dataclass(frozen=True, kw_only=True)
class Background:
    """How a sample set's backgrounds are replaced with crops of photographs.

    Attributes:
        style: "paste" keeps the foreground's pixels. "invert" paints the foreground in the photograph's
            negative, as the code of the paper's authors does.
        photographs: How many photographs one set uses, from 1 to 2,000.
        crop: The side of a crop, as a share of the photograph's side.
        probability: The chance that a set has its backgrounds replaced.
    """

    style: Literal["paste", "invert"] = "paste"
    photographs: int = 1
    crop: float = 0.25
    probability: float = 1.0

    def __post_init__(self) -> None:
        if self.style not in ("paste", "invert"):
            raise InputError(f"A background's style must be paste or invert; got {self.style!r}.")
        count = check_int("A background's number of photographs", self.photographs, 1, MAX_PHOTOGRAPHS)
        if not 0 < self.crop <= 1 or not 0 <= self.probability <= 1:
            raise InputError("A background's crop must be in (0, 1] and its probability in [0, 1].")
        object.__setattr__(self, "photographs", count)
        for name in ("crop", "probability"):
            object.__setattr__(self, name, float(getattr(self, name)))

    def photograph_size(self, height: int, width: int) -> tuple[int, int]:
        """Returns the size to load photographs at, so that a crop needs no resampling.

        Args:
            height: The images' height.
            width: The images' width.

        Returns:
            The photographs' height and width.
        """
        zoom = min(1 / self.crop, max(2, _LARGEST_SIDE / max(height, width)))
        return round(height * zoom), round(width * zoom)


def crop_photograph(
    photographs: UInt8[Array, "photographs big_h big_w c"],
    index: Int[Array, ""],
    corner: Float[Array, "2"],
    shape: tuple[int, ...],
) -> UInt8[Array, "h w c"]:
    top, left = crop_corner(photographs, corner, shape).astype(index.dtype)
    return jax.lax.dynamic_slice(photographs, (index, top, left, jnp.zeros_like(index)), (1, *shape))[0]


def crop_corner(
    photographs: UInt8[Array, "photographs big_h big_w c"],
    draws: Float[Array, "*b 2"],
    shape: tuple[int, ...],
) -> Int[Array, "*b 2"]:
    """Turns random numbers in [0, 1) into a crop's top left corner, anywhere that the crop fits."""
    return (draws * (jnp.array(photographs.shape[1:3]) - jnp.array(shape[:2]) + 1)).astype(jnp.int32)


def photographs_for(
    given: Backgrounds, background: Background | None, shape: tuple[int, ...]
) -> UInt8[np.ndarray, "photographs big_h big_w c"]:
    """Loads the `given` or else the bundled photographs, to crop images of this shape from."""
    size = (background or Background()).photograph_size(*shape[:2])
    return _bundled(*size, shape[2]) if given is None else load_photographs(given, *size, shape[2])


@lru_cache(maxsize=2)
def _bundled(
    height: int, width: int, channels: int
) -> UInt8[np.ndarray, "photographs height width channels"]:
    return load_photographs(None, height, width, channels)
