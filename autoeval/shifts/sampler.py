"""Puts a seed set on the device, ready for the engine, and draws whole sets to look at."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from autoeval.data.images import Images
from autoeval.data.masks import Masks, derive_masks
from autoeval.data.photographs import Backgrounds, load_photographs
from autoeval.errors import InputError, Notice
from autoeval.shifts.engine import Batch, Plan, Source, draw_batch, plan_set
from autoeval.shifts.recipe import Recipe

_SMALLEST_SIDE = 3


@dataclass(frozen=True)
class SampleSet:
    """A drawn set. `ops` names its ops in the order applied."""

    images: Float[np.ndarray, "n h w c"]
    labels: np.ndarray
    masks: Bool[np.ndarray, "n h w"] | None
    ops: tuple[str, ...]


@dataclass(frozen=True)
class Sampler:
    recipe: Recipe
    source: Source
    notices: tuple[Notice, ...]

    def draw(self, number: int, count: int) -> SampleSet:
        """The first `count` images of a set."""
        plan, batch = jax.device_get(_draw(self.recipe, count, self.source, number))
        ops = tuple(self.recipe.steps[index].operation.name for index in plan.steps if index >= 0)
        masks = None if batch.masks is None else batch.masks[..., 0] > 0.5
        return SampleSet(batch.images, batch.labels, masks, ops)


def make_sampler(
    recipe: Recipe,
    images: Images,
    labels: Int[np.ndarray, " n"],
    masks: Masks | None,
    backgrounds: Backgrounds,
    seed: int,
) -> Sampler:
    count, height, width, channels = images.shape
    if min(height, width) < _SMALLEST_SIDE:
        raise InputError(f"Images must be at least {_SMALLEST_SIDE} pixels a side; got {height} x {width}.")
    photographs, notices = None, []
    if recipe.background is not None:
        size = recipe.background.photograph_size(height, width)
        photographs = load_photographs(backgrounds, *size, channels)
        masks = derive_masks(images) if masks is None else masks
        if masks is None:
            photographs = None
            notices.append(_NO_MASKS)
        elif backgrounds is None:
            notices.append(_BUNDLED_BACKGROUNDS)
    order_key, key = jax.random.split(jax.random.key(seed, impl="threefry2x32"))
    order = jax.random.permutation(order_key, jnp.arange(count, dtype=jnp.int32))
    source = jax.device_put(Source(key, order, images, labels, masks, photographs))  # type: ignore[arg-type]
    return Sampler(recipe, source, tuple(notices))


@partial(jax.jit, static_argnums=(0, 1))
def _draw(recipe: Recipe, count: int, source: Source, number: Int[Array, ""]) -> tuple[Plan, Batch]:
    plan = plan_set(recipe, source, number)
    return plan, draw_batch(recipe, source, plan, jnp.arange(count, dtype=jnp.int32))


_NO_MASKS = Notice(
    "no_masks",
    "The labelled images have no plain ground and no masks were given, so backgrounds are not replaced.",
)
_BUNDLED_BACKGROUNDS = Notice(
    "bundled_backgrounds",
    "No backgrounds were given, so the two photographs that scikit-learn ships serve. "
    "A folder of varied photographs gives more varied sample sets.",
)
