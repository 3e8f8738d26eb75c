"""The configuration of a fit: how its sample sets are made, and which methods learn from them."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int

from autoeval.core.defaults import AUTO, is_auto, is_photograph, with_default
from autoeval.core.errors import InputError, check_int, checked_seed, listed
from autoeval.core.options import of_group
from autoeval.core.storage import PathLike, path_to_write
from autoeval.io.sources import Backgrounds
from autoeval.metaset.representation import Representation, checked_name_list
from autoeval.metaset.store import ScratchFolder, stored_shifts
from autoeval.methods.builtin import Methods, check_names, joined, needed_for, own_methods
from autoeval.methods.estimator import Estimator, check_requirements
from autoeval.methods.signals import SIGNALS
from autoeval.methods.tuning import FOR_SMALL_PHOTOGRAPHS, Tuning
from autoeval.opinions.opinion import Opinion
from autoeval.shifts.plan import VALIDATION_EVERY, is_validation
from autoeval.shifts.recipe import Recipe, as_recipe
from autoeval.shifts.sampler import SeedImages, drawn_numbers
from autoeval.tasks.task import Task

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
# A small bank has this many shifts, in sets of half the size.
FEW_SHIFTS = 12
_SETS_FOR_A_SHIFT = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Options:
    """The keywords of `fit` that say how sample sets are made, and what learns from them.

    Attributes:
        task: "classification", "multilabel" or "segmentation". By default it is multi-label if the model's
            configuration says so or the labels are a multi-hot array, and segmentation if there are masks
            and the model returns maps.
        sets: How many sample sets to make, from 4 to 100,000. By default 200, for photographs eight for
            each shift, and for a segmenter 600.
        validation_sets: How many of them are validation sets. By default, every fourth is.
        set_size: Images in a sample set, from 2 to 1,000,000. By default 256, and for a segmenter 8. For
            photographs it is five for each class, but from 96 to 480, and half of that in a small bank.
        recipe: How the sets are shifted: the name of a built-in recipe, a `Recipe`, its dict or a JSON
            file. By default "wide", for photographs "photo", and for a segmenter "imaging".
        rules: What each op does to labels in this task, in the form that `Recipe.with_rules` takes. By
            default, every op keeps labels.
        balanced: For a skewed seed set: draw sets class by class, and assume that targets have equal classes.
        seed: The random seed for the sample sets and for training the estimators.
        backgrounds: A folder or a list of photographs. Of more than 2,000, an evenly spaced 2,000 are used.
            By default, the two photographs that come with scikit-learn.
        train: The model's training images, which distances are measured to. By default, the seed set.
        train_groups: The subjects of the images in `train`.
        companion: False skips the small network that is trained as a second opinion. `fit` is then faster,
            and estimates are less accurate. It is skipped anyway if the encoder is good on the classes.
        encoder: A general network whose features give a second opinion on a classifier's predictions. Give
            None, DINOv2's name on Hugging Face or a folder with its model.safetensors, or a function from
            images to N x D features. "auto" uses "facebook/dinov2-small" for photographs, and for small
            images that the companion cannot learn, unless there are over 50,000 shifted images. It is
            downloaded once. Without a network, "auto" warns and goes on.
        second_model: Another classifier for the same classes and image size. It adds the estimator
            `agreement`, and costs one more forward pass.
        extra_scores: Optional scores to add. "invariance" costs four more forward passes,
            "semi_structured" a clustering for each set, "atc_dist" a search for nearest neighbours, and
            "authors_mlp" the training of the paper's network as its authors built it.
        representations: Your own representations, in addition to the built-in ones.
        estimators: Your own estimators, in addition to the built-in ones. A scikit-learn regressor serves as
            it is, under the name of its class. Your parts are tried on a few images before any long work.
        method: The estimator behind `Estimate.value` and its interval, which may be one of your own. By
            default "ensemble", and for a segmenter "expected_counts". If `only` leaves that out, it is the
            one with the lowest validation error among those that you name.
        only: The names of the built-in estimators to fit, which saves the work of the others. Those that
            cost nothing more are kept too. Reports then do not name the shifts that a target is like.
        intervals: False skips the calibration, so estimates have no interval and a few sets are enough.
        tuning: Other values for tuned constants, by their names in `Evaluator.tuning`. This is for research,
            and the names may change in any release.
        pictures: True puts small pictures of your images in the evaluator's file, so that later reports can
            show the sample sets. By default they stay in memory, and with False none is made.
        metaset: A folder in which the sets' rows are stored as they are made. A later call resumes from them:
            more `sets` extend the table, and fewer use its start. A folder that was made with another model,
            other data, other settings or another release is refused. The evaluator does not need the folder.
        cache: An empty dict, to pass to several calls that differ only in their model or their methods. They
            then encode each image once, and train one companion.
    """

    task: str | Task | None = None
    sets: int | None = None
    validation_sets: int | None = None
    set_size: int | None = None
    recipe: Recipe | Mapping[str, Any] | PathLike | None = None
    rules: Mapping[str, Any] | None = None
    balanced: bool = False
    seed: int = 0
    backgrounds: Backgrounds = None
    train: Any = None
    train_groups: Any = None
    companion: bool = True
    encoder: Any = AUTO
    second_model: Any = None
    extra_scores: Sequence[str] = ()
    representations: Sequence[Representation] = ()
    estimators: Sequence[Estimator | Any] = ()
    method: str | None = None
    only: Sequence[str] | None = None
    intervals: bool | None = None
    tuning: Mapping[str, Any] | Tuning | None = None
    pictures: bool | None = None
    metaset: PathLike | None = None
    cache: dict[Any, Any] | None = None

    def __post_init__(self) -> None:
        """Refuses bad values before any images are read."""
        check_int("sets", with_default(self.sets, _MOST_SETS), VALIDATION_EVERY, _MOST_SETS)
        check_int("validation_sets", with_default(self.validation_sets, 1), 1, (self.sets or _MOST_SETS) - 2)
        check_int("set_size", with_default(self.set_size, LARGEST_SET), 2, LARGEST_SET)
        checked_seed(self.seed)
        checked_name_list("only", with_default(self.only, ()))
        if not isinstance(self.cache, dict | None):
            raise InputError(f"cache must be a dict, at first an empty one; got {self.cache!r}.")
        if self.intervals is not None:
            object.__setattr__(self, "intervals", bool(self.intervals))
        if self.recipe is not None:
            as_recipe(self.recipe, self.rules)
        if self.metaset is not None:
            path_to_write(self.metaset)
        if self.train is None and self.train_groups is not None:
            raise InputError(
                "The training images' subjects are given, but not the images, as `train` or --train."
            )
        self.tuned()

    def tuned(self, defaults: Tuning | None = None) -> Tuning:
        """Returns the tuned constants, with the user's values in the place of the `defaults`."""
        return self.tuning if isinstance(self.tuning, Tuning) else (defaults or Tuning()).changed(self.tuning)

    @cached_property
    def own(self) -> Methods:
        """The user's representations and estimators."""
        return own_methods(self.representations, self.estimators)

    def extra(self, task: Task) -> Methods:
        """The methods that `extra_scores` switches on."""
        names = self.extra_scores
        if not isinstance(names, Sequence) or not all(name in list(task.extra_scores) for name in names):
            raise InputError(
                f"extra_scores must be a list of names from {list(task.extra_scores)}; got {names!r}."
            )
        return joined([Methods(), *(task.extra_scores[name] for name in dict.fromkeys(names))])

    def check_for(self, task: Task) -> None:
        """Refuses what the task does not take, and names that it does not have or has already."""
        task.require(
            balanced=self.balanced,
            extra_scores=bool(self.extra_scores),
            encoder=self.encoder is not None and not is_auto(self.encoder),
            second_model=self.second_model is not None,
        )
        # Only names in use are taken, so that a later release's new methods break no program.
        check_names(joined([task.methods((), Tuning()), self.extra(task), self.own]))
        require_estimators(
            self.only or (),
            joined([task.every_method(), with_joined_defaults(self.own, task, (), Tuning())]).estimators,
        )

    def with_defaults(
        self,
        task: Task,
        seed_images: SeedImages,
        need_encoder: bool = False,
        suited: Mapping[str, float] | None = None,
    ) -> "Config":
        """Fills in what was not given. Small images that `need_encoder` are treated as photographs.

        `suited` are the constants from `Task.tuning_for`.
        """
        is_large = is_photograph(*seed_images.images.shape[1:3])
        recipe = as_recipe(
            with_default(self.recipe, ((is_large or need_encoder) and task.photograph_recipe) or task.recipe),
            self.rules,
        )
        sets, set_size = task.sets, with_default(self.set_size, task.set_size)
        if recipe.shifts is not None:
            set_size = with_default(self.set_size, _size_for(len(np.unique(seed_images.labels))))
            shifts = _shifts_for(set_size)
            if self.recipe is None:
                # Sets of large images that the user asks for have a shift each, unless they extend remixes.
                recipe = replace(
                    recipe, shifts=stored_shifts(self.metaset) if self.sets and is_large else shifts
                )
            sets = _SETS_FOR_A_SHIFT * (recipe.shifts or shifts)
        filled: dict[str, Any] = {
            "task": task,
            "sets": int(with_default(self.sets, sets)),
            "set_size": int(set_size),
            "recipe": replace(recipe, balanced=recipe.balanced or self.balanced),
            "rules": None,
            "tuning": self.tuned((FOR_SMALL_PHOTOGRAPHS if need_encoder else Tuning()).changed(suited)),
            "are_photographs": is_large or need_encoder,
            "seed": int(self.seed),
            "has_default_bank": bool(recipe.shifts)
            and (self.recipe, self.sets, self.set_size, self.validation_sets) == (None,) * 4
            # A folder that the user names is there to be extended, and to serve other estimators.
            and isinstance(self.metaset, ScratchFolder | None),
        }
        return Config(**of_group(Options, vars(self)) | filled)


@dataclass(frozen=True, eq=False, kw_only=True)
class Config(Options):
    """The configuration of one fit: its options with every default filled in, and the tuned constants."""

    task: Task = field()
    sets: int = field()
    set_size: int = field()
    recipe: Recipe = field()
    tuning: Tuning = field()
    are_photographs: bool
    has_default_bank: bool

    def changed(self, tuning: Mapping[str, Any] | None, **options: Any) -> "Config":
        """Returns the configuration with other choices about the estimators."""
        config = replace(self, tuning=self.tuning.changed(tuning), **options)
        if of_rows := [
            name for name, value in self.tuning.of_rows().items() if getattr(config.tuning, name) != value
        ]:
            raise InputError(f"The sets' rows depend on {listed(of_rows)}, so give that to `make_metaset`.")
        config.check_for(self.task)
        return config

    @property
    def asks_for_more(self) -> bool:
        """Whether the user has named any method but the task's default."""
        named = {self.method or self.task.method, *(self.only or ())} - {self.task.method}
        return bool(named or self.extra_scores or self.representations or self.estimators)

    def with_small_bank(self) -> "Config":
        """Returns the sizes that do if an untrained opinion is good, since the default then learns nothing.

        The other estimators are only rough on so few shifts, so a user who asks for one keeps the full bank.
        """
        if not (self.has_default_bank and self.task.small_bank) or self.asks_for_more:
            return self
        recipe = replace(self.recipe, shifts=FEW_SHIFTS)
        return replace(self, recipe=recipe, sets=_SETS_FOR_A_SHIFT * FEW_SHIFTS, set_size=self.set_size // 2)

    @property
    def numbers(self) -> Int[np.ndarray, " numbers"]:
        return set_numbers(self.sets, self.validation_sets)

    @property
    def shifted_images(self) -> int:
        """How many images the models run on to make the sets."""
        return (self.sets if self.recipe.shifts is None else len(drawn_numbers(self.recipe))) * self.set_size

    @property
    def headline(self) -> str | None:
        """The name of the estimator behind `Estimate.value`, or None if the validation sets choose it."""
        return self.method or (
            self.task.method if self.only is None or self.task.method in self.only else None
        )

    @property
    def required_models(self) -> set[str]:
        chosen = (*self.extra(self.task).representations, *self.own.representations)
        return {name for representation in chosen for name in representation.requires}

    def reads(self, opinion: Opinion) -> bool:
        """Whether the user's choices may need an opinion. An estimator that names no columns may."""
        offered = {opinion.name, *(method.name for group in opinion.methods(self.tuning) for method in group)}
        if opinion.signals:
            offered |= {SIGNALS, *(f"{SIGNALS}/{name}" for name in opinion.signals.names)}
        columns = [name for estimator in self.own.estimators for name in estimator.requires or [opinion.name]]
        return not offered.isdisjoint([*columns, *self.required_models, self.method, *(self.only or ())])

    def methods(self, models: Collection[str]) -> Methods:
        """Returns the fit's methods. It refuses one that is unknown, or that needs what the fit lacks."""
        built_in = joined([self.task.methods(models, self.tuning), self.extra(self.task)])
        own = with_joined_defaults(self.own, self.task, models, self.tuning)
        representations, estimators = methods = joined([built_in, own])
        check_names(methods)
        check_models(representations, models)
        for estimator in estimators:
            check_requirements(
                estimator, {representation.name: representation.entries for representation in representations}
            )
        require_estimators([self.method] if self.method else [], estimators)
        if self.only is None:
            return methods
        # A name may be that of an opinion which the fit turns out to lack, but not every name.
        if not any(estimator.name in self.only for estimator in estimators):
            require_estimators(self.only, estimators)

        wanted = [
            estimator
            for estimator in estimators
            if estimator.name in (*self.only, self.method) or estimator in own.estimators
        ]
        read = needed_for(wanted, representations)
        kept = [
            representation
            for representation in representations
            if representation in read or representation.name in self.task.essential_columns
        ]
        free = [
            estimator
            for estimator in estimators
            if not estimator.fit and set(needed_for([estimator], representations)) <= set(kept)
        ]
        return Methods(
            tuple(kept), tuple(estimator for estimator in estimators if estimator in (*wanted, *free))
        )


def with_joined_defaults(own: Methods, task: Task, models: Collection[str], tuning: Tuning) -> Methods:
    """Adds an estimator for each of the user's representations that `joins_default`."""
    defaults = (
        task.default_with(representation, models, tuning)
        for representation in own.representations
        if representation.joins_default
    )
    return Methods(own.representations, (*own.estimators, *defaults))


def require_estimators(names: Sequence[str], estimators: Sequence[Estimator]) -> None:
    known = [estimator.name for estimator in estimators]
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"There is no estimator {unknown[0]!r}. There are: {listed(known, 50)}.")


def check_models(representations: Sequence[Representation], models: Collection[str]) -> None:
    for representation in representations:
        if lacking := [name for name in representation.requires if name not in models]:
            raise InputError(
                f"The representation {representation.name} requires the model {lacking[0]}, and this fit "
                f"has only: {listed(list(models))}."
            )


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
