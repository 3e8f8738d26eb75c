"""Kinds of background. Without a mask, an ellipse in the middle stands for the foreground."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from autoeval.shifts.ops import Image, grey
from autoeval.shifts.scene import Context, Scene, coordinates, image_op, mix, scene_op, smooth_field


def photograph(scene: Scene, opacity: Array, context: Context) -> Scene:
    return _behind(scene, context.photograph(), opacity)


def texture(scene: Scene, opacity: Array, context: Context) -> Scene:
    """Random blotches behind the foreground."""
    knots = jax.random.uniform(context.key, (9, 9, scene.image.shape[2]), jnp.float32)
    blotches = smooth_field(scene.image, mix(grey(knots), knots, context.shared[0]))
    return _behind(scene, 0.5 + 0.5 * blotches, opacity)


def overlay(image: Image, opacity: Array, context: Context) -> Image:
    """A photograph over everything, like a reflection."""
    return mix(image, context.photograph(), opacity)


def difference(image: Image, strength: Array, context: Context) -> Image:
    return jnp.abs(image - strength * context.photograph())


def duotone(image: Image, gap: Array, context: Context) -> Image:
    """Two flat colours for black and white, this far apart in brightness, for the set or for each image."""
    channels = image.shape[2]
    draws = mix(context.shared[:8], context.own[:8], jnp.clip(2 * context.shared[8] - 0.5, 0, 1))
    tints = (
        0.6 * context.shared[9] * (draws[1 : 1 + 2 * channels].reshape(2, channels) - 0.5) * (channels > 1)
    )
    dark = draws[0] * (1 - gap)
    return mix(dark + tints[0], dark + gap + tints[1], grey(image))


def shading(image: Image, strength: Array, context: Context) -> Image:
    """Uneven light and shadow."""
    field = strength * smooth_field(image, context.own[:9].reshape(3, 3, 1))
    return mix(image, (field > 0).astype(jnp.float32), jnp.abs(field))


def _behind(scene: Scene, ground: Image, opacity: Array) -> Scene:
    y, x = coordinates(scene.image)
    ellipse = jnp.clip((0.5 - jnp.hypot(y, x)) * 8, 0, 1)[..., None]
    foreground = ellipse if scene.mask is None else scene.mask
    return scene._replace(image=mix(scene.image, ground, opacity * (1 - foreground)))


OPS = (scene_op(photograph), scene_op(texture), *map(image_op, (overlay, difference, duotone, shading)))
