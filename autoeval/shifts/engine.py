"""Draws sample sets. An image is a pure function of the seed, its set's number and its position."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped, UInt8

from autoeval.data.images import to_float
from autoeval.errors import InputError
from autoeval.shifts.background import Background, crop_photograph, replace_background
from autoeval.shifts.ops import Op
from autoeval.shifts.recipe import Recipe

VALIDATION_EVERY = 4

# With fewer photographs than this, training and validation sets have to share them.
_ENOUGH_TO_HOLD_OUT = 2 * VALIDATION_EVERY


class Source(NamedTuple):
    """What sets are drawn from. Without photographs, backgrounds stay as they are."""

    key: PRNGKeyArray
    order: Int[Array, " n"]
    images: Shaped[Array, "n h w c"]
    labels: Int[Array, " n"]
    masks: Bool[Array, "n h w 1"] | None
    photographs: UInt8[Array, "photographs big_h big_w c"] | None


class Plan(NamedTuple):
    """The choices that a whole set shares. A step index of -1 leaves its slot empty."""

    key: PRNGKeyArray
    offset: Int[Array, ""]
    steps: Int[Array, " slots"]
    low: Float[Array, " slots"]
    high: Float[Array, " slots"]
    has_background: Bool[Array, ""]
    photographs: Int[Array, " chosen"]


class Batch(NamedTuple):
    images: Float[Array, "b h w c"]
    labels: Int[Array, " b"]
    masks: Float[Array, "b h w 1"] | None


def is_validation(number: Int[Array | np.ndarray, "*shape"]) -> Bool[Array | np.ndarray, "*shape"]:
    """Interleaved, so that a set keeps its role however many sets there are."""
    return (number >= 0) & (number % VALIDATION_EVERY == VALIDATION_EVERY - 1)


def plan_set(recipe: Recipe, source: Source, number: Int[Array, ""]) -> Plan:
    """A set with a negative number is not shifted at all."""
    keys = jax.random.split(jax.random.fold_in(source.key, number), 5)
    steps, low, high = _choose_steps(recipe, keys[2])
    has_background, photographs = jnp.array(False), jnp.zeros(0, jnp.int32)
    if recipe.background is not None and source.photographs is not None:
        has_background = _uniform(keys[3]) < recipe.background.probability
        photographs = _choose_photographs(recipe.background, len(source.photographs), number, keys[4])
    offset = jax.random.randint(keys[1], (), 0, len(source.order), jnp.int32)
    shifted = number >= 0
    return Plan(
        keys[0], offset, jnp.where(shifted, steps, -1), low, high, has_background & shifted, photographs
    )


def draw_batch(recipe: Recipe, source: Source, plan: Plan, positions: Int[Array, " b"]) -> Batch:
    # A run of the shuffled seed set: no repeats until it is used up, and no sorting for each set.
    chosen = source.order[(plan.offset + positions) % len(source.order)]
    keys = jax.vmap(jax.random.fold_in, (None, 0))(plan.key, positions)
    draws = jax.vmap(lambda key: _uniform(key, 3 + len(plan.steps)))(keys)
    masks = None if source.masks is None else source.masks[chosen].astype(jnp.float32)
    batch = Batch(to_float(source.images[chosen]), source.labels[chosen], masks)

    if recipe.background is not None and source.photographs is not None:
        photograph = plan.photographs[(draws[:, 0] * len(plan.photographs)).astype(jnp.int32)]
        crops = jax.vmap(crop_photograph, (None, 0, 0, None))(
            source.photographs, photograph, draws[:, 1:3], batch.images.shape[1:]
        )
        assert masks is not None
        replaced = replace_background(batch.images, masks, crops, recipe.background.style)
        batch = batch._replace(images=jnp.where(plan.has_background, replaced, batch.images))

    if not recipe.steps:
        return batch
    magnitudes = plan.low + draws[:, 3:] * (plan.high - plan.low)

    def apply_slot(slot: Array, batch: Batch) -> Batch:
        # The switch is outside `vmap`, so only the chosen op runs.
        branches = [
            lambda batch, op=step.operation: _apply(op, batch, magnitudes[:, slot], keys, slot)
            for step in recipe.steps
        ]
        return jax.lax.switch(plan.steps[slot] + 1, [lambda batch: batch, *branches], batch)

    return jax.lax.fori_loop(0, len(plan.steps), apply_slot, batch)


def _apply(op: Op, batch: Batch, magnitudes: Float[Array, " b"], keys: PRNGKeyArray, slot: Array) -> Batch:
    # The offset keeps these keys apart from the counters that drew the image's magnitudes.
    keys = jax.vmap(jax.random.fold_in, (0, None))(keys, slot + 2**20)

    def transform(images: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
        result = jax.vmap(op.apply)(images, magnitudes, keys)
        if result.shape != images.shape:
            raise InputError(f"The op {op.name} turned the shape {images.shape[1:]} into {result.shape[1:]}.")
        return jnp.clip(result.astype(jnp.float32), 0, 1)

    masks = transform(batch.masks) if op.moves_pixels and batch.masks is not None else batch.masks
    return Batch(transform(batch.images), batch.labels, masks)


def _choose_steps(
    recipe: Recipe, key: PRNGKeyArray
) -> tuple[Int[Array, " slots"], Float[Array, " slots"], Float[Array, " slots"]]:
    settings = [(step.low, step.high, step.probability, step.spread) for step in recipe.steps]
    low, high, probability, spread = jnp.array(settings, jnp.float32).reshape(-1, 4).T
    chance, rank, place = _uniform(key, 3, len(recipe.steps))
    allowed = chance < probability
    steps = jnp.argsort(jnp.where(allowed, rank, 2))[: recipe.choose]
    if not recipe.shuffle:
        steps = jnp.sort(steps)
    window = spread * (high - low)
    start = low + place * (high - low - window)
    return jnp.where(allowed[steps], steps, -1), start[steps], (start + window)[steps]


def _choose_photographs(
    background: Background, available: int, number: Int[Array, ""], key: PRNGKeyArray
) -> Int[Array, " chosen"]:
    """Validation sets get photographs of their own, so that remembering a photograph earns nothing."""
    priority = _uniform(key, available)
    if available >= max(_ENOUGH_TO_HOLD_OUT, VALIDATION_EVERY * background.photographs):
        priority += is_validation(jnp.arange(available)) == is_validation(number)
    return jax.lax.top_k(priority, min(background.photographs, available))[1]


def _uniform(key: PRNGKeyArray, *shape: int) -> Float[Array, "*shape"]:
    return jax.random.uniform(key, shape, jnp.float32)
