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
    """An image with its foreground `mask` and a segmenter's `annotation`. Both are soft, and may be None."""

    image: Image
    mask: Float[Array, "h w 1"] | None
    annotation: Float[Array, "h w labels"] | None = None


class Context(NamedTuple):
    """The random numbers and other images that an op may use.

    The random numbers are drawn outside the ops, since every call of the generator adds to the compilation
    time.

    Attributes:
        image_draws: Uniform numbers in [0, 1) that differ from image to image.
        set_draws: Uniform numbers in [0, 1) that all images of the set share.
        key: A random key for this image.
        class_key: A random key that the set's images of one class share.
        photograph: Returns a crop of one of the set's photographs.
        seed_image: Returns another seed image, chosen by a number in [0, 1).
    """

    image_draws: Float[Array, " draws"]
    set_draws: Float[Array, " draws"]
    key: PRNGKeyArray
    class_key: PRNGKeyArray
    photograph: Callable[[], Image]
    seed_image: Callable[[Float[Array, ""]], Scene]


@dataclass(frozen=True)
class SceneOp:
    name: str
    apply: Callable[[Scene, Float[Array, ""], Context], Scene]


def scene_op(function: Callable[[Scene, Array, Context], Scene]) -> SceneOp:
    """Makes an op from a function on scenes. The op takes the function's name."""
    return SceneOp(function.__name__, function)


def image_op(function: Callable[[Image, Array, Context], Image]) -> SceneOp:
    """Makes an op from a function on images, which leaves masks as they are. It takes the function's name."""
    return SceneOp(function.__name__, lambda scene, *rest: scene._replace(image=function(scene.image, *rest)))


def coordinates(image: Image) -> tuple[Float[Array, "h 1"], Float[Array, "1 w"]]:
    """Returns the y and x of the pixel centres, from -0.5 to 0.5 across the image."""
    y, x = ((jnp.arange(side, dtype=jnp.float32) + 0.5) / side - 0.5 for side in image.shape[:2])
    return y[:, None], x[None, :]


def background_colour(image: Image) -> Float[Array, " c"]:
    return jnp.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]).mean(axis=0)


def smooth_field(image: Image, knots: Float[Array, "n n c"]) -> Float[Array, "h w c"]:
    """Interpolates a coarse grid of uniform draws to a smooth field of about -1 to 1 at the image's size."""
    return jax.image.resize(2 * knots - 1, (*image.shape[:2], knots.shape[2]), "cubic")


def mix(start: Array, end: Array, share: Array) -> Array:
    return start + share * (end - start)
