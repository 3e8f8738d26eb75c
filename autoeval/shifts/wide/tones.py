"""Ops on brightness and colour."""

import jax.numpy as jnp
from jaxtyping import Array

from autoeval.shifts.ops import Image
from autoeval.shifts.scene import Context, image_op, mix


def invert(image: Image, chance: Array, context: Context) -> Image:
    return jnp.where(context.own[0] < chance, 1 - image, image)


def fade(image: Image, share: Array, context: Context) -> Image:
    """Lose this share of the contrast, towards a grey of the set's, as in haze or dusk."""
    return mix(image, context.shared[0], share)


def gamma(image: Image, doublings: Array, context: Context) -> Image:
    return jnp.maximum(image, 1e-6) ** (2**doublings)


def recolour(image: Image, share: Array, context: Context) -> Image:
    """Fade into the image with its channels rotated and given a cast of the set's."""
    rotated = jnp.where(context.shared[0] < 0.5, jnp.roll(image, 1, axis=2), jnp.roll(image, -1, axis=2))
    return mix(image, rotated * (0.3 + context.shared[1 : 1 + image.shape[2]]), share)


OPS = tuple(map(image_op, (invert, fade, gamma, recolour)))
