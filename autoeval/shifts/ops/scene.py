"""Ops that replace the background or add clutter. Without a mask, a central ellipse is the foreground."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array

from autoeval.shifts.ops.arrays import Image, background_colour, coordinates, grey, mix, smooth_field
from autoeval.shifts.ops.geometry import resample
from autoeval.shifts.ops.op import Context, Scene, image_op, scene_op

BUSY_BACKGROUND = "a busy background"


@scene_op(BUSY_BACKGROUND, 0.3, 1, kinds=("background",), uses_surroundings=True)
def photograph(scene: Scene, opacity: Array, context: Context) -> Scene:
    """Puts a photograph behind the foreground, at this opacity."""
    return _behind(scene, context.photograph(), opacity)


@scene_op(BUSY_BACKGROUND, 0.2, 1, kinds=("background",), uses_surroundings=True)
def texture(scene: Scene, opacity: Array, context: Context) -> Scene:
    """Puts random blotches behind the foreground, at this opacity."""
    knots = jax.random.uniform(context.key, (9, 9, scene.image.shape[2]), jnp.float32)
    blotches = smooth_field(scene.image, mix(grey(knots), knots, context.set_draws[0]))
    return _behind(scene, 0.5 + 0.5 * blotches, opacity)


@image_op(
    "a photograph mixed in", 0.1, 0.8, kinds=("colour", "brightness", "background"), uses_surroundings=True
)
def overlay(image: Image, opacity: Array, context: Context) -> Image:
    """Blends this share of a photograph over the whole image, like a reflection."""
    return mix(image, context.photograph(), opacity)


@image_op(
    "a photograph mixed in", 0.3, 1, kinds=("colour", "brightness", "background"), uses_surroundings=True
)
def difference(image: Image, strength: Array, context: Context) -> Image:
    """Takes the absolute difference to a photograph of this strength, as MNIST-M does."""
    return jnp.abs(image - strength * context.photograph())


@image_op("other colours", 0.1, 0.9, kinds=("colour", "brightness"))
def duotone(image: Image, gap: Array, context: Context) -> Image:
    """Maps black and white to two colours, this far apart in brightness. They may vary within a set."""
    channels = image.shape[2]
    draws = mix(
        context.set_draws[:8], context.image_draws[:8], jnp.clip(2 * context.set_draws[8] - 0.5, 0, 1)
    )
    tints = (
        0.6 * context.set_draws[9] * (draws[1 : 1 + 2 * channels].reshape(2, channels) - 0.5) * (channels > 1)
    )
    dark = draws[0] * (1 - gap)
    return mix(dark + tints[0], dark + gap + tints[1], grey(image))


@image_op("uneven light", 0.1, 0.7, kinds=("brightness",))
def shading(image: Image, strength: Array, context: Context) -> Image:
    """Adds uneven light and shadow of this strength."""
    field = strength * smooth_field(image, context.image_draws[:9].reshape(3, 3, 1))
    return mix(image, (field > 0).astype(jnp.float32), jnp.abs(field))


def _behind(scene: Scene, background: Image, opacity: Array) -> Scene:
    y, x = coordinates(scene.image)
    ellipse = jnp.clip((0.5 - jnp.hypot(y, x)) * 8, 0, 1)[..., None]
    foreground = ellipse if scene.mask is None else scene.mask
    return scene._replace(image=mix(scene.image, background, opacity * (1 - foreground)))


@scene_op("neighbours in the frame", 0.35, 0.65, moves_pixels=True, uses_surroundings=True)
def neighbours(scene: Scene, distance: Array, context: Context) -> Scene:
    """Adds other seed images behind the foreground, this share of the side to the left and right."""
    y, x = coordinates(scene.image)
    zoom = 0.9 + 0.5 * context.set_draws[0]

    def add(side: Array, scene: Scene) -> Scene:
        direction, present = 2 * side - 1, context.image_draws[2 + side] < 0.7
        other = resample(
            context.seed_image(context.image_draws[side]), y / zoom, (x - direction * distance) * 1.2 / zoom
        )
        if scene.mask is None or other.mask is None:
            covered = present & (direction * x > 0.65 * distance)
            return jax.tree.map(partial(jnp.where, covered[..., None]), other, scene)
        share = present * other.mask * (1 - scene.mask)
        return jax.tree.map(partial(mix, share=share), scene, other)._replace(mask=scene.mask + share)

    return jax.lax.fori_loop(0, 2, add, scene)


@scene_op("stray lines", 0.3, 1, uses_surroundings=True)
def lines(scene: Scene, opacity: Array, context: Context) -> Scene:
    """Draws up to three lines of this opacity in the foreground's colour, like a frame or anywhere."""
    y, x = coordinates(scene.image)
    turn, place, chance = context.image_draws[:9].reshape(3, 3, 1, 1)
    framed = context.set_draws[0] < 0.6
    angle = 2 * jnp.pi * jnp.where(framed, jnp.round(4 * turn) / 4, turn)
    offset = jnp.where(framed, 0.36 + 0.14 * place, 0.45 * place)
    half_width = 0.015 + jnp.where(framed, 0.06, 0.02) * context.set_draws[1]
    away = jnp.abs(y * jnp.sin(angle) + x * jnp.cos(angle) - offset)
    covered = jnp.clip((half_width - away) * min(scene.image.shape[:2]) + 0.5, 0, 1) * (chance < 0.6)
    share = opacity * covered.max(axis=0)[..., None]
    bright = scene.image.mean() >= background_colour(scene.image).mean()
    ink = jnp.where(bright, scene.image.max(axis=(0, 1)), scene.image.min(axis=(0, 1)))
    mask = None if scene.mask is None else jnp.maximum(scene.mask, share)
    return scene._replace(image=mix(scene.image, ink, share), mask=mask)


@image_op("occlusion", 0.15, 0.55)
def occlusion(image: Image, side: Array, context: Context) -> Image:
    """Hides a box of about this share of the side, in the background's colour or in one for the set."""
    y, x = coordinates(image)
    centre, ratio = 0.7 * (context.image_draws[:2] - 0.5), 2 ** (2 * context.image_draws[2] - 1)
    covered = (jnp.abs(y - centre[0]) < side * ratio / 2) & (jnp.abs(x - centre[1]) < side / ratio / 2)
    colour = jnp.where(
        context.set_draws[0] < 0.5, background_colour(image), context.set_draws[1 : 1 + image.shape[2]]
    )
    return jnp.where(covered[..., None], colour, image)
