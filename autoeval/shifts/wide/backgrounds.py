"""Ops that change the background. Without a mask, an ellipse in the middle stands for the foreground."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from autoeval.shifts.ops import Image, grey
from autoeval.shifts.scene import Context, Scene, coordinates, image_op, mix, scene_op, smooth_field


def photograph(scene: Scene, opacity: Array, context: Context) -> Scene:
    return _behind(scene, context.photograph(), opacity)


def texture(scene: Scene, opacity: Array, context: Context) -> Scene:
    """Puts random blotches behind the foreground."""
    knots = jax.random.uniform(context.key, (9, 9, scene.image.shape[2]), jnp.float32)
    blotches = smooth_field(scene.image, mix(grey(knots), knots, context.set_draws[0]))
    return _behind(scene, 0.5 + 0.5 * blotches, opacity)


def overlay(image: Image, opacity: Array, context: Context) -> Image:
    """Blends a photograph over the whole image, like a reflection."""
    return mix(image, context.photograph(), opacity)


def difference(image: Image, strength: Array, context: Context) -> Image:
    return jnp.abs(image - strength * context.photograph())


def duotone(image: Image, gap: Array, context: Context) -> Image:
    """Maps black and white to two colours, `gap` apart in brightness. They may vary within a set."""
    channels = image.shape[2]
    draws = mix(
        context.set_draws[:8], context.image_draws[:8], jnp.clip(2 * context.set_draws[8] - 0.5, 0, 1)
    )
    tints = (
        0.6 * context.set_draws[9] * (draws[1 : 1 + 2 * channels].reshape(2, channels) - 0.5) * (channels > 1)
    )
    dark = draws[0] * (1 - gap)
    return mix(dark + tints[0], dark + gap + tints[1], grey(image))


def shading(image: Image, strength: Array, context: Context) -> Image:
    """Adds uneven light and shadow."""
    field = strength * smooth_field(image, context.image_draws[:9].reshape(3, 3, 1))
    return mix(image, (field > 0).astype(jnp.float32), jnp.abs(field))


def _behind(scene: Scene, background: Image, opacity: Array) -> Scene:
    y, x = coordinates(scene.image)
    ellipse = jnp.clip((0.5 - jnp.hypot(y, x)) * 8, 0, 1)[..., None]
    foreground = ellipse if scene.mask is None else scene.mask
    return scene._replace(image=mix(scene.image, background, opacity * (1 - foreground)))


OPS = (scene_op(photograph), scene_op(texture), *map(image_op, (overlay, difference, duotone, shading)))
