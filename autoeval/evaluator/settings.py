"""Checks the arguments of `fit` that describe the sample sets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Int

from autoeval.core.defaults import given_or
from autoeval.core.errors import checked_seed, whole_number
from autoeval.core.storage import PathLike
from autoeval.io.photographs import Backgrounds
from autoeval.shifts.plan import VALIDATION_EVERY, is_validation
from autoeval.shifts.recipe import Recipe, as_recipe
from autoeval.tasks.base import Task

LARGEST_SET = 1_000_000
_MOST_SETS = 100_000

# Some unshifted sets join the training sets, since a clean target would otherwise be an extrapolation. They
# are left out of the validation sets and the reported meta-set, where they would lower the errors.
_SETS_FOR_EACH_UNSHIFTED = 40
_FEWEST_UNSHIFTED = 4


@dataclass(frozen=True, eq=False)
class Settings:
    """How the sample sets are made. If `validation_sets` is None, a quarter of them are for validation."""

    sets: int
    set_size: int
    recipe: Recipe
    seed: int
    backgrounds: Backgrounds
    companion: bool
    validation_sets: int | None = None


def checked_settings(
    task: Task,
    sets: int | None = None,
    set_size: int | None = None,
    recipe: Recipe | Mapping[str, Any] | PathLike | None = None,
    seed: int = 0,
    backgrounds: Backgrounds = None,
    companion: bool = True,
    rules: Mapping[str, Any] | None = None,
    balanced: bool = False,
) -> Settings:
    """Checks the arguments of `fit`, and fills in the task's defaults."""
    task.refuse_other_options(balanced=balanced)
    recipe = as_recipe(given_or(recipe, task.recipe), rules)
    return Settings(
        whole_number("sets", given_or(sets, task.sets), VALIDATION_EVERY, _MOST_SETS),
        whole_number("set_size", given_or(set_size, task.set_size), 2, LARGEST_SET),
        replace(recipe, balanced=recipe.balanced or balanced),
        checked_seed(seed),
        backgrounds,
        companion and "companion" in task.options,
    )


def set_numbers(sets: int, validation_sets: int | None = None) -> Int[np.ndarray, " numbers"]:
    """Returns the sorted numbers of the sets to make: unshifted (negative), training and validation sets."""
    held_out = sets // VALIDATION_EVERY if validation_sets is None else validation_sets
    numbers = np.arange(sets * VALIDATION_EVERY)
    validation = np.asarray(is_validation(numbers))
    unshifted = np.arange(-max(_FEWEST_UNSHIFTED, sets // _SETS_FOR_EACH_UNSHIFTED), 0)
    return np.sort(
        np.concatenate([unshifted, numbers[~validation][: sets - held_out], numbers[validation][:held_out]])
    )
