"""Mirrors and quarter turns. They can change a label, so a recipe has them only with a rule."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from autoeval.core.errors import InputError
from autoeval.shifts.ops import Image, Magnitude, Op

# Applying an op this many times gives back the original image.
PERIODS = {"mirror": 2, "flip": 2, "quarter_turn": 4}
LONGEST_PERIOD = 4


def times(magnitude: Magnitude) -> Int[Array, "..."]:
    """Rounds a magnitude to the number of times that the op is applied."""
    return jnp.round(magnitude).astype(jnp.int32) % LONGEST_PERIOD


def mirror(image: Image, magnitude: Magnitude, key: PRNGKeyArray) -> Image:
    """Swaps left and right."""
    return jnp.where(times(magnitude) % 2 == 1, image[:, ::-1], image)


def flip(image: Image, magnitude: Magnitude, key: PRNGKeyArray) -> Image:
    """Swaps top and bottom."""
    return jnp.where(times(magnitude) % 2 == 1, image[::-1], image)


def quarter_turn(image: Image, magnitude: Magnitude, key: PRNGKeyArray) -> Image:
    """Rotates anticlockwise by quarter turns."""
    if image.shape[0] != image.shape[1]:
        raise InputError(f"quarter_turn needs square images; got {image.shape[0]} x {image.shape[1]}.")
    return jax.lax.select_n(times(magnitude), *(jnp.rot90(image, k) for k in range(LONGEST_PERIOD)))


TURNS = {f.__name__: Op(f.__name__, f, moves_pixels=True, rule=None) for f in (mirror, flip, quarter_turn)}
