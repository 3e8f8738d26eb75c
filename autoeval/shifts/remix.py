"""Makes further sets from the images of the first ones, for recipes that limit their number of `shifts`.

Running the models on an image is slow, and reusing its outputs is almost free. So a later set, a remix, takes
the images of one or two earlier sets, in another class mix and perhaps with fewer distinct images.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from autoeval.shifts.engine import choose_for_images
from autoeval.shifts.plan import FAR, VALIDATION_EVERY, Source, class_weights, plan_set, uniform
from autoeval.shifts.recipe import Recipe

# The one unshifted set whose images are drawn. The other unshifted sets are remixed from it.
UNSHIFTED = -1

# A small remix has between these shares of a set's images.
_SMALL_SHARES = (0.2, 0.7)


class Remix(NamedTuple):
    """A set as a choice among the images of two drawn sets.

    Attributes:
        parents: The numbers of the two sets. They are equal unless the remix is a mixture.
        places: Each image's place in the two sets, counted through the first and then the second.
    """

    parents: Int[Array, "2"]
    places: Int[Array, " n"]
    is_small: Bool[Array, ""]


def drawn_numbers(recipe: Recipe) -> list[int]:
    """The sets whose images are drawn, in order."""
    return [UNSHIFTED, *range(recipe.shifts or 0)]


def plan_remix(recipe: Recipe, source: Source, set_size: int, number: Int[Array, ""]) -> Remix:
    """Chooses a set's images. A set that is drawn itself gets just its own, in order."""
    assert recipe.shifts
    keys = jax.random.split(jax.random.fold_in(jax.random.fold_in(source.key, number), FAR), 4)
    is_remix = (number < UNSHIFTED) | (number >= recipe.shifts)
    chances, (partner, share, size, offset) = jnp.split(uniform(keys[0], 7), [3])
    is_small, is_imbalanced, is_mixed = is_remix & (
        chances < jnp.array([recipe.small, recipe.imbalanced, recipe.mixed])
    )
    # Parents are a multiple of `VALIDATION_EVERY` away, so no image crosses from training to validation.
    step = VALIDATION_EVERY * (partner * (recipe.shifts // VALIDATION_EVERY)).astype(jnp.int32)
    parents = jnp.where(number < 0, UNSHIFTED, (number + jnp.array([0, 1]) * is_mixed * step) % recipe.shifts)

    second_share = jnp.where(parents[0] != parents[1], 0.2 + 0.6 * share, 0)
    weights = jnp.repeat(jnp.stack([1 - second_share, second_share]), set_size)
    classes = _classes_in(recipe, source, parents, set_size).ravel()
    weights *= jnp.where(is_imbalanced, class_weights(source, classes, keys[1]), 1)
    # Each parent's images are in random order already, so its first ones are a random part.
    kept = jnp.where(is_small, jnp.interp(size, jnp.arange(2), jnp.array(_SMALL_SHARES)), 1) * set_size
    weights *= jnp.arange(2 * set_size) % set_size < kept
    places = jax.random.permutation(keys[2], _resampled(weights, set_size, offset))
    return Remix(parents, jnp.where(is_remix, places, jnp.arange(set_size)), is_small)


def _classes_in(
    recipe: Recipe, source: Source, numbers: Int[Array, " sets"], set_size: int
) -> Int[Array, "sets n"]:
    def classes_of(number: Int[Array, ""]) -> Int[Array, " n"]:
        plan, positions = plan_set(recipe, source, number), jnp.arange(set_size, dtype=jnp.int32)
        return source.classes[choose_for_images(source, plan, positions).images]

    return jax.vmap(classes_of)(numbers.astype(jnp.int32))


def _resampled(weights: Float[Array, " m"], count: int, offset: Float[Array, ""]) -> Int[Array, " count"]:
    """Systematic resampling, which repeats fewer images than independent draws would."""
    cumulative = jnp.cumsum(weights)
    points = (jnp.arange(count) + 0.01 + 0.98 * offset) / count * cumulative[-1]
    return jnp.searchsorted(cumulative, points).clip(0, len(weights) - 1)
