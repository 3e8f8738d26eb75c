"""How the engine holds images between ops: as floats, or as bytes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from autoeval.data.images import to_float
from autoeval.shifts import packed


@dataclass(frozen=True, eq=False)
class PixelFormat:
    """A way to hold images.

    Attributes:
        hold: Converts images of bytes, or of floats in [0, 1], to this format.
        as_floats: Converts them to floats with a given number of channels.
        white: A white pixel in this format.
        forms: The ops that work on this format itself, as `apply(image, magnitude, key)`.
    """

    hold: Callable[[Shaped[Array, "*b h w c"]], Array]
    as_floats: Callable[[Array, int], Float[Array, "*b h w c"]]
    white: int
    forms: Mapping[Any, Callable[[Array, Array, PRNGKeyArray], Array]]


FLOATS = PixelFormat(to_float, lambda images, channels: images, 1, {})
BYTES = PixelFormat(packed.pack, packed.unpack, 0xFFFFFF, packed.PACKED_FORMS)
