"""Corruptions of the targets, which no sample set has."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float, PRNGKeyArray

from autoeval import Op, Recipe, Step
from autoeval.core.defaults import SEGMENTER_RECIPE
from autoeval.data.images import to_float
from autoeval.shifts.ops.base import Image, direction
from experiments.held_out import cutout, equalise, shear
from experiments.segmentation.data import Domain

AS_IT_IS = "as it is"

_TAPS = 7


def posterise(image: Image, levels: Float[Array, ""], key: PRNGKeyArray) -> Image:
    return jnp.round(image * levels) / levels


def shake(image: Image, length: Float[Array, ""], key: PRNGKeyArray) -> Image:
    """The camera moves along a line, by this share of the image's height."""
    y, x, channel = jnp.indices(image.shape, jnp.float32)
    offsets = jnp.linspace(-0.5, 0.5, _TAPS)[:, None] * length * len(image) * direction(key)
    moved = jax.vmap(lambda by: map_coordinates(image, [y + by[0], x + by[1], channel], 1, "nearest"))
    return moved(offsets).mean(axis=0)


CORRUPTIONS = (
    Step(Op("cutout", cutout), 0.1, 0.4),
    Step(Op("shear", shear, moves_pixels=True), -0.3, 0.3),
    Step(Op("equalise", equalise), 0, 0),
    Step(Op("posterise", posterise), 8, 24),
    Step(Op("shake", shake), 0.01, 0.03),
)

# The default recipe, without the op that resembles cutout.
RECIPE = replace(
    Recipe.named(SEGMENTER_RECIPE), name=f"{SEGMENTER_RECIPE} held out", rules={"occlusion": "forbid"}
)


def with_corrupted(target: Domain) -> dict[str, Domain]:
    """The target's versions, which are the same for every seed."""
    return {AS_IT_IS: target} | {step.operation.name: _corrupted(target, step) for step in CORRUPTIONS}


def _corrupted(target: Domain, step: Step) -> Domain:
    keys = jax.random.split(jax.random.key(0), len(target.images))
    magnitudes = np.random.default_rng(0).uniform(step.low, step.high, len(keys)).astype(np.float32)
    change, masks = jax.jit(jax.vmap(step.operation.apply)), target.labels
    if isinstance(step.op, Op) and step.op.moves_pixels:
        masks = np.asarray(
            change(masks[..., None].astype(np.float32), magnitudes, keys)[..., 0] > 0.5, np.uint8
        )
    return Domain(
        np.clip(np.asarray(change(to_float(target.images), magnitudes, keys)), 0, 1), masks, target.subjects
    )
