"""Ops on the thickness of strokes and edges."""

import jax.numpy as jnp
from jaxtyping import Array

from autoeval.shifts.gathering import call_unfused
from autoeval.shifts.ops import Image, grey
from autoeval.shifts.scene import Context, Scene, background_colour, image_op, mix, scene_op

# One step of thickness is one pixel in an image of this side, and more in a larger image.
_SIDE_FOR_ONE_PIXEL = 28


def thickness(scene: Scene, steps: Array, context: Context) -> Scene:
    """Thickens what stands out from the background by up to two steps. A negative number thins it."""
    polarity = jnp.where(scene.image.mean() >= background_colour(scene.image).mean(), 1.0, -1.0)
    return Scene(
        polarity * _grow(polarity * scene.image, steps),
        None if scene.mask is None else _grow(scene.mask, steps),
    )


def outline(image: Image, share: Array, context: Context) -> Image:
    """Blends the image with a map of its edges."""
    return mix(image, _dilate(image) + _dilate(-image), share)


def binarise(image: Image, level: Array, context: Context) -> Image:
    """Thresholds the image to black and white, at this share of its range."""
    values = grey(image)
    return jnp.broadcast_to(values > mix(values.min(), values.max(), level), image.shape).astype(jnp.float32)


def _grow(image: Image, steps: Array) -> Image:
    sign = jnp.where(steps < 0, -1.0, 1.0)
    grown = sign * image
    for done in range(2):
        grown = call_unfused(_dilate_partly, grown, jnp.clip(jnp.abs(steps) - done, 0, 1))
    return sign * grown


def _dilate_partly(image: Image, share: Array) -> Image:
    return mix(image, _dilate(image), share)


def _dilate(image: Image) -> Image:
    """Returns the largest value among each pixel and its four neighbours."""
    height, width, _ = image.shape
    step = max(1, round(min(height, width) / _SIDE_FOR_ONE_PIXEL))
    padded = jnp.pad(image, ((step, step), (step, step), (0, 0)), constant_values=-jnp.inf)
    for top, left in ((0, step), (2 * step, step), (step, 0), (step, 2 * step)):
        image = jnp.maximum(image, padded[top : top + height, left : left + width])
    return image


OPS = (scene_op(thickness), image_op(outline), image_op(binarise))
