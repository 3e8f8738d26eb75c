"""Ops that move pixels or change strokes. Uncovered pixels take the colour of the image's border."""

from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from autoeval.core.errors import InputError
from autoeval.shifts.ops.arrays import (
    Image,
    Magnitude,
    background_colour,
    call_unfused,
    coordinates,
    grey,
    mix,
    smooth_field,
    take,
)
from autoeval.shifts.ops.op import DRAWS, Context, Scene, TwoSided, built_in, image_op, scene_op

_TURN: dict[str, Any] = {
    "kinds": ("orientation", "position"),
    "moves_pixels": True,
    "may_swap": True,
    "rule": None,
}
LONGEST_PERIOD = 4


def times(magnitude: Magnitude) -> Int[Array, "..."]:
    """Rounds a magnitude to the number of times that the op is applied."""
    return jnp.round(magnitude).astype(jnp.int32) % LONGEST_PERIOD


@built_in("mirror images", 0, 1, period=2, **_TURN)
def mirror(image: Image, magnitude: Magnitude, key: PRNGKeyArray) -> Image:
    """Swaps left and right, at an odd magnitude."""
    return jnp.where(times(magnitude) % 2 == 1, image[:, ::-1], image)


@built_in("upside-down images", 0, 1, period=2, **_TURN)
def flip(image: Image, magnitude: Magnitude, key: PRNGKeyArray) -> Image:
    """Swaps top and bottom, at an odd magnitude."""
    return jnp.where(times(magnitude) % 2 == 1, image[::-1], image)


@built_in("quarter turns", 0, 3, period=4, **_TURN)
def quarter_turn(image: Image, magnitude: Magnitude, key: PRNGKeyArray) -> Image:
    """Rotates anticlockwise by this many quarter turns."""
    if image.shape[0] != image.shape[1]:
        raise InputError(f"quarter_turn needs square images; got {image.shape[0]} x {image.shape[1]}.")
    return jax.lax.select_n(times(magnitude), *(jnp.rot90(image, k) for k in range(LONGEST_PERIOD)))


def resample(scene: Scene, y: Float[Array, "#h #w"], x: Float[Array, "#h #w"]) -> Scene:
    """Reads the scene at (y, x), in the units of `coordinates`.

    The masks are appended as extra channels, so that one gather moves everything.
    """
    height, width, _ = scene.image.shape
    background = background_colour(scene.image)
    layers, structure = jax.tree.flatten(scene._replace(image=scene.image - background))
    y, x = jnp.broadcast_arrays((y + 0.5) * height - 0.5, (x + 0.5) * width - 0.5)
    ends = list(accumulate(layer.shape[2] for layer in layers))
    moved = jnp.split(call_unfused(_read, jnp.concatenate(layers, axis=2), y, x), ends[:-1], axis=2)
    return jax.tree.unflatten(structure, [moved[0] + background, *moved[1:]])


def _read(layers: Float[Array, "h w c"], y: Float[Array, "h w"], x: Float[Array, "h w"]) -> Array:
    """Samples bilinearly. A frame of zeros stands for everything outside, so no index needs checking."""
    height, width, channels = layers.shape
    framed = jnp.pad(layers, ((1, 2), (1, 2), (0, 0))).reshape(-1, channels)
    y, x = jnp.clip(y + 1, 0, height + 1), jnp.clip(x + 1, 0, width + 1)
    top, left = y.astype(jnp.int32), x.astype(jnp.int32)
    index, down, right = top * (width + 3) + left, (y - top)[..., None], (x - left)[..., None]
    a, b, c, d = (take(framed, index + offset) for offset in (0, 1, width + 3, width + 4))
    return mix(mix(a, b, right), mix(c, d, right), down)


@scene_op(TwoSided(0, "a smaller subject", "a larger subject"), -1, 1.2, kinds=("size",), moves_pixels=True)
def scale(scene: Scene, doublings: Array, context: Context) -> Scene:
    """Enlarges about the centre by this many doublings. A negative number shrinks."""
    y, x = coordinates(scene.image)
    return resample(scene, y / 2**doublings, x / 2**doublings)


@scene_op("stretching", -0.8, 0.8, kinds=("orientation", "size"), moves_pixels=True)
def aspect(scene: Scene, doublings: Array, context: Context) -> Scene:
    """Stretches only the width, by this many doublings."""
    y, x = coordinates(scene.image)
    return resample(scene, y, x / 2**doublings)


@scene_op("rotation", -50, 50, kinds=("orientation", "position"), moves_pixels=True, may_swap=True)
def tilt(scene: Scene, degrees: Array, context: Context) -> Scene:
    """Rotates anticlockwise by these degrees. The corners take the colour of the border."""
    y, x = coordinates(scene.image)
    sin, cos = jnp.sin(jnp.deg2rad(degrees)), jnp.cos(jnp.deg2rad(degrees))
    ratio = scene.image.shape[1] / scene.image.shape[0]
    return resample(scene, sin * x * ratio + cos * y, cos * x - sin * y / ratio)


@scene_op("slant", -0.7, 0.7, kinds=("orientation", "position"), moves_pixels=True)
def shear(scene: Scene, slope: Array, context: Context) -> Scene:
    """Slants the image about its centre, by this slope."""
    y, x = coordinates(scene.image)
    return resample(scene, y, x + slope * y)


@scene_op("an off-centre subject", 0, 0.25, kinds=("position",), moves_pixels=True)
def shift(scene: Scene, distance: Array, context: Context) -> Scene:
    """Moves by this share of the side. A set has a main direction, from which its images deviate."""
    angle = 2 * jnp.pi * (context.set_draws[0] + context.set_draws[1] * context.image_draws[0])
    y, x = coordinates(scene.image)
    return resample(scene, y - distance * jnp.sin(angle), x - distance * jnp.cos(angle))


@scene_op("another framing", 0.4, 1.05, kinds=("position", "size"), moves_pixels=True, uses_surroundings=True)
def crop(scene: Scene, share: Array, context: Context) -> Scene:
    """Cuts away this share of the margin around the foreground or, without a mask, around a random box.

    Half of the sets keep the aspect ratio, and the others stretch the box.
    """
    if scene.mask is None:
        centre, size = 0.3 * (context.image_draws[:2] - 0.5), 0.5 + 0.2 * context.image_draws[2:4]
    else:
        centre, size = _bounding_box(scene.mask[..., 0] > 0.4)
    size = jnp.where(
        context.set_draws[0] < 0.5, size.max(), jnp.maximum(size, context.set_draws[1] * 0.7 * size.max())
    )
    centre, size = share * centre, mix(jnp.ones_like(size), size, share)
    y, x = coordinates(scene.image)
    return resample(scene, centre[0] + size[0] * y, centre[1] + size[1] * x)


@scene_op("warping", 0.02, 0.18, moves_pixels=True)
def elastic(scene: Scene, distance: Array, context: Context) -> Scene:
    """Warps each image in its own way, by about this share of the side."""
    return _warp(scene, distance, context.image_draws)


@scene_op("another style", 0.03, 0.2, moves_pixels=True)
def restyle(scene: Scene, distance: Array, context: Context) -> Scene:
    """Warps all images of a class alike, as when a new source draws each class in its own way."""
    return _warp(scene, distance, jax.random.uniform(context.class_key, (DRAWS,), jnp.float32))


def _warp(scene: Scene, distance: Array, draws: Float[Array, " draws"]) -> Scene:
    offsets = distance * smooth_field(scene.image, draws.reshape(4, 4, 2))
    y, x = coordinates(scene.image)
    return resample(scene, y + offsets[..., 0], x + offsets[..., 1])


def _bounding_box(foreground: Array) -> tuple[Float[Array, "2"], Float[Array, "2"]]:
    """Returns the centre and the size of the foreground's box. An empty mask gives the whole image."""
    edges = []
    for occupied in (foreground.any(axis=1), foreground.any(axis=0)):
        edges.append([occupied.argmax() / len(occupied), 1 - occupied[::-1].argmax() / len(occupied)])
    start, end = jnp.array(edges, jnp.float32).T
    return (start + end) / 2 - 0.5, end - start


# One step of thickness is one pixel in an image of this side, and more in a larger image.
_SIDE_FOR_ONE_PIXEL = 28


@scene_op(TwoSided(0, "thin strokes", "thick strokes"), -0.9, 2, kinds=("size",), fits_annotations=False)
def thickness(scene: Scene, steps: Array, context: Context) -> Scene:
    """Thickens what stands out from the background by up to two steps. A negative number thins it."""
    polarity = jnp.where(scene.image.mean() >= background_colour(scene.image).mean(), 1.0, -1.0)
    return Scene(
        polarity * _grow(polarity * scene.image, steps),
        None if scene.mask is None else _grow(scene.mask, steps),
    )


@image_op("outlines", 0.3, 1, kinds=("colour", "brightness"))
def outline(image: Image, share: Array, context: Context) -> Image:
    """Blends in this share of a map of the edges."""
    return mix(image, _dilate(image) + _dilate(-image), share)


@image_op("hard edges", 0.25, 0.7, kinds=("colour", "brightness"))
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
