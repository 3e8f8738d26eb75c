"""Ops that need more than one image: its mask, its set's choices, photographs or other seed images."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from autoeval.shifts.ops import Image

DRAWS = 32


class Scene(NamedTuple):
    """The foreground's `mask`, and a segmenter's `annotation`, are soft. Without one, it is None."""

    image: Image
    mask: Float[Array, "h w 1"] | None
    annotation: Float[Array, "h w labels"] | None = None


class Context(NamedTuple):
    """`own` and `shared` are uniform in [0, 1), for the image and for its whole set.

    They are drawn once for all ops, since every call of the generator adds to the time for compilation.
    """

    own: Float[Array, " draws"]
    shared: Float[Array, " draws"]
    key: PRNGKeyArray
    class_key: PRNGKeyArray
    photograph: Callable[[], Image]
    seed_image: Callable[[Float[Array, ""]], Scene]


@dataclass(frozen=True)
class SceneOp:
    name: str
    apply: Callable[[Scene, Float[Array, ""], Context], Scene]


def scene_op(function: Callable[[Scene, Array, Context], Scene]) -> SceneOp:
    return SceneOp(function.__name__, function)


def image_op(function: Callable[[Image, Array, Context], Image]) -> SceneOp:
    """An op that leaves the mask as it is."""
    return SceneOp(function.__name__, lambda scene, *rest: scene._replace(image=function(scene.image, *rest)))


def coordinates(image: Image) -> tuple[Float[Array, "h 1"], Float[Array, "1 w"]]:
    """Pixel centres, from -0.5 to 0.5 across the image."""
    y, x = ((jnp.arange(side, dtype=jnp.float32) + 0.5) / side - 0.5 for side in image.shape[:2])
    return y[:, None], x[None, :]


def background_colour(image: Image) -> Float[Array, " c"]:
    return jnp.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]).mean(axis=0)


def smooth_field(image: Image, knots: Float[Array, "n n c"]) -> Float[Array, "h w c"]:
    """Uniform draws on a coarse grid, as a smooth field of about -1 to 1 at the image's size."""
    return jax.image.resize(2 * knots - 1, (*image.shape[:2], knots.shape[2]), "cubic")


def mix(start: Array, end: Array, share: Array) -> Array:
    return start + share * (end - start)
