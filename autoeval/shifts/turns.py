"""Mirrors and quarter turns. They can change a label, so a recipe has them only with a rule."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from autoeval.core.errors import InputError
from autoeval.shifts.ops import Image, Magnitude, Op

# After this many of itself, an op has changed nothing.
PERIODS = {"mirror": 2, "flip": 2, "quarter_turn": 4}
LONGEST_PERIOD = 4


def times(magnitude: Magnitude) -> Int[Array, "..."]:
    """A magnitude is rounded to how often the op acts."""
    return jnp.round(magnitude).astype(jnp.int32) % LONGEST_PERIOD


def mirror(image: Image, magnitude: Magnitude, key: PRNGKeyArray) -> Image:
    """Left and right change places."""
    return jnp.where(times(magnitude) % 2 == 1, image[:, ::-1], image)


def flip(image: Image, magnitude: Magnitude, key: PRNGKeyArray) -> Image:
    """Top and bottom change places."""
    return jnp.where(times(magnitude) % 2 == 1, image[::-1], image)


def quarter_turn(image: Image, magnitude: Magnitude, key: PRNGKeyArray) -> Image:
    """Anticlockwise."""
    if image.shape[0] != image.shape[1]:
        raise InputError(f"quarter_turn needs square images; got {image.shape[0]} x {image.shape[1]}.")
    return jax.lax.select_n(times(magnitude), *(jnp.rot90(image, k) for k in range(LONGEST_PERIOD)))


TURNS = {f.__name__: Op(f.__name__, f, moves_pixels=True, rule=None) for f in (mirror, flip, quarter_turn)}
