"""Plans a sample set: its pool of seed images and its ops, as a pure function of the seed and its number."""

import weakref
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped, UInt8

from autoeval.core.devices import accelerator_memory
from autoeval.core.errors import InputError
from autoeval.data import images as large_arrays
from autoeval.data.images import Indices
from autoeval.data.sampling import class_by_class
from autoeval.data.subjects import assign_roles
from autoeval.shifts.recipe import Recipe

# The models need the rest.
_SHARE_OF_THE_DEVICE = 1 / 4


@jax.tree_util.register_static
class HostArray:
    """Stands in for an array on the device. Indexing it fetches those rows from the host.

    The caller must keep the array alive. JAX's caches outlive a fit, and would otherwise hold on to it.
    """

    def __init__(self, array: np.ndarray) -> None:
        self.shape, self.dtype, self._array = array.shape, array.dtype, weakref.ref(array)

    def __getitem__(self, index: Int[Array, "*b"]) -> Array:
        rows = jax.ShapeDtypeStruct((*index.shape, *self.shape[1:]), self.dtype)
        return jax.pure_callback(self._fetch, rows, index, vmap_method="expand_dims")

    def _fetch(self, index: Any) -> np.ndarray:
        array = self._array()
        assert array is not None
        return array[np.asarray(index)]


def placed(images: np.ndarray, masks: np.ndarray | None) -> tuple[Any, Any]:
    """Wraps a seed set that must stay on the host, so that `jax.device_put` leaves it there."""
    memory = accelerator_memory()
    most = large_arrays.MOST_BYTES_IN_MEMORY if memory is None else memory * _SHARE_OF_THE_DEVICE
    if images.nbytes <= most:
        return images, masks
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError as error:
        raise InputError(
            "The labelled images must stay on the host, which JAX was started without. Add it, as in "
            "JAX_PLATFORMS=cuda,cpu, or import autoeval before JAX does any work."
        ) from error
    return jax.tree.map(HostArray, (images, masks))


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

    p_correct, (size, second_share), parts = jnp.split(uniform(keys[5], 5 + len(steps)), [3, 5])
    # With `shifts`, it is the remixes that vary in these ways.
    is_small, is_imbalanced, is_mixed = (shifted & (recipe.shifts is None)) & (
        p_correct < jnp.array([recipe.small, recipe.imbalanced, recipe.mixed])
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


def renumbered(labels: Int[np.ndarray, " n ..."]) -> Indices:
    """Replaces the labels with numbers from 0, in the order of their first appearance."""
    _, first, position = np.unique(labels, return_index=True, return_inverse=True, axis=0)
    return first.argsort().argsort().astype(np.int32)[position.ravel()]


def split_pools(
    recipe: Recipe, shuffled: Indices, classes: Indices, subject_ids: Indices | None = None
) -> tuple[Indices, Int[np.ndarray, "2 2"], Int[np.ndarray, " reserved"]]:
    """Returns `Source.order`, `Source.pools` and the companion's images.

    Each of the three parts has the class mix of the whole seed set. With `subject_ids`, all images of a
    subject go to one part.
    """
    if subject_ids is None:
        parts = _by_image(recipe, classes[shuffled])
    else:
        parts = _by_subject(recipe, subject_ids[shuffled], classes[shuffled])
    *for_sets, for_companion = (shuffled[parts == part].astype(np.int32) for part in range(3))
    if recipe.balanced:
        for_sets = [class_by_class(pool, classes) if len(pool) else pool for pool in for_sets]
    training, held_out = map(len, for_sets)
    pools = [[0, training], [training, held_out] if held_out else [0, training]]
    return np.concatenate([*for_sets, for_companion]), np.array(pools, np.int32), for_companion


def parts_needed(recipe: Recipe) -> int:
    return 1 + bool(recipe.companion_images) + bool(recipe.validation_images)


def _by_image(recipe: Recipe, classes: Indices) -> Indices:
    count = len(classes)
    reserved = int(recipe.companion_images * count)
    held_out = int(recipe.validation_images * (count - reserved))
    parts = np.empty(count, np.int32)
    parts[_evenly_mixed(classes)] = np.repeat([0, 1, 2], [count - reserved - held_out, held_out, reserved])
    return parts


def _by_subject(recipe: Recipe, subject_ids: Indices, classes: Indices) -> Indices:
    """Assigns whole subjects to the parts.

    The companion's subjects are chosen first, so that they do not depend on the recipe's validation share.
    """
    parts = 2 * assign_roles(subject_ids, classes, [1 - recipe.companion_images, recipe.companion_images])
    if recipe.validation_images and len(np.unique(subject_ids[parts == 0])) == 1:
        parts[subject_ids == subject_ids[parts == 2][0]] = 0
    rest = parts == 0
    parts[rest] = assign_roles(
        subject_ids[rest], classes[rest], [1 - recipe.validation_images, recipe.validation_images]
    )
    return parts


def _evenly_mixed(classes: Indices) -> Indices:
    """Returns an order in which every run of images has about the same class mix."""
    by_class, counts = classes.argsort(kind="stable"), np.bincount(classes)
    rank = np.arange(len(classes)) - np.repeat(counts.cumsum() - counts, counts)
    return by_class[((rank + 0.5) / counts[classes[by_class]]).argsort(kind="stable")]
