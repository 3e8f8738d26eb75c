"""Ops that add distracting things to an image."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array

from autoeval.shifts.ops import Image
from autoeval.shifts.scene import Context, Scene, background_colour, coordinates, image_op, mix, scene_op
from autoeval.shifts.wide.geometry import resample


def neighbours(scene: Scene, distance: Array, context: Context) -> Scene:
    """Adds other seed images behind the foreground, centred `distance` to the left and right."""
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


def lines(scene: Scene, opacity: Array, context: Context) -> Scene:
    """Draws up to three lines in the foreground's colour: along the edges like a frame, or anywhere."""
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


def occlusion(image: Image, side: Array, context: Context) -> Image:
    """Hides a box with a mean side of `side`, in the background's colour or in one chosen for the set."""
    y, x = coordinates(image)
    centre, ratio = 0.7 * (context.image_draws[:2] - 0.5), 2 ** (2 * context.image_draws[2] - 1)
    covered = (jnp.abs(y - centre[0]) < side * ratio / 2) & (jnp.abs(x - centre[1]) < side / ratio / 2)
    colour = jnp.where(
        context.set_draws[0] < 0.5, background_colour(image), context.set_draws[1 : 1 + image.shape[2]]
    )
    return jnp.where(covered[..., None], colour, image)


OPS = (scene_op(neighbours), scene_op(lines), image_op(occlusion))
