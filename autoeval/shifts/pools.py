"""Divides the seed images among the companion, the training sets and the validation sets."""

import numpy as np
from jaxtyping import Int

from autoeval.data.balance import class_by_class
from autoeval.data.images import Indices
from autoeval.data.roles import assign_roles
from autoeval.shifts.recipe import Recipe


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
