"""The engine's pixel formats, and the `paper` recipe's ops on bytes. `autoaugment.py` says what each op does.

A pixel's red, green and blue bytes share one 32-bit word. An image then has a third of the size that it has
as floats, and one read fetches a whole pixel. A grey image has the same byte three times.

The ops work on the image as one long row of words, since XLA vectorises only a loop over the last axis.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from autoeval.data.images import to_float
from autoeval.data.preprocessing import LUMA
from autoeval.shifts.ops.arrays import Magnitude, call_unfused, direction, take

Packed = Int[Array, "*b h w"]
Words = Int[Array, "*pixels"]
Levels = Float[Array, "*pixels"]  # One channel, from 0 to 255.

_SHIFTS = np.array([0, 8, 16], np.int32)

# With a spare byte above each, these channels can be added and scaled side by side.
_RED_AND_BLUE, _GREEN = 0xFF00FF, 0x00FF00

_PARTS_OF_A_FOLD = 8


def pack(images: Shaped[Array, "*b h w c"]) -> Packed:
    """Takes bytes, or floats in [0, 1], which are rounded."""

    def as_words(images: Array) -> Words:
        pixels = images.reshape(-1, images.shape[-1])
        channels = [pixels[:, channel % pixels.shape[1]] for channel in range(3)]
        if pixels.dtype == jnp.uint8:
            return _joined(channel.astype(jnp.int32) for channel in channels)
        return rounded(255 * channel for channel in channels)

    return call_unfused(as_words, images).reshape(images.shape[:-1])


def unpack(images: Packed, channels: int) -> Float[Array, "*b h w c"]:
    return to_float((images[..., None] >> _SHIFTS[:channels]).astype(jnp.uint8))


def autocontrast(image: Packed, strength: Magnitude, key: PRNGKeyArray) -> Packed:
    low, high = (_extreme_levels(image.reshape(-1), choose) for choose in (jnp.minimum, jnp.maximum))
    share = jnp.where(high > low, strength, 0)
    stretch = share * 255 / jnp.maximum(high - low, 1)

    def stretched(channels: list[Levels], gains: Array, offsets: Array) -> Iterable[Levels]:
        return (gains[index] * channel - offsets[index] for index, channel in enumerate(channels))

    return _for_each_pixel(stretched, image, 1 - share + stretch, stretch * low)


def brightness(image: Packed, factor: Magnitude, key: PRNGKeyArray) -> Packed:
    return _for_each_pixel(lambda channels, factor: (factor * channel for channel in channels), image, factor)


def colour(image: Packed, factor: Magnitude, key: PRNGKeyArray) -> Packed:
    def saturated(channels: list[Levels], factor: Array) -> Iterable[Levels]:
        grey = sum(weight * channel for weight, channel in zip(LUMA, channels, strict=True))
        return (grey + factor * (channel - grey) for channel in channels)

    return _for_each_pixel(saturated, image, factor)


def sharpness(image: Packed, factor: Magnitude, key: PRNGKeyArray) -> Packed:
    height, width = image.shape
    inner = np.pad(np.full((height - 2, width - 2), 1 / 13, np.float32), 1).reshape(-1)

    def sharpened(padded: Words, factor: Array) -> Words:
        # In one long row, each neighbour is at a fixed offset.
        neighbours = [padded[y * width + x :][: height * width] for y in range(3) for x in range(3)]
        red_and_blue, green = (
            sum(neighbour & mask for neighbour in neighbours) for mask in (_RED_AND_BLUE, _GREEN)
        )
        sums = red_and_blue & 0xFFFF, green >> 8, red_and_blue >> 16
        return rounded(
            middle + (factor - 1) * inner * (9 * middle - around)
            for middle, around in zip(levels_of(neighbours[4]), sums, strict=True)
        )

    return call_unfused(sharpened, jnp.pad(image.reshape(-1), width + 1), factor).reshape(image.shape)


def rotation(image: Packed, degrees: Magnitude, key: PRNGKeyArray) -> Packed:
    height, width = image.shape
    middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
    rows, columns = np.indices((height, width), np.float32).reshape(2, -1)

    def rotated(words: Words, sin: Array, cos: Array) -> Words:
        y = sin * (columns - middle_x) + cos * (rows - middle_y) + middle_y
        x = cos * (columns - middle_x) - sin * (rows - middle_y) + middle_x
        return _sample_bilinear(words, height, width, y, x)

    angle = jnp.deg2rad(degrees)
    return call_unfused(rotated, image.reshape(-1), jnp.sin(angle), jnp.cos(angle)).reshape(image.shape)


def translation(image: Packed, distance: Magnitude, key: PRNGKeyArray) -> Packed:
    height, width = image.shape
    right, down = jnp.round(distance * direction(key) * np.array([width, height])).astype(jnp.int32)
    y, x = np.indices((height, width), np.int32).reshape(2, -1)

    def without_wrapped(rolled: Words, right: Array, down: Array) -> Words:
        return jnp.where((y >= down) & (y < height + down) & (x >= right) & (x < width + right), rolled, 0)

    rolled = jnp.roll(image.reshape(-1), down * width + right)
    return call_unfused(without_wrapped, rolled, right, down).reshape(image.shape)


def _for_each_pixel(
    function: Callable[..., Iterable[Levels]], image: Packed, *arguments: Magnitude
) -> Packed:
    """Applies `function(channels, *arguments)`, which returns the new channels, in one pass."""

    def on_words(words: Words, *arguments: Array) -> Words:
        return rounded(function(levels_of(words), *arguments))

    return call_unfused(on_words, image.reshape(-1), *arguments).reshape(image.shape)


def _extreme_levels(words: Words, choose: Callable[[Array, Array], Array]) -> Float[Array, "3"]:
    """Returns each channel's minimum or maximum. Folding the row is ten times as fast as XLA's reduction."""

    def by_channel(a: Words, b: Words) -> Words:
        return reduce(jnp.bitwise_or, (choose(a & 255 << shift, b & 255 << shift) for shift in _SHIFTS))

    def folded(words: Words) -> Words:
        length = -(-len(words) // _PARTS_OF_A_FOLD)
        starts = (min(start, len(words) - length) for start in range(0, len(words), length))
        return reduce(by_channel, (words[start:][:length] for start in starts))

    while len(words) > 1:
        words = call_unfused(folded, words)
    return (words >> _SHIFTS & 255).astype(jnp.float32)


def _sample_bilinear(words: Words, height: int, width: int, y: Array, x: Array) -> Words:
    """Reads the image at (y, x). Its edge extends for half a pixel, and everything beyond is black."""
    inside = (y >= -0.5) & (y < height - 0.5) & (x >= -0.5) & (x < width - 0.5)
    # From here on, positions are in 256ths of a pixel.
    y = jnp.clip(256 * y + 0.5, 0, 256 * (height - 1) - 1).astype(jnp.int32)
    x = jnp.clip(256 * x + 0.5, 0, 256 * (width - 1) - 1).astype(jnp.int32)
    index, down, right = (y >> 8) * width + (x >> 8), y & 255, x & 255
    a, b, c, d = (_read(words, index, offset) for offset in (0, 1, width, width + 1))
    return jnp.where(inside, _mixed(_mixed(a, b, right), _mixed(c, d, right), down), 0)


def _read(words: Words, index: Words, offset: int) -> Words:
    """Reads in a loop of its own. Such a loop is not vectorised, so the arithmetic must stay out of it."""
    return call_unfused(lambda words, index: take(words[:, None], index + offset)[:, 0], words, index)


def _mixed(start: Words, end: Words, share: Words) -> Words:
    """Interpolates all three channels. `share` is in 256ths."""

    def within(mask: int) -> Words:
        half = (mask & 0x010101) << 7
        return ((start & mask) * (256 - share) + (end & mask) * share + half) >> 8 & mask

    return within(_RED_AND_BLUE) | within(_GREEN)


def levels_of(words: Words) -> list[Levels]:
    return [(words >> shift & 255).astype(jnp.float32) for shift in _SHIFTS]


def rounded(channels: Iterable[Levels]) -> Words:
    return _joined(jnp.clip(channel + 0.5, 0, 255).astype(jnp.int32) for channel in channels)


def _joined(channels: Iterable[Words]) -> Words:
    red, green, blue = channels
    return red | green << 8 | blue << 16


@dataclass(frozen=True, eq=False)
class PixelFormat:
    """A way to hold images.

    Attributes:
        hold: Converts images of bytes, or of floats in [0, 1], to this format.
        as_floats: Converts them to floats with a given number of channels.
        white: A white pixel in this format.
    """

    hold: Callable[[Shaped[Array, "*b h w c"]], Array]
    as_floats: Callable[[Array, int], Float[Array, "*b h w c"]]
    white: int


FLOATS = PixelFormat(to_float, lambda images, channels: images, 1)
BYTES = PixelFormat(pack, unpack, 0xFFFFFF)
