"""Image operations. Each takes one H x W x C float image in [0, 1] and returns one, as Pillow's does."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from autoeval.data.preprocessing import LUMA

Image = Float[Array, "h w c"]
Magnitude = Float[Array, ""] | float


@dataclass(frozen=True)
class Op:
    """A named JAX function `apply(image, magnitude, key)` on one image.

    An op that `moves_pixels` is also applied to the image's mask, with the same magnitude and key.
    """

    name: str
    apply: Callable[[Image, Float[Array, ""], PRNGKeyArray], Image]
    _: KW_ONLY
    moves_pixels: bool = False


def autocontrast(image: Image, strength: Magnitude) -> Image:
    """Stretch each channel to the full range: not at all at 0, wholly at 1."""
    low, high = image.min(axis=(0, 1)), image.max(axis=(0, 1))
    # Below half a grey level, the range is rounding noise from earlier ops.
    varies = high - low > 0.5 / 255
    stretched = (image - low) / jnp.where(varies, high - low, 1)
    return _blend(image, jnp.where(varies, stretched, image), strength)


def brightness(image: Image, factor: Magnitude) -> Image:
    """Black at 0, unchanged at 1."""
    return jnp.clip(image * factor, 0, 1)


def colour(image: Image, factor: Magnitude) -> Image:
    """Grey at 0, unchanged at 1."""
    return _blend(grey(image), image, factor)


def contrast(image: Image, factor: Magnitude) -> Image:
    """The mean grey at 0, unchanged at 1."""
    return _blend(grey(image).mean(), image, factor)


def sharpness(image: Image, factor: Magnitude) -> Image:
    """Smoothed at 0, unchanged at 1. The outermost pixels stay as they are."""
    rows = image[:-2] + image[1:-1] + image[2:]
    smooth = (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] + 4 * image[1:-1, 1:-1]) / 13
    detail = jnp.pad(image[1:-1, 1:-1] - smooth, ((1, 1), (1, 1), (0, 0)))
    return jnp.clip(image + (factor - 1) * detail, 0, 1)


def rotate(image: Image, degrees: Magnitude) -> Image:
    """Turn anticlockwise about the centre, bilinearly; the corners become black."""
    height, width, _ = image.shape
    middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
    y, x = jnp.arange(height)[:, None] - middle_y, jnp.arange(width)[None, :] - middle_x
    sin, cos = jnp.sin(jnp.deg2rad(degrees)), jnp.cos(jnp.deg2rad(degrees))
    return _sample_bilinear(image, sin * x + cos * y + middle_y, cos * x - sin * y + middle_x)


def translate(image: Image, right: Magnitude, down: Magnitude) -> Image:
    """Move by shares of the width and height, rounded to whole pixels; what is uncovered becomes black."""
    height, width, _ = image.shape
    y = jnp.arange(height)[:, None] - jnp.round(down * height).astype(jnp.int32)
    x = jnp.arange(width)[None, :] - jnp.round(right * width).astype(jnp.int32)
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return jnp.where(inside[..., None], _pixels(image, y, x), 0)


def direction(key: PRNGKeyArray) -> Float[Array, "2"]:
    angle = jax.random.uniform(key, (), jnp.float32, maxval=2 * jnp.pi)
    return jnp.stack([jnp.cos(angle), jnp.sin(angle)])


def _translate_in_any_direction(image: Image, distance: Magnitude, key: PRNGKeyArray) -> Image:
    return translate(image, *distance * direction(key))


def _blend(start: Array, end: Image, share: Magnitude) -> Image:
    return jnp.clip(start + share * (end - start), 0, 1)


def grey(image: Image) -> Float[Array, "h w 1"]:
    if image.shape[-1] == 1:
        return image
    return LUMA[0] * image[..., :1] + LUMA[1] * image[..., 1:2] + LUMA[2] * image[..., 2:]


def _pixels(image: Image, y: Int[Array, "#h #w"], x: Int[Array, "#h #w"]) -> Image:
    """Whole pixels by flat index, which gathers faster than two indices. The edge repeats outwards."""
    height, width, channels = image.shape
    index = jnp.clip(y, 0, height - 1) * width + jnp.clip(x, 0, width - 1)
    return image.reshape(-1, channels).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _sample_bilinear(image: Image, y: Float[Array, "h w"], x: Float[Array, "h w"]) -> Image:
    height, width, _ = image.shape
    top, left = jnp.floor(y).astype(jnp.int32), jnp.floor(x).astype(jnp.int32)
    down, right = (y - top)[..., None], (x - left)[..., None]
    upper = (1 - right) * _pixels(image, top, left) + right * _pixels(image, top, left + 1)
    lower = (1 - right) * _pixels(image, top + 1, left) + right * _pixels(image, top + 1, left + 1)
    inside = (y >= -0.5) & (y < height - 0.5) & (x >= -0.5) & (x < width - 0.5)
    return jnp.where(inside[..., None], (1 - down) * upper + down * lower, 0)


def _without_key(function: Callable[[Image, Magnitude], Image]) -> Callable[[Image, Array, Array], Image]:
    return lambda image, magnitude, key: function(image, magnitude)


OPS = {
    op.name: op
    for op in (
        Op("autocontrast", _without_key(autocontrast)),
        Op("rotation", _without_key(rotate), moves_pixels=True),
        Op("colour", _without_key(colour)),
        Op("brightness", _without_key(brightness)),
        Op("sharpness", _without_key(sharpness)),
        Op("translation", _translate_in_any_direction, moves_pixels=True),
        Op("contrast", _without_key(contrast)),
    )
}
