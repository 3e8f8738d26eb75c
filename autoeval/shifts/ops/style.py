"""Ops that change how a scene is depicted: as a drawing, a cartoon, a painting, or by another camera."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from autoeval.shifts.ops.arrays import Image, coordinates, grey, mix
from autoeval.shifts.ops.geometry import resample
from autoeval.shifts.ops.op import Context, Scene, image_op, scene_op
from autoeval.shifts.ops.tone import blurred

_BRUSH_CELLS = 20


@image_op("line drawings", 0.5, 1, kinds=("colour", "brightness"))
def sketch(image: Image, share: Array, context: Context) -> Image:
    """Blends in this share of dark lines along the edges, on white."""
    return mix(image, 1 - _ink(image, context), share)


@image_op("flat colours", 2, 6, kinds=("colour", "brightness"))
def cartoon(image: Image, levels: Array, context: Context) -> Image:
    """Flattens each channel to this many levels. Most sets also outline the edges."""
    smooth = blurred(image, 0.005 + 0.015 * context.set_draws[2])
    vivid = mix(grey(smooth), smooth, 1 + context.set_draws[3])
    flat = jnp.round(vivid * (levels - 1)) / (levels - 1)
    return flat * (1 - (context.set_draws[4] < 0.7) * _ink(image, context))


@scene_op("brush strokes", 0.005, 0.05, kinds=("colour", "brightness"), moves_pixels=True)
def paint(scene: Scene, distance: Array, context: Context) -> Scene:
    """Moves small patches by up to this distance, like dabs of a brush, and varies their colours."""
    height, width, channels = scene.image.shape
    draws = jax.random.uniform(context.key, (_BRUSH_CELLS, _BRUSH_CELLS, 2 + channels), jnp.float32, -1, 1)
    dabs = jax.image.resize(draws, (height, width, 2 + channels), "linear")
    y, x = coordinates(scene.image)
    moved = resample(scene, y + distance * dabs[..., 0], x + distance * dabs[..., 1])
    return moved._replace(image=moved.image + 0.3 * context.set_draws[0] * dabs[..., 2:])


@image_op("another texture", 0.3, 1, kinds=("colour", "brightness"))
def spectrum(image: Image, share: Array, context: Context) -> Image:
    """Blends in this share of another image's Fourier amplitudes. The phases, and so the shapes, stay."""
    own, other = (
        jnp.fft.rfft2(picture, axes=(0, 1))
        for picture in (image, context.seed_image(context.set_draws[0]).image)
    )
    amplitudes = mix(jnp.abs(own), jnp.abs(other), share)
    return jnp.fft.irfft2(amplitudes * own / (jnp.abs(own) + 1e-6), image.shape[:2], axes=(0, 1))


def _ink(image: Image, context: Context) -> Float[Array, "h w 1"]:
    """Is 1 on the dark side of the strongest edges, found by a difference of Gaussians, and 0 elsewhere."""
    width, light = 0.005 + 0.012 * context.set_draws[0], grey(image)
    edges = blurred(light, 1.6 * width) - blurred(light, width)
    return jnp.clip(1.5 * (edges / (edges.std() + 1e-4) - 0.2 - 0.7 * context.set_draws[1]), 0, 1)
