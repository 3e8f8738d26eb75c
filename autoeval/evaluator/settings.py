"""Checks the arguments of `fit` that describe the sample sets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Int

from autoeval.core.defaults import given_or, is_photograph
from autoeval.core.errors import checked_seed, whole_number
from autoeval.core.storage import PathLike
from autoeval.io.photographs import Backgrounds
from autoeval.shifts.built_in import SUPERSEDED
from autoeval.shifts.plan import VALIDATION_EVERY, is_validation
from autoeval.shifts.recipe import Recipe, as_recipe
from autoeval.shifts.remix import drawn_numbers
from autoeval.shifts.sampler import SeedImages
from autoeval.tasks.base import Task

LARGEST_SET = 1_000_000
_MOST_SETS = 100_000

# Some unshifted sets join the training sets, since a clean target would otherwise be an extrapolation. They
# are left out of the validation sets and the reported meta-set, where they would lower the errors.
_SETS_FOR_EACH_UNSHIFTED = 40
_FEWEST_UNSHIFTED = 4

# The default sizes for a recipe with `shifts`. They never depend on the clock, so that a run repeats.
_SHIFTED_IMAGES = 3840
_SET_SIZES, _BATCHES = (96, 480), 48
_SHIFTS = (24, 240)
_SETS_FOR_A_SHIFT = 8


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

    @property
    def shifted_images(self) -> int:
        """How many images the models run on to make the sets."""
        return (self.sets if self.recipe.shifts is None else len(drawn_numbers(self.recipe))) * self.set_size


@dataclass(frozen=True, eq=False)
class GivenSettings:
    """The arguments of `fit` that describe the sample sets. The defaults depend on the seed set."""

    sets: int | None = None
    set_size: int | None = None
    recipe: Recipe | Mapping[str, Any] | PathLike | None = None
    seed: int = 0
    backgrounds: Backgrounds = None
    companion: bool = True
    rules: Mapping[str, Any] | None = None
    balanced: bool = False

    def __post_init__(self) -> None:
        """Refuses bad values before any images are read."""
        whole_number("sets", given_or(self.sets, _MOST_SETS), VALIDATION_EVERY, _MOST_SETS)
        whole_number("set_size", given_or(self.set_size, LARGEST_SET), 2, LARGEST_SET)
        checked_seed(self.seed)
        if self.recipe is not None:
            as_recipe(self.recipe, self.rules)

    def with_defaults(self, task: Task, seed_images: SeedImages, stored: Mapping[str, Any]) -> Settings:
        """Fills in what was not given. `stored` describes a meta-set that is continued."""
        task.refuse_other_options(balanced=self.balanced)
        asked = given_or(self.recipe, _default_recipe(task, seed_images, stored))
        recipe = as_recipe(_in_stored_version(asked, stored), self.rules)
        sets, set_size = task.sets, given_or(self.set_size, task.set_size)
        if recipe.shifts is not None:
            set_size = given_or(self.set_size, _size_for(len(np.unique(seed_images.labels))))
            if self.recipe is None:
                # Sets that the user asks for have a shift each, unless they extend a stored meta-set.
                shifts = None if self.sets else _shifts_for(set_size)
                recipe = replace(recipe, shifts=stored["recipe"].get("shifts") if stored else shifts)
            sets = _SETS_FOR_A_SHIFT * (recipe.shifts or _shifts_for(set_size))
        return Settings(
            int(given_or(self.sets, sets)),
            int(set_size),
            replace(recipe, balanced=recipe.balanced or self.balanced),
            int(self.seed),
            self.backgrounds,
            self.companion and "companion" in task.options,
        )


def _default_recipe(task: Task, seed_images: SeedImages, stored: Mapping[str, Any]) -> str | Recipe:
    continued_without = stored and stored["recipe"]["name"] != task.photograph_recipe
    is_small = not is_photograph(*seed_images.images.shape[1:3])
    return task.recipe if is_small or continued_without else task.photograph_recipe or task.recipe


def _in_stored_version(recipe: Any, stored: Mapping[str, Any]) -> Any:
    """A name continues a meta-set with the version of the recipe that began it."""
    if not stored or not isinstance(recipe, str):
        return recipe
    return SUPERSEDED.get((recipe, stored["recipe"]["version"]), recipe)


def _size_for(classes: int) -> int:
    """About five images a class, in whole batches."""
    return int(np.clip(math.ceil(5 * classes / _BATCHES) * _BATCHES, *_SET_SIZES))


def _shifts_for(set_size: int) -> int:
    shifts = np.clip(_SHIFTED_IMAGES // set_size, *_SHIFTS)
    return int(shifts - shifts % VALIDATION_EVERY)


def set_numbers(sets: int, validation_sets: int | None = None) -> Int[np.ndarray, " numbers"]:
    """Returns the sorted numbers of the sets to make: unshifted (negative), training and validation sets."""
    held_out = sets // VALIDATION_EVERY if validation_sets is None else validation_sets
    numbers = np.arange(sets * VALIDATION_EVERY)
    validation = np.asarray(is_validation(numbers))
    unshifted = np.arange(-max(_FEWEST_UNSHIFTED, sets // _SETS_FOR_EACH_UNSHIFTED), 0)
    return np.sort(
        np.concatenate([unshifted, numbers[~validation][: sets - held_out], numbers[validation][:held_out]])
    )
