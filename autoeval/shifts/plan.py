"""The choices that a whole sample set shares: a pure function of the seed and the set's number."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped, UInt8

from autoeval.shifts.host_arrays import HostArray
from autoeval.shifts.recipe import Recipe

VALIDATION_EVERY = 4

# With fewer photographs than this, training and validation sets have to share them.
_ENOUGH_TO_HOLD_OUT = 2 * VALIDATION_EVERY

# A small set has between these numbers of distinct images.
_SMALL_SIZES = (16, 200)
UNLIMITED = 2**31 - 1

# An offset for `fold_in`. A key folded from a small number could repeat values drawn from its parent key.
FAR = 2**20


class Source(NamedTuple):
    """The seed set and the photographs on the device, which sample sets are drawn from.

    Attributes:
        order: The indices of the seed images, shuffled and then grouped by pool.
        pools: The start and length in `order` of the training sets' pool, and of the validation sets' pool.
        labels: A label for each image or, for a segmenter, for each pixel.
        classes: Each image's label, renumbered so that the sets do not depend on the class names.
        label_maps: The new label for each step and old label, if a rule maps labels.
        pixel_values: The labels that a segmenter's pixels may have. Pixels that an op uncovers get the first.
    """

    key: PRNGKeyArray
    order: Int[Array, " places"]
    pools: Int[Array, "2 2"]
    images: Shaped[Array, "n h w c"] | HostArray
    labels: Int[Array, " n *pixels"]
    classes: Int[Array, " n"]
    masks: Bool[Array, "n h w 1"] | HostArray | None
    photographs: UInt8[Array, "photographs big_h big_w c"] | None
    label_maps: Int[Array, "steps times k"] | None = None
    pixel_values: Int[Array, " values"] | None = None


class Plan(NamedTuple):
    """The random choices that all images of one set share.

    A plan has a row of slots, which are applied in order. Each holds one of the recipe's steps.

    Attributes:
        pool: The start and length of the set's pool in `Source.order`.
        offset: Where in the pool the set's images start.
        steps: The index of each slot's step. Empty slots come last, and have -1.
        low: Each slot's lowest magnitude.
        high: Each slot's highest magnitude.
        distinct: The number of images after which the set repeats itself.
        cumulative: The cumulative probabilities of the images in `Source.order`, for an imbalanced set.
        second_share: The share of the images that are in the second part of a mixed set.
        applies: Whether each slot acts on each of the set's two parts.
    """

    key: PRNGKeyArray
    pool: Int[Array, "2"]
    offset: Int[Array, ""]
    steps: Int[Array, " slots"]
    low: Float[Array, " slots"]
    high: Float[Array, " slots"]
    has_background: Bool[Array, ""]
    photographs: Int[Array, " chosen"]
    distinct: Int[Array, ""]
    is_imbalanced: Bool[Array, ""]
    cumulative: Float[Array, " places"] | None
    second_share: Float[Array, ""]
    applies: Bool[Array, "slots 2"]


def is_validation(number: Int[Array | np.ndarray, "*shape"]) -> Bool[Array | np.ndarray, "*shape"]:
    """Whether a set is for validation. These are interleaved, so adding sets changes no set's role."""
    return (number >= 0) & (number % VALIDATION_EVERY == VALIDATION_EVERY - 1)


def plan_set(recipe: Recipe, source: Source, number: Int[Array, ""]) -> Plan:
    """Makes the random choices for one set. A set with a negative number is not shifted at all."""
    keys = jax.random.split(jax.random.fold_in(source.key, number), 7)
    shifted = number >= 0
    steps, low, high = _choose_steps(recipe, keys[2])
    has_background, photographs = jnp.array(False), jnp.zeros(0, jnp.int32)
    if source.photographs is not None:
        photographs = _choose_photographs(recipe, len(source.photographs), number, keys[4])
        if recipe.background is not None and source.masks is not None:
            has_background = shifted & (uniform(keys[3]) < recipe.background.probability)
    pool = source.pools[jnp.asarray(is_validation(number), jnp.int32)]

    chances, (size, second_share), parts = jnp.split(uniform(keys[5], 5 + len(steps)), [3, 5])
    # With `shifts`, it is the remixes that vary in these ways.
    is_small, is_imbalanced, is_mixed = (shifted & (recipe.shifts is None)) & (
        chances < jnp.array([recipe.small, recipe.imbalanced, recipe.mixed])
    )
    smallest, largest = _SMALL_SIZES
    return Plan(
        key=keys[0],
        pool=pool,
        offset=jax.random.randint(keys[1], (), 0, pool[1], jnp.int32),
        steps=jnp.where(shifted, steps, -1),
        low=low,
        high=high,
        has_background=has_background,
        photographs=photographs,
        distinct=jnp.where(is_small, (smallest * (largest / smallest) ** size).astype(jnp.int32), UNLIMITED),
        is_imbalanced=is_imbalanced,
        cumulative=_uneven_chances(source, pool, keys[6]) if recipe.imbalanced else None,
        second_share=jnp.where(is_mixed, 0.2 + 0.6 * second_share, 0),
        applies=jnp.stack([parts < 0.7, parts > 0.4], axis=1) | ~is_mixed,
    )


def uniform(key: PRNGKeyArray, *shape: int) -> Float[Array, "*shape"]:
    return jax.random.uniform(key, shape, jnp.float32)


def _choose_steps(
    recipe: Recipe, key: PRNGKeyArray
) -> tuple[Int[Array, " slots"], Float[Array, " slots"], Float[Array, " slots"]]:
    settings = [(step.low, step.high, step.probability, step.spread) for step in recipe.steps]
    low, high, probability, spread = jnp.array(settings, jnp.float32).reshape(-1, 4).T
    chance, rank, place = uniform(key, 3, len(recipe.steps))
    allowed = chance < probability
    steps = jnp.argsort(jnp.where(allowed, rank, 2))[: recipe.choose]
    taken = allowed[steps]
    if recipe.fewest is not None:
        extra = uniform(jax.random.fold_in(key, FAR)) * (len(steps) - recipe.fewest + 1)
        taken &= jnp.arange(len(steps)) < recipe.fewest + extra.astype(jnp.int32)
    if not recipe.shuffle:
        steps, taken = jax.lax.sort((~taken, steps, taken), num_keys=2)[1:]
    window = spread * (high - low)
    start = low + place * (high - low - window)
    return jnp.where(taken, steps, -1), start[steps], (start + window)[steps]


def _choose_photographs(
    recipe: Recipe, available: int, number: Int[Array, ""], key: PRNGKeyArray
) -> Int[Array, " chosen"]:
    """Chooses a set's photographs. Validation sets get separate ones, so memorising them does not help."""
    wanted = recipe._photographs_for_a_set
    priority = uniform(key, available)
    if available >= max(_ENOUGH_TO_HOLD_OUT, VALIDATION_EVERY * wanted):
        priority += is_validation(jnp.arange(available)) == is_validation(number)
    return jax.lax.top_k(priority, min(wanted, available))[1]


def class_weights(source: Source, classes: Int[Array, " n"], key: PRNGKeyArray) -> Float[Array, " n"]:
    """Gives the classes log-normal weights, from mildly to extremely uneven. Returns each image's."""
    draws = jax.random.normal(key, (len(source.order) + 1,), jnp.float32)
    return jnp.exp((0.4 + 1.1 * jnp.abs(draws[-1])) * draws[classes])


def _uneven_chances(source: Source, pool: Int[Array, "2"], key: PRNGKeyArray) -> Float[Array, " places"]:
    """Returns `Plan.cumulative`."""
    count, weights = len(source.order), class_weights(source, source.classes[source.order], key)
    place = jnp.arange(count) - pool[0]
    cumulative = jnp.cumsum(jnp.where((place >= 0) & (place < pool[1]), weights, 0))
    return cumulative / cumulative[-1]
