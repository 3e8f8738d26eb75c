"""The configuration of a fit: how its sample sets are made, and which methods learn from them."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Int

from autoeval.core.defaults import given_or, is_photograph
from autoeval.core.errors import InputError, checked_seed, listed, whole_number
from autoeval.core.storage import PathLike
from autoeval.io.sources import Backgrounds
from autoeval.metaset.representation import Representation
from autoeval.methods.estimator import Estimator, check_requirements
from autoeval.models.model import COMPANION, ENCODER, SECOND
from autoeval.shifts.plan import VALIDATION_EVERY, is_validation
from autoeval.shifts.recipe import SUPERSEDED, Recipe, as_recipe
from autoeval.shifts.sampler import SeedImages, drawn_numbers
from autoeval.tasks.task import Methods, Task, check_names, joined, needed_for, own_methods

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


@dataclass(frozen=True, eq=False)
class MethodChoice:
    """The methods that the arguments of `fit` ask for.

    Attributes:
        extra: The methods that `extra_scores` switches on.
        own: The user's representations and estimators.
        method: The name of the estimator behind `Estimate.value`.
        headline_alone: Whether to leave out all that this estimator and its interval do not need.
        method_with_encoder: An estimator that takes the place of `method` if the fit has an encoder.
    """

    task: Task
    extra: Methods
    own: Methods
    method: str | None
    headline_alone: bool = False
    method_with_encoder: str | None = None

    def for_models(self, models: Collection[str]) -> "MethodChoice":
        return replace(self, method=self.method_with_encoder or self.method) if ENCODER in models else self

    def methods_for(self, models: Collection[str], versions: Mapping[str, int] | None = None) -> Methods:
        """Returns the methods, given the models' names and the versions in any stored meta-set."""
        methods = self._all_methods(models, versions or {})
        # A user's estimator may read columns that it does not name.
        is_own = self.method in [each.name for each in self.own.estimators]
        if not self.headline_alone or is_own or self.task.essential_columns is None:
            return methods
        return _for_one_estimator(methods, self.method, self.task.essential_columns)

    def _all_methods(self, models: Collection[str], versions: Mapping[str, int]) -> Methods:
        with_own = self.task.defaults_joined_by(self.own.representations, models, versions)
        return joined([self.task.methods_for(models, versions), self.extra, self.own, with_own])

    @property
    def is_thorough(self) -> bool:
        """Whether the fit checks the label rules, and draws the sets that reports show."""
        return self.method is not None and not self.headline_alone

    @property
    def required_models(self) -> set[str]:
        return {
            name
            for each in (*self.extra.representations, *self.own.representations)
            for name in each.requires
        }

    @property
    def may_read_companion(self) -> bool:
        """Whether the user's choices may need the companion. An estimator that names no columns may."""
        columns = [name for each in self.own.estimators for name in each.requires or [COMPANION]]
        names = [*columns, *self.required_models, self.method or ""]
        return any(COMPANION in name or name == "signals" or "clustered" in name for name in names)

    def check(self, models: Collection[str]) -> None:
        """Raises `InputError` if a method is unknown, or requires a model or column that is missing."""
        representations, estimators = methods = self._all_methods(models, {})
        check_names(methods)
        check_models(representations, models)
        for estimator in estimators:
            check_requirements(estimator, {each.name: each.entries for each in representations})
        if self.method not in (None, *(names := [each.name for each in estimators])):
            raise InputError(f"There is no estimator {self.method!r}. There are: {listed(names, 50)}.")


def check_models(representations: Sequence[Representation], models: Collection[str]) -> None:
    for representation in representations:
        if lacking := [name for name in representation.requires if name not in models]:
            raise InputError(
                f"The representation {representation.name} requires the model {lacking[0]}, and this fit "
                f"has only: {listed(list(models))}."
            )


def _for_one_estimator(methods: Methods, name: str | None, essential: Collection[str]) -> Methods:
    """Keeps what one estimator reads, the `essential` columns, and the estimators that then cost nothing."""
    read = needed_for([each for each in methods.estimators if each.name == name], methods.representations)
    kept = [each for each in methods.representations if each in read or each.name in essential]

    def is_free(estimator: Estimator) -> bool:
        return estimator.fit is None and set(needed_for([estimator], methods.representations)) <= set(kept)

    return Methods(tuple(kept), tuple(e for e in methods.estimators if e.name == name or is_free(e)))


def choose_methods(
    task: Task,
    representations: Sequence[Representation] = (),
    estimators: Sequence[Estimator] = (),
    extra_scores: Sequence[str] = (),
    method: str | None = None,
) -> MethodChoice:
    """Checks the arguments of `fit` that select methods."""
    task.refuse_other_options(extra_scores=bool(extra_scores))
    if not isinstance(extra_scores, Sequence) or not all(
        name in list(task.extra_scores) for name in extra_scores
    ):
        raise InputError(
            f"extra_scores must be a list of names from {list(task.extra_scores)}; got {extra_scores!r}."
        )
    own = own_methods(representations, estimators)
    extra = joined([Methods(), *(task.extra_scores[name] for name in dict.fromkeys(extra_scores))])
    # Only names in use are taken, so that a later release's new methods break no program.
    check_names(joined([task.methods_for((COMPANION, SECOND), {}), extra, own]))
    return MethodChoice(task, extra, own, given_or(method, task.method))
