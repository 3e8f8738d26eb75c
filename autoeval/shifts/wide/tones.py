"""Ops on brightness and colour."""

import jax.numpy as jnp
from jaxtyping import Array

from autoeval.shifts.ops import Image
from autoeval.shifts.scene import Context, image_op, mix


def invert(image: Image, chance: Array, context: Context) -> Image:
    return jnp.where(context.image_draws[0] < chance, 1 - image, image)


def fade(image: Image, share: Array, context: Context) -> Image:
    """Removes this share of the contrast, as haze or dusk does. Each set fades to its own grey."""
    return mix(image, context.set_draws[0], share)


def gamma(image: Image, doublings: Array, context: Context) -> Image:
    return jnp.maximum(image, 1e-6) ** (2**doublings)


def recolour(image: Image, share: Array, context: Context) -> Image:
    """Blends the image with a copy whose channels are rotated and tinted. Each set has its own tint."""
    rotated = jnp.where(context.set_draws[0] < 0.5, jnp.roll(image, 1, axis=2), jnp.roll(image, -1, axis=2))
    return mix(image, rotated * (0.3 + context.set_draws[1 : 1 + image.shape[2]]), share)


OPS = tuple(map(image_op, (invert, fade, gamma, recolour)))
