"""`fit`: makes an evaluator from a model and labelled images."""

import inspect
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Int

from autoeval.core.cluster import from_all, from_first
from autoeval.core.defaults import AUTO, Aspect, Layout, Returns
from autoeval.core.devices import environment
from autoeval.core.errors import InputError, Notice, listed, logged, one_line
from autoeval.core.loops import track
from autoeval.core.storage import Arrays, Content, PathLike, local_path, pack_states, prefixed, under
from autoeval.data.sampling import class_by_class
from autoeval.data.subjects import effective_count
from autoeval.evaluator.checks import (
    SEED,
    TRAINING,
    OverlapKeys,
    check_overlap,
    overlap_keys_of,
    sample_signatures,
    state_expected_time,
    try_own_methods,
    try_own_ops,
)
from autoeval.evaluator.config import GivenSettings, MethodChoice, Settings, choose_methods, set_numbers
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.opinions import (
    CompanionTraining,
    SharedWork,
    choose_companion,
    choose_encoder,
    probe_suffices,
)
from autoeval.evaluator.state import EvaluatorState, FitRecord, Learned
from autoeval.io.datasets import read_subjects
from autoeval.io.readers import ImageSet, hold_images
from autoeval.io.sources import ArrayImages, Backgrounds
from autoeval.metaset.gallery import draw_gallery
from autoeval.metaset.generate import generate_table, row_maker
from autoeval.metaset.identity import PROBES, differences, identify, take_fingerprint, tolerance_for
from autoeval.metaset.reducer import Reducer, fit_reducer
from autoeval.metaset.representation import Clean, Encoded, Representation
from autoeval.metaset.store import Store, open_store, stored_identity, stored_versions
from autoeval.metaset.summarise import RowMaker
from autoeval.metaset.table import Table, select_rows
from autoeval.methods.builtin import BULKY, SLOW_TO_FIT
from autoeval.methods.estimator import (
    Estimator,
    fit_estimators,
    overall_errors,
    predict,
    sets_with_label,
    tables_to_learn,
)
from autoeval.methods.intervals import (
    FEWEST_TRIALS,
    Trials,
    calibrate,
    fit_novelty,
    has_many_families,
    hold_out_families,
    sets_to_test,
    trials_on,
)
from autoeval.metrics.metric import recall_by_class
from autoeval.models.adapters import NEEDS_A_FUNCTION
from autoeval.models.inspection import GivenModel, Size
from autoeval.models.model import (
    COMPANION,
    ENCODER,
    MAIN,
    SECOND,
    VIEWS,
    Model,
    Models,
    batched_together,
    on_views,
)
from autoeval.models.outputs import ClassScores
from autoeval.models.pytorch import is_bare, is_torch_model
from autoeval.opinions.companion import companion_model, train_companion
from autoeval.shifts.ops.base import Op
from autoeval.shifts.plan import VALIDATION_EVERY, parts_needed
from autoeval.shifts.recipe import Recipe, as_recipe
from autoeval.shifts.sampler import Sampler, SeedImages, SetContents, make_sampler
from autoeval.tasks.choice import choose_task
from autoeval.tasks.task import GivenData, Methods, SeedSet, Task


@dataclass(frozen=True, eq=False)
class Sources:
    """The unshifted data, and the keys by which an estimate recognises it in a target."""

    seed_set: SeedSet
    train: ImageSet | None
    overlap_keys: dict[str, OverlapKeys]
    notices: tuple[Notice, ...]


def read_sources(
    task: Task, model: GivenModel, labelled: GivenData, train: Any = None, train_groups: Any = None
) -> Sources:
    task.refuse_other_options(
        ignore=labelled.ignore is not None, output_layout=model.output_layout is not None
    )
    if train is None and train_groups is not None:
        raise InputError(
            "The training images' subjects are given, but not the images, as `train` or --train."
        )
    seed_set = task.read_seed_set(model, labelled)
    notices, convert = logged(*seed_set.as_read.notices), seed_set.model.preprocessing
    signatures = sample_signatures(seed_set.as_read.images, convert)
    overlap_keys = {SEED: overlap_keys_of(signatures, seed_set.subjects)}
    if train is None:
        return Sources(seed_set, None, overlap_keys, notices)

    source = task.open_images(train, "training images")
    subjects = read_subjects(train, source, train_groups)
    read = hold_images(train, source, np.arange(len(source)), None, convert)
    training = {TRAINING: overlap_keys_of(sample_signatures(read.images, convert), subjects)}
    notices += logged(
        *read.notices, *check_overlap(signatures, seed_set.subjects, "labelled images", training)
    )
    return Sources(seed_set, read, overlap_keys | training, notices)


def gather_models(
    choice: MethodChoice,
    given: GivenModel,
    seed_set: SeedSet,
    second_model: Any = None,
    encoder: Model | None = None,
) -> Models:
    """Collects the evaluator's models by name, except for the companion, which is trained later."""
    choice.task.refuse_other_options(second_model=second_model is not None)
    main, images = seed_set.model, seed_set.images.images
    models = {MAIN: main, **({ENCODER: encoder} if encoder else {})}
    if second_model is not None:
        if is_bare(second_model):
            raise InputError(NEEDS_A_FUNCTION)  # `mean` and `std` are the main model's.
        second = GivenModel(second_model, on_host=given.on_host or None)
        convert = second.preprocessing_for(ArrayImages(main.preprocessing.model_input(images[:1])))
        if is_torch_model(second_model) and convert.input_shape == main.preprocessing.input_shape:
            convert = main.preprocessing
        models[SECOND] = second.checked_on(images, convert, ClassScores())
        if convert.shape != main.preprocessing.shape or models[SECOND].classes != main.classes:
            raise InputError(
                "The second model must take images of the model's size and have the same classes."
            )
    if VIEWS in choice.required_models:
        models[VIEWS] = on_views(main)
    return batched_together(models, main.batching)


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


_FEWEST_SETS, _MOST_SETS = 20, 100

# A slow estimator is refitted only this often, unless it is the one behind `Estimate.value`.
_FOLDS_IF_SLOW = 1


@dataclass(frozen=True)
class Fitted:
    """Estimators' states, validation RMSEs and the quantiles of their errors on unseen shifts, by name."""

    states: dict[str, Arrays]
    errors: dict[str, float]
    error_quantiles: dict[str, float]


# Takes a label and that label's table.
Fitter = Callable[[int | None, Table], Fitted]


def make_fitter(generated: Generated) -> Fitter:
    """Returns a function that fits the estimators, and measures their errors on unseen shifts.

    With a broad recipe, its families of shifts are held out in turn. A narrow recipe has too few families for
    that, so the estimators are tested on sets from the task's default recipe.
    """
    estimators, headline, seed = (
        generated.methods.estimators,
        generated.choice.method,
        generated.settings.seed,
    )
    own = [each.name for each in generated.choice.own.estimators]
    contents = families_to_hold_out(generated) if headline else None
    others = _default_recipes_sets(generated) if headline and contents is None else None

    def fit(label: int | None, table: Table) -> Fitted:
        of_table = contents and contents.of(np.isin(generated.table.numbers, table.numbers))
        fitted = fit_with_intervals(estimators, own, headline, table, of_table, seed)
        if others is not None:
            unseen = sets_with_label(others, label)
            for each in estimators:
                with _interval_optional(each.name, headline):
                    trials = trials_on(each, unseen, fitted.states[each.name])
                    fitted.error_quantiles[each.name] = calibrate(trials)
        return fitted

    return fit


def families_to_hold_out(generated: Generated) -> SetContents | None:
    """Says which sets have which families of shifts. It is None for a narrow recipe."""
    if not has_many_families(generated.sampler.recipe):
        return None
    return generated.sampler.contents(generated.table.numbers, generated.settings.set_size)


def fit_with_intervals(
    estimators: Sequence[Estimator],
    own: Sequence[str],
    headline: str | None,
    table: Table,
    contents: SetContents | None,
    seed: int,
) -> Fitted:
    """Fits estimators and, with `contents`, cross-validates them. `own` names those of the user.

    A user's estimator may keep its fit outside its state. So its folds run in turn, and the real fit is last.
    """
    key, trials = jax.random.key(seed), dict[str, Trials]()
    if contents is not None:
        built_in = [each for each in estimators if each.name not in own]
        slow = [each for each in built_in if each.name in SLOW_TO_FIT and each.name != headline]
        trials |= hold_out_families([each for each in built_in if each not in slow], table, contents, key)
        trials |= hold_out_families(slow, table, contents, key, folds=_FOLDS_IF_SLOW)
        for each in (each for each in estimators if each.name in own):
            with _interval_optional(each.name, headline):
                trials |= hold_out_families([each], table, contents, key, threads=1)
    quantiles = {name: calibrate(each) for name, each in trials.items()}
    return Fitted(*fit_estimators(estimators, table, key), quantiles)


@contextmanager
def _interval_optional(name: str, headline: str | None) -> Iterator[None]:
    """An estimator may work on the whole meta-set, and fail on a part of it or on other shifts."""
    try:
        yield
    except Exception as error:  # It may be the user's code.
        if name == headline:
            raise
        logging.getLogger("autoeval").warning(f"The estimator {name} gets no interval: {one_line(error)}")


def _default_recipes_sets(generated: Generated) -> Table:
    """Generates some validation sets of the task's default recipe, under the user's label rules."""
    task, narrow, settings = generated.task, generated.sampler.recipe, generated.settings
    broad = replace(
        as_recipe(task.recipe), small=0, companion_images=narrow.companion_images, balanced=narrow.balanced
    )
    sampler = sampler_for(narrow._restrict(broad), generated.sources, settings)
    set_size = task.calibration_set_size or settings.set_size
    make_rows = row_maker(
        sampler, generated.models, task.scorer(generated.model), generated.reducer, set_size
    )
    count = int(np.clip(len(generated.table) // VALIDATION_EVERY, _FEWEST_SETS, _MOST_SETS))
    return generate_table(make_rows, [index * VALIDATION_EVERY - 1 for index in range(1, count + 1)])


def learn(generated: Generated, pictures: bool | None = None) -> EvaluatorState:
    """Fits the estimators, calibrates their intervals and collects the evaluator's state.

    With `pictures` False, the state has no pictures of the sample sets. Its file has them only with True.
    """
    task, settings, clean, table = generated.task, generated.settings, generated.clean, generated.table
    images, overlap_keys = generated.sources.seed_set.images, generated.sources.overlap_keys
    learned, errors = _learn_each_label(generated)
    gallery = None
    if generated.choice.is_thorough:
        gallery = draw_gallery(
            generated.sampler, int(table.numbers.max()) + 1, settings.set_size, pictures is not False
        )
    method = generated.choice.method or min(errors, key=errors.__getitem__)
    bias, deviation = _on_unshifted_sets(generated, learned, method)
    scorer = task.scorer(generated.model)
    seed_recall = None if task.metric.by_class else recall_by_class(scorer, clean.seed, clean.labels)
    record = FitRecord(
        recipe=generated.sampler.recipe.to_dict(),
        seed=settings.seed,
        set_size=settings.set_size,
        seed_accuracy=clean.accuracy,
        seed_class_mix=clean.class_mix.tolist(),
        validation_rmse=errors,
        method=method,
        seed_images=len(images.labels),
        environment=environment(),
        seed_recall=seed_recall,
        unshifted_bias=bias,
        unshifted_deviation=deviation,
        saves_pictures=bool(pictures),
    )
    return EvaluatorState(
        task=task,
        models=generated.models,
        fingerprint=take_fingerprint(generated.models, task.probes),
        methods=generated.methods,
        representation_states=generated.reducer.states,
        learned=learned,
        metaset=_table_to_keep(generated),
        record=record,
        notices=generated.notices,
        gallery=gallery,
        overlap_keys=overlap_keys,
        own_ops=tuple(step.op for step in generated.sampler.recipe.steps if isinstance(step.op, Op)),
    )


def _learn_each_label(generated: Generated) -> tuple[dict[int | None, Learned], dict[str, float]]:
    """Fits the estimators for each label. Also returns each estimator's validation RMSE."""
    task, fit = generated.task, make_fitter(generated)
    learned, errors = {}, []
    for label, table in track(list(tables_to_learn(generated.table).items()), "Fitting the estimators"):
        fitted, scores = fit(label, table), task.novelty_scores(table.columns)
        errors.append(fitted.errors)
        novelty = {} if scores is None else fit_novelty(scores)
        of_label = Learned(fitted.states, novelty, generated.clean.accuracy, fitted.error_quantiles)
        if label is not None:
            of_label = of_label._replace(
                seed_value=float(generated.clean.value[label]),
                scatter=task.image_scatter(table, fitted.states),
                seed_subjects=_seed_subjects(generated.sources.seed_set.images),
            )
        learned[label] = of_label
    return learned, overall_errors(errors)


def _on_unshifted_sets(
    generated: Generated, learned: dict[int | None, Learned], method: str
) -> tuple[float, float]:
    """Returns an estimator's mean error and its standard deviation there, averaged over the labels."""
    estimator = next(each for each in generated.methods.estimators if each.name == method)
    unshifted, found = select_rows(generated.table, generated.table.numbers < 0), []
    for label, of_label in learned.items():
        if len(table := sets_with_label(unshifted, label)):
            estimates = predict(estimator, table, of_label.states[method])
            found.append((np.mean(estimates - table.accuracy), estimates.std()))
    bias, deviation = np.mean(found or [(0, 0)], axis=0).tolist()
    return bias, deviation


def _seed_subjects(images: SeedImages) -> float:
    return len(images.labels) if images.subject_ids is None else effective_count(images.subject_ids)


def _table_to_keep(generated: Generated) -> Table:
    """Returns the table that the evaluator stores: the shifted sets, without the large arrays."""
    table = generated.table
    large = {*BULKY, *(each.name for each in generated.methods.representations if each.by_image)}
    columns = {name: column for name, column in table.columns.items() if name not in large}
    return select_rows(replace(table, columns=columns, hits=None, counts=None), table.numbers >= 0)


Group = TypeVar("Group", GivenModel, GivenData, GivenSettings)


@dataclass(frozen=True, eq=False)
class FitRequest:
    """The last five fields are the arguments of `fit` as they were given."""

    model: GivenModel
    labelled: GivenData
    asked: GivenSettings
    choice: MethodChoice
    train: Any
    train_groups: Any
    second_model: Any
    encoder: Any
    metaset: PathLike | None

    def read(self) -> Sources:
        return read_sources(self.choice.task, self.model, self.labelled, self.train, self.train_groups)

    def generate(self, sources: Sources, shared: SharedWork | None = None) -> Generated:
        """With `shared`, work that does not depend on the model is done once for several requests."""
        task, stored = self.choice.task, stored_identity(self.metaset)
        settings = self.asked.with_defaults(task, sources.seed_set.images, stored)
        encoder, notices = choose_encoder(self.encoder, task, sources.seed_set, settings, stored)
        encoder = shared.encoder(encoder) if shared and encoder else encoder
        models = gather_models(self.choice, self.model, sources.seed_set, self.second_model, encoder)
        train = (shared or SharedWork()).companion_training(sources.seed_set)
        return generate_metaset(
            self.choice.for_models(models), sources, models, settings, self.metaset, notices, train
        )


def checked_request(arguments: Mapping[str, Any]) -> FitRequest:
    """Groups and checks all the arguments of `fit`, which are given by name."""

    def group(kind: type[Group]) -> Group:
        return kind(**{each.name: arguments[each.name] for each in fields(kind)})

    if arguments["metaset"] is not None:
        local_path(arguments["metaset"])
    model, labelled = group(GivenModel), group(GivenData)
    task = choose_task(arguments["task"], model, labelled)
    asked = group(GivenSettings)
    choice = choose_methods(task, *map(arguments.__getitem__, _OF_THE_METHODS))
    return FitRequest(model, labelled, asked, choice, *map(arguments.__getitem__, _AS_GIVEN))


_OF_THE_METHODS = ("representations", "estimators", "extra_scores", "method")
_AS_GIVEN = ("train", "train_groups", "second_model", "encoder", "metaset")


def fit(
    model: Any,
    images: Any,
    labels: Any = None,
    *,
    sets: int | None = None,
    set_size: int | None = None,
    recipe: Recipe | Mapping[str, Any] | PathLike | None = None,
    seed: int = 0,
    train: Any = None,
    backgrounds: Backgrounds = None,
    masks: Any = None,
    aspect: Aspect | None = None,
    companion: bool = True,
    second_model: Any = None,
    extra_scores: Sequence[str] = (),
    representations: Sequence[Representation] = (),
    estimators: Sequence[Estimator | Any] = (),
    metaset: PathLike | None = None,
    bfloat16: bool = False,
    classes: Any = None,
    size: Size = None,
    channels: int | None = None,
    pictures: bool | None = None,
    balanced: bool = False,
    groups: Any = None,
    train_groups: Any = None,
    rules: Mapping[str, Any] | None = None,
    ignore: Any = None,
    method: str | None = None,
    task: str | Task | None = None,
    on_host: bool | None = None,
    returns: Returns | None = None,
    output_layout: Layout | None = None,
    encoder: Any = AUTO,
    bit_depth: int | None = None,
    batch_size: int | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
) -> Evaluator:
    """Learns to estimate a model's accuracy, from shifted copies of labelled images.

    With a segmenter for `model` and masks for `labels`, it learns each label's Dice instead. `fit` prints
    whatever it infers about the model to standard error, and an argument below overrides each inference.

    A classifier's images count as photographs if both sides have 48 pixels or more. By default, the model
    then runs on 4,000 to 12,000 shifted images, from which all sets are remixed. Otherwise, or if you give
    `sets`, it runs on `sets` x `set_size` images. Fewer sets give wider intervals, and too few to give one
    are refused at the start.

    Args:
        model: A PyTorch module, a timm model or a Transformers image classifier, or the name of one, as
            "hf:NAME", "hf:FOLDER" or "timm:NAME". Or the path of an ONNX file.
            Or a function from float32 N x H x W x C images in [0, 1]
            to logits, probabilities or `(logits, features)`, on JAX arrays, NumPy arrays or PyTorch tensors.
            Or a Flax NNX module, a Linen `(module, variables)`, or what `train` or `load_onnx` returns. If it
            gives no features, its logits are used as features.
        images: The seed set: labelled images that the model was not trained on. Give an array, or the path of
            a folder, a CSV table, a COCO file or an array file. `Files` chooses a part of one.
        labels: A list, a dict from file names to labels, or a file of them. By default they are read from the
            path in `images`. A segmenter's masks are an N x H x W array, a folder or a COCO file.
        sets: How many sample sets to make, from 4 to 100,000. Every fourth is a validation set. By default
            1,000, for photographs eight for each shift, and for a segmenter 600.
        set_size: Images in a sample set, from 2 to 1,000,000. By default 500, and for a segmenter 8. For
            photographs it is five for each class, but from 96 to 480.
        recipe: How the sets are shifted: "wide", "photo", "paper", "imaging", a `Recipe`, its dict or a JSON
            file. By default "wide", for photographs "photo", and for a segmenter "imaging".
        seed: The random seed for the sample sets and for training the estimators.
        train: The model's training images, which distances are measured to. By default, the seed set.
        backgrounds: A folder or a list of photographs. Of more than 2,000, an evenly spaced 2,000 are used.
            By default, the two photographs that come with scikit-learn.
        masks: N x H x W foreground masks. By default, they are derived if the images have a plain background.
        aspect: How images of another aspect ratio are converted: "stretch", "crop" or "pad". By default, as
            the model records it, and otherwise "stretch".
        companion: False skips the small network that is trained as a second opinion. `fit` is then faster,
            and estimates are less accurate. It is skipped anyway if the encoder is good on the classes.
        second_model: Another classifier for the same classes and image size. It adds the estimator
            `agreement`, and costs one more forward pass.
        extra_scores: Optional scores to add. "invariance" costs four more forward passes,
            "semi_structured" a clustering for each set, "atc_dist" a search for nearest neighbours, and
            "authors_mlp" the training of the paper's network as its authors built it.
        representations: Your own representations, in addition to the built-in ones.
        estimators: Your own estimators, in addition to the built-in ones. A scikit-learn regressor serves as
            it is, under the name of its class. Your parts are tried on a few images before any long work.
        metaset: A folder in which the sets' rows are stored as they are made. A later call resumes from them:
            more `sets` extend the table, and fewer use its start. A folder that was made with another model,
            other data or other settings is refused. The evaluator does not need the folder.
        bfloat16: Multiply in bfloat16 inside a JAX model, here and in the estimates. It suits accelerators.
        classes: The class names in the order of the model's outputs. By default, the model's own or else
            the labels' names, sorted. For masks, it may also be a dict from their values or colours to names.
        size: The side, or the (height, width), of the model's input. By default, the model's size if it
            records one, and otherwise the images' size.
        channels: The 1 or 3 channels that the model takes. By default, what the model records or the array
            has. Image files get 3 if the model accepts them.
        pictures: True puts small pictures of your images in the evaluator's file, so that later reports can
            show the sample sets. By default they stay in memory, and with False none is made.
        balanced: For a skewed seed set: draw sets class by class, and assume that targets have equal classes.
        groups: Each image's subject or (collection, subject), in any form that `labels` takes. By default
            they are read from the path in `images`. It may also name a column of the table of labels. Images
            are then held out by subject.
        train_groups: The subjects of the images in `train`.
        rules: What each op does to labels in this task, in the form that `Recipe.with_rules` takes. By
            default, every op keeps labels.
        ignore: Values or colours in a segmenter's masks whose pixels are not counted.
        method: The estimator behind `Estimate.value` and its interval, which may be one of your own. By
            default "ensemble", and for a segmenter "expected_counts".
        task: "classification" or "segmentation". By default it is segmentation if there are masks and the
            model returns maps.
        on_host: True calls the model on NumPy arrays only, and never traces it. False compiles it even if it
            has state. By default, it is compiled if that is possible and safe.
        returns: Whether the model's scores are "logits" or "probabilities". By default, this is inferred from
            their values on the seed set. The logarithms of probabilities are used as logits.
        output_layout: Whether a segmenter's maps are "nchw" or "nhwc". By default, this is inferred from
            their shape.
        encoder: A general network whose features give a second opinion on a classifier's predictions. Give
            None, DINOv2's name on Hugging Face or a folder with its model.safetensors, or a function from
            images to N x D features. "auto" uses "facebook/dinov2-small" for photographs, unless there are
            over 50,000 shifted images. It is downloaded once. Without a network, "auto" warns and goes on.
        bit_depth: How many bits of 16-bit image files are in use, such as 10 or 12. Targets are read in the
            same way. By default, what the model records or a file states, and otherwise 16.
        batch_size: How many images the model gets at once. By default, what suits the device's memory. It is
            halved if memory runs out, and changes results only by rounding.
        mean: A PyTorch module's input is (pixels in [0, 1] - `mean`) / `std`. Give one number, or one for
            each channel. A timm or Transformers model knows its own, and any other module needs them.
        std: The standard deviation that goes with `mean`.

    Returns:
        An evaluator for this model. Call its `estimate` on each target.
    """
    request = checked_request(locals())
    generated = request.generate(request.read())
    return Evaluator(learn(generated, pictures))


def request_for(*data: Any, **options: Any) -> FitRequest:
    """Checks the arguments of a call to `fit`, for functions that pass theirs on."""
    bound = inspect.signature(fit).bind(*data, **options)
    bound.apply_defaults()
    return checked_request(bound.arguments)
