"""The middle steps of `fit`: from the seed set and the models to the meta-set table."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial

import jax
import numpy as np
from jaxtyping import Int

from autoeval.core.cluster import from_all, from_first
from autoeval.core.errors import InputError, Notice, listed, logged
from autoeval.core.storage import Content, PathLike, pack_states, prefixed, under
from autoeval.data.balance import class_by_class
from autoeval.estimators.intervals import FEWEST_TRIALS, has_many_families, sets_to_test
from autoeval.evaluator.dry_run import try_own_methods, try_own_ops
from autoeval.evaluator.expected_time import state_expected_time
from autoeval.evaluator.method_choice import MethodChoice
from autoeval.evaluator.reading import Sources
from autoeval.evaluator.settings import Settings, set_numbers
from autoeval.metaset.companion_choice import CompanionTraining, choose_companion, probe_suffices
from autoeval.metaset.generate import generate_table, row_maker
from autoeval.metaset.identity import PROBES, differences, identify, tolerance_for
from autoeval.metaset.rows import RowMaker
from autoeval.metaset.store import Store, open_store, stored_versions
from autoeval.metaset.table import Table
from autoeval.models.companion import companion_model
from autoeval.models.companion_training import train_companion
from autoeval.models.model import Model
from autoeval.models.named import COMPANION, ENCODER, MAIN, Models
from autoeval.representations.base import Clean, Encoded
from autoeval.representations.streaming import Reducer, fit_reducer
from autoeval.shifts.ops import Op
from autoeval.shifts.pools import parts_needed
from autoeval.shifts.recipe import Recipe
from autoeval.shifts.sampler import Sampler, make_sampler
from autoeval.tasks.base import Task
from autoeval.tasks.methods import Methods

# The check of the label rules may use one image for this many in the sample sets.
_IMAGES_FOR_EACH_CHECKED = 30

_SETS_LOOKED_AHEAD = 1000

_MOST_ENCODED, _ENCODED_FOR_A_CLASS = 1000, 10


@dataclass(frozen=True, eq=False)
class Generated:
    """A meta-set, with everything that went into it.

    Attributes:
        table: The full table, with every column and with the unshifted sets.
        resumed: Whether the run resumed from a stored meta-set.
    """

    choice: MethodChoice
    sources: Sources
    settings: Settings
    models: Models
    clean: Clean
    methods: Methods
    reducer: Reducer
    sampler: Sampler
    table: Table
    notices: tuple[Notice, ...]
    resumed: bool
    row_maker: RowMaker

    @property
    def task(self) -> Task:
        return self.choice.task

    @property
    def model(self) -> Model:
        return self.models[MAIN]


def generate_metaset(
    choice: MethodChoice,
    sources: Sources,
    models: Models,
    settings: Settings,
    folder: PathLike | None = None,
    notices: tuple[Notice, ...] = (),
    train: CompanionTraining = train_companion,
) -> Generated:
    """Trains the companion, fits the representations and generates the meta-set table.

    With a `folder`, the sets are stored as they are made, and sets that are already stored are reused.
    `notices` are the warnings of earlier steps.
    """
    task, seed_set, images = choice.task, sources.seed_set, settings.shifted_images
    sampler = _sampler_with(settings.companion, models, sources, settings)
    planned = [*models, *[COMPANION] * bool(settings.companion and sampler.recipe.companion_images)]
    choice.check(planned)
    try_own_ops(sampler)
    if choice.method and has_many_families(sampler.recipe):
        _require_enough_sets(sampler, settings)

    state_expected_time(task, models, seed_set, settings)
    clean = task.run_clean(seed_set, sources.train, settings.recipe.balanced)
    notices += sources.notices + logged(*task.check_seed_set(seed_set, clean), *sampler.notices)
    if choice.is_thorough:
        swaps = task.label_swaps(sampler, seed_set.model.in_float32, images // _IMAGES_FOR_EACH_CHECKED)
        if swaps:
            recipe, about_swaps = _without_swaps(settings.recipe, swaps)
            settings, notices = replace(settings, recipe=recipe), notices + logged(*about_swaps)
            sampler = _sampler_with(settings.companion, models, sources, settings)
    if ENCODER in models:
        clean = replace(clean, encoded=_encode_reserved(models[ENCODER], sampler))
    try_own_methods(choice, planned, models, sampler, clean, settings)

    methods_for = partial(choice.methods_for, versions=stored_versions(folder))
    store, shared = _share(
        folder,
        tolerance_for(models),
        partial(_identify, choice, sources, models, settings, sampler, clean, methods_for(models)),
        partial(
            _make_shared_state,
            choice,
            models,
            settings,
            sampler,
            clean,
            methods_for,
            _recipe_with(False, models, settings),
            train,
        ),
    )
    if refusal := shared.description["refusal"]:
        notices += logged(Notice(**refusal))
        sampler = _sampler_with(False, models, sources, settings)
    if companion := under(COMPANION, shared.arrays):
        models = {**models, COMPANION: companion_model(companion, seed_set.model.preprocessing)}
    choice.check(models)

    methods = methods_for(models)
    states = {
        each.name: under(f"representation/{each.name}", shared.arrays) for each in methods.representations
    }
    reducer = Reducer(methods.representations, states)
    make_rows = row_maker(sampler, models, task.scorer(seed_set.model), reducer, settings.set_size, store)
    table = generate_table(make_rows, set_numbers(settings.sets, settings.validation_sets).tolist(), store)
    resumed = store is not None and store.resumed
    return Generated(
        choice,
        sources,
        settings,
        models,
        clean,
        methods,
        reducer,
        sampler,
        table,
        notices,
        resumed,
        make_rows,
    )


def sampler_for(recipe: Recipe, sources: Sources, settings: Settings) -> Sampler:
    return make_sampler(recipe, sources.seed_set.images, settings.backgrounds, settings.seed)


def _recipe_with(companion: bool, models: Models, settings: Settings) -> Recipe:
    """The companion and the encoder's probe learn from the same reserved images. Without both, none are."""
    return settings.recipe if companion or ENCODER in models else replace(settings.recipe, companion_images=0)


def _sampler_with(companion: bool, models: Models, sources: Sources, settings: Settings) -> Sampler:
    return sampler_for(_recipe_with(companion, models, settings), sources, settings)


def _require_enough_sets(sampler: Sampler, settings: Settings) -> None:
    """Refuses a fit whose intervals would all be the whole range."""

    def tested(numbers: Int[np.ndarray, " sets"]) -> list[int]:
        return sets_to_test(sampler.contents(numbers, settings.set_size), numbers).tolist()

    if len(tested(set_numbers(settings.sets, settings.validation_sets))) >= FEWEST_TRIALS:
        return
    enough = tested(set_numbers(_SETS_LOOKED_AHEAD))[FEWEST_TRIALS - 1 :]
    remedy = (
        f"Give `sets` or --sets {enough[0] + 1} or more"
        if enough
        else "Make fewer of the recipe's sets small"
    )
    raise InputError(
        f"With {settings.sets:,} sets, too few are left to test the estimates on, so every interval would "
        f"run from 0 to 100%. {remedy}. A few hundred sets give much narrower intervals."
    )


def _without_swaps(recipe: Recipe, swaps: Mapping[str, str]) -> tuple[Recipe, list[Notice]]:
    """Switches off the ops that swap classes, unless the user has said what they do to labels."""
    ruled = {*dict(recipe.rules), *(step.op.name for step in recipe.steps if isinstance(step.op, Op))}
    steps = [
        replace(each, probability=0) if each.op in swaps.keys() - ruled else each for each in recipe.steps
    ]
    endings = {
        True: "against the rules. If the op changes the label, the sample sets' accuracies are wrong: map or "
        "forbid it",
        False: "under ops that may change the label, so those are left out. If it is the model that fails, "
        "keep them",
    }
    notices = [
        Notice(
            "label_rule",
            f"Confident predictions change class {ending} with `rules` or --rule: {listed(moves, 4)}.",
        )
        for is_ruled, ending in endings.items()
        if (moves := [text for op, text in swaps.items() if (op in ruled) == is_ruled])
    ]
    if not any(each.probability for each in steps):
        raise InputError(f"{notices[0].message} No other op is left.")
    return replace(recipe, steps=steps), notices


def _share(
    folder: PathLike | None,
    tolerance: float,
    identify: Callable[[], Content],
    make_shared: Callable[[], Content],
) -> tuple[Store | None, Content]:
    """Makes or loads the state that all rows share: the companion and the representations' states.

    It is made once for all processes and restarts. Training on a GPU does not repeat exactly, so two copies
    could differ by more than rounding.
    """
    if folder is None and jax.process_count() == 1:
        return None, make_shared()
    first, *others = from_all(identify)
    for index, other in enumerate(others, 1):
        if changed := differences(first, other, tolerance):
            raise InputError(f"Process {index} differs from process 0 in: {', '.join(changed)}.")
    if folder is None:
        return None, from_first(make_shared)
    return open_store(folder, first, tolerance, make_shared)


def _make_shared_state(
    choice: MethodChoice,
    models: Models,
    settings: Settings,
    sampler: Sampler,
    clean: Clean,
    methods_for: Callable[[Collection[str]], Methods],
    without_companion: Recipe,
    train: CompanionTraining,
) -> Content:
    companion, refusal = None, None
    if settings.companion and (choice.may_read_companion or not probe_suffices(clean)):
        companion, refusal = choose_companion(sampler, clean, settings.set_size, train)
    methods = methods_for([*models, *[COMPANION] * bool(companion)])
    recipe = without_companion if refusal else sampler.recipe
    for_draw_set = {"recipe": recipe.to_dict(), "seed": settings.seed, "set_size": settings.set_size}
    states = pack_states("representation", fit_reducer(methods.representations, clean).states)
    return Content(
        {"refusal": refusal and asdict(refusal), "settings": for_draw_set},
        prefixed(COMPANION, companion or {}) | states,
    )


def _identify(
    choice: MethodChoice,
    sources: Sources,
    models: Models,
    settings: Settings,
    sampler: Sampler,
    clean: Clean,
    methods: Methods,
) -> Content:
    """Describes everything that this run's rows depend on, for comparison with a stored meta-set."""
    images = sources.seed_set.images
    exact = {
        "seed": settings.seed,
        "set_size": settings.set_size,
        "metric": choice.task.metric.name,
        "representations": {
            each.name: [each.version, each.reduce, each.cap] for each in methods.representations
        },
    }
    data = {
        "labelled images": sources.seed_set.as_read.images,
        "labels": images.labels,
        "masks": images.masks,
        "subjects": images.subject_ids if parts_needed(settings.recipe) > 1 else None,
        "training images": sources.train and sources.train.images,
        "backgrounds": sampler.source.photographs,
    }
    user_reducer = fit_reducer(choice.own.representations, clean)
    return identify(exact, data, models, sampler.recipe, user_reducer, images.images[:PROBES])


def _encode_reserved(encoder: Model, sampler: Sampler) -> Encoded:
    """Encodes the images that no set uses. If they are many, it takes as many from each class."""
    labels = np.asarray(sampler.source.labels)
    most = max(_MOST_ENCODED, _ENCODED_FOR_A_CLASS * len(np.unique(labels)))
    in_turns = class_by_class(sampler.reserved, np.asarray(sampler.source.classes))
    chosen = sampler.reserved if len(sampler.reserved) <= most else np.unique(in_turns[:most])
    outputs = encoder.outputs(sampler.images, "the labelled images", rows=chosen)
    return Encoded(np.asarray(outputs.logits), labels[chosen])
