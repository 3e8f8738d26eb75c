"""AutoEval: learns to estimate a model's accuracy without labels, from shifted copies of a labelled set.

    seed set -> shifts -> models -> representations -> meta-set -> estimators
                            ^              |                           |
    unlabelled target ------+              +---------------------------+-> estimate and interval

`make_metaset` shifts the seed set's images into many sample sets, by ops that keep their labels or map them
by a rule. On each set it runs the model and its second opinions, such as a small companion network or a probe
on a pretrained encoder. It writes one row: the true accuracy, and label-free representations of the outputs,
such as their Fréchet distance from the clean data and each image's confidence and agreement. For slow models,
only a few sets are shifted, and the rest are remixed from their outputs.

`fit_estimators` regresses accuracy on those rows, and measures the errors on shifts that it holds out.
`Evaluator.estimate` makes the same row for a target, and applies that. The default estimator starts from a
joint table of predicted and true classes (`methods/evidence.py`), and learns how far to trust the companion.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from autoeval.core.defaults import with_default
from autoeval.core.devices import environment, state_devices
from autoeval.core.errors import Notice, logged
from autoeval.core.loops import track
from autoeval.core.options import ModelOptions, of_group, with_keywords
from autoeval.core.storage import Arrays, Content, pack_states, prefixed, under, unpack_states
from autoeval.data.subjects import effective_count
from autoeval.evaluator.calibration import Fitted, calibration_for
from autoeval.evaluator.checks import (
    check_label_rules,
    require_enough_sets,
    state_expected_time,
    try_opinions,
    try_own_methods,
    try_own_ops,
)
from autoeval.evaluator.config import Config, Options
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.metaset import (
    Ingredients,
    MetaSet,
    Unshifted,
    identity_of,
    ingredients_of,
    made_once,
    read_unshifted,
)
from autoeval.evaluator.state import EvaluatorState, FitRecord, Learned, fingerprint_of
from autoeval.io.readers import collected, with_images_collected
from autoeval.metaset.gallery import draw_gallery
from autoeval.metaset.generate import generate_table, row_maker
from autoeval.metaset.identity import tolerance_for
from autoeval.metaset.reducer import Reducer, fit_reducer
from autoeval.metaset.representation import Clean
from autoeval.metaset.summarise import sharing_programs
from autoeval.metaset.table import Table, select_rows, with_columns
from autoeval.methods.builtin import BULKY, Methods
from autoeval.methods.estimator import Estimator, overall_errors, predict, sets_with_label, tables_to_learn
from autoeval.methods.intervals import NORMAL_QUANTILE, fit_novelty, spread_at
from autoeval.models.inspection import GivenModel
from autoeval.models.model import MAIN, Model, Models, batched_together
from autoeval.opinions.opinion import FitContext, among
from autoeval.shifts.recipe import Recipe, settings_for_drawing
from autoeval.shifts.sampler import UNSHIFTED, Sampler, make_sampler
from autoeval.tasks.choice import choose_task
from autoeval.tasks.task import GivenData, SeedSet, Task


@with_keywords(Options, GivenData, ModelOptions)
def fit(model: Any, images: Any, labels: Any = None, **options: Any) -> Evaluator:
    """Learns to estimate a model's accuracy, from shifted copies of labelled images.

    With a segmenter for `model` and masks for `labels`, it learns each label's Dice instead, and with a
    multi-label model its macro F1 and each label's scores. `fit` prints whatever it infers about the model to
    standard error, and an argument below overrides each inference.

    A classifier's images count as photographs if both sides have 48 pixels or more, or if a brief trial
    shows that the encoder learns their classes much better than the companion. By default, the model
    then runs on 4,000 to 12,000 shifted images, from which all sets are remixed. If the encoder is good and
    you name no other method than the default and no folder, a small bank of 600 to 3,000 does. For small
    images, or if you give `sets`, it runs on `sets` x `set_size` images. Too few sets for an interval are
    refused at the start.

    Args:
        model: A PyTorch module, a timm model or a Transformers image classifier, or the name of one, as
            "hf:NAME", "hf:FOLDER" or "timm:NAME". Or the path of an ONNX file.
            Or a function from float32 N x H x W x C images in [0, 1]
            to logits, probabilities or `(logits, features)`, on JAX arrays, NumPy arrays or PyTorch tensors.
            Or a Flax NNX module, a Linen `(module, variables)`, a `TrainState`, or what `train` or
            `load_onnx` returns. If it gives no features, its logits are used as features.
        images: The seed set: labelled images that the model was not trained on. Give an array; any iterable
            of images, pairs, dicts or batches, such as a `DataLoader`; or the path or address of a folder, a
            CSV table, a COCO file, an array file, Parquet files or tar shards. `Files` chooses a part of one.
        labels: A list, a dict from file names to labels, or a file of them. By default they are read from
            `images`. A segmenter's masks are an N x H x W array, a folder or a COCO file. A
            multi-label model's are an N x K array of 0 and 1, a list of names for each image, a table or a
            COCO file.
        **options: The keywords for the sets and methods, for the labelled data, and for the model.

    Returns:
        An evaluator for this model. Call its `estimate` on each target.
    """
    options["intervals"] = with_default(
        options.get("intervals"), True
    )  # so that too few sets are refused early
    return fit_estimators(make_metaset(model, images, labels, **options))


@with_keywords(Options, GivenData, ModelOptions)
def make_metaset(model: Any, images: Any, labels: Any = None, **options: Any) -> MetaSet:
    """Makes the sample sets, and summarises the models' outputs on each. This is the first half of `fit`.

    Args:
        model: The model, as in `fit`.
        images: The seed set, as in `fit`.
        labels: Its labels, as in `fit`.
        **options: Any keywords of `fit`. Those about estimators become the defaults of `fit_estimators`.

    Returns:
        The meta-set, which holds on to the models and the seed set.
    """
    task, given, data, asked = open_arguments(model, images, labels, options)
    state_devices()
    unshifted = read_unshifted(task, given, data, asked)
    need_encoder, notices = try_opinions(task, asked, unshifted.seed_set)
    config = asked.with_defaults(
        task, unshifted.seed_set.images, need_encoder, task.tuning_for(unshifted.seed_set)
    )
    return _sample(unshifted._replace(notices=unshifted.notices + notices), config)


def fit_estimators(
    metaset: MetaSet,
    *,
    estimators: Sequence[Estimator | Any] | None = None,
    method: str | None = None,
    only: Sequence[str] | None = None,
    intervals: bool | None = None,
    tuning: Mapping[str, Any] | None = None,
    pictures: bool | None = None,
) -> Evaluator:
    """Fits the estimators on a meta-set, and calibrates their intervals. This is the second half of `fit`.

    Call it as often as you like. An argument that is None keeps what `make_metaset` was given. If the
    estimators need columns or shifts that `only` or a good encoder made needless there, the sets are made
    again, and are not stored.

    Args:
        metaset: The result of `make_metaset`.
        estimators: Your own estimators or scikit-learn regressors, as in `fit`.
        method: The estimator behind `Estimate.value`, as in `fit`.
        only: The built-in estimators to fit, as in `fit`.
        intervals: Whether estimates get an interval, as in `fit`.
        tuning: Other values for those tuned constants that do not change the sets' rows.
        pictures: Whether the evaluator's file holds pictures of the sample sets, as in `fit`.

    Returns:
        The evaluator that `fit` gives with the same settings.
    """
    made = ingredients_of(metaset)
    changes = {
        "estimators": estimators,
        "method": method,
        "only": only,
        "intervals": intervals,
        "pictures": pictures,
    }
    changes = {name: value for name, value in changes.items() if value is not None}
    if not made.serves(asked := made.asked.changed(tuning, **changes)):
        made = ingredients_of(metaset := _sample(made.unshifted, replace(asked, metaset=None)))
    config = made.config.changed(tuning, **changes)
    methods = config.methods(made.row_maker.models)
    if estimators:
        try_own_methods(config, made.row_maker.models, made.row_maker.sampler, made.clean)

    # A classifier has one accuracy to learn. A segmenter has a Dice for each label.
    calibration, whole = calibration_for(config, made), with_columns(metaset.table, methods.representations)
    tables = tables_to_learn(whole)
    fitted = {
        label: calibration.fit(methods.estimators, table, whole, label)
        for label, table in track(list(tables.items()), "Fitting the estimators")
    }
    learned = {label: _learned(made, tables[label], label, fitted[label]) for label in tables}
    return Evaluator(_state(config, made, methods, whole, learned, list(fitted.values())))


def open_arguments(
    model: Any, images: Any, labels: Any, options: Mapping[str, Any]
) -> tuple[Task, GivenModel, GivenData, Options]:
    """Groups and checks the arguments of `fit`, collects any records, opens the model and finds its task."""
    asked, given = Options(**of_group(Options, with_images_collected(options))), GivenModel.of(model, options)
    data = GivenData(collected(images), labels, **of_group(GivenData, options))
    task = choose_task(asked.task, given, data)
    task.require(ignore=data.ignore is not None, output_layout=given.output_layout is not None)
    asked.check_for(task)
    return task, given, data, asked


def _sample(unshifted: Unshifted, asked: Config) -> MetaSet:
    task, seed_set, model = asked.task, unshifted.seed_set, unshifted.seed_set.model

    def sampler_for(recipe: Recipe, models: Models) -> Sampler:
        sampler = make_sampler(
            _recipe_with(task, models, recipe), seed_set.images, config.backgrounds, config.seed
        )
        return sharing_programs(sampler, models, config.set_size)

    # The models: the user's, and the second opinions beside it.
    models, notices = _open_opinions(asked, seed_set)
    asked.methods(models)  # Refuses methods that need a model that is not there.
    pretrained = [
        opinion for opinion in among(task.opinions, models) if opinion.learns and not opinion.is_trained
    ]
    config = asked.with_small_bank() if pretrained else asked

    # The clean seed set. The opinions that need no training show on it whether the small bank will do.
    sampler = sampler_for(config.recipe, models)
    try_own_ops(sampler)
    if config.intervals:
        require_enough_sets(config, sampler)
    state_expected_time(config, models, seed_set)
    clean = task.run_clean(seed_set, unshifted.train, config.recipe.balanced)
    notices += unshifted.notices + logged(*task.check_seed_set(seed_set, clean), *sampler.notices)
    clean = _observed(config, models, sampler, clean, trained=False)
    if config is not asked and not any(opinion.suffices(clean, config.tuning) for opinion in pretrained):
        config = asked
        sampler = sampler_for(config.recipe, models)
        state_expected_time(config, models, seed_set)

    # The model's answers show whether the shifts keep the labels.
    recipe, swaps = check_label_rules(config, sampler, model)
    sampler = sampler_for(recipe, models) if swaps else sampler

    # The opinions learn from their reserved images, and the representations from the clean outputs.
    try_own_methods(config, models, sampler, clean)
    identity = partial(identity_of, config, unshifted, models, sampler, clean)
    learn = partial(_learn_from_clean, config, seed_set, models, sampler, clean)
    store, shared = made_once(config.metaset, tolerance_for(models), identity, learn)
    refusals = [Notice(**notice) for notice in shared.description["notices"]]
    skipped = among(task.opinions, shared.description["skipped"])
    models = _with_trained_weights(task, models, shared.arrays)
    clean = _observed(config, models, sampler, clean, trained=True)
    sampler = sampler_for(recipe, models) if refusals else sampler

    # The table: each set is drawn, run through the models and summarised as one row.
    representations = config.methods(models).representations
    reducer = Reducer(
        representations,
        unpack_states(
            "representation", [representation.name for representation in representations], shared.arrays
        ),
    )
    make_rows = row_maker(sampler, models, task.scorer(model), reducer, config.set_size, store)
    table = generate_table(make_rows, config.numbers.tolist(), store)

    made = Ingredients(
        config, asked, unshifted, clean, make_rows, notices + logged(*swaps, *refusals), skipped
    )
    return MetaSet(table, _settings(config, sampler.recipe), made)


def _recipe_with(task: Task, models: Models, recipe: Recipe) -> Recipe:
    """Opinions that learn need seed images of their own. Without them, all go into the sample sets."""
    learns = any(opinion.learns for opinion in among(task.opinions, models))
    return recipe if learns else replace(recipe, companion_images=0)


def _settings(config: Config, recipe: Recipe) -> dict[str, Any]:
    return settings_for_drawing(recipe.to_dict(), recipe._own_ops, config.seed, config.set_size)


def _context(config: Config, seed_set: SeedSet) -> FitContext:
    sizes = config.set_size, config.shifted_images, config.are_photographs
    return FitContext(
        seed_set.model,
        seed_set.images,
        config.recipe,
        *sizes,
        config.required_models,
        config.tuning,
        config.cache,
    )


def _open_opinions(config: Config, seed_set: SeedSet) -> tuple[Models, tuple[Notice, ...]]:
    context = _context(config, seed_set)
    opened = {
        opinion.name: opinion.open(vars(config).get(opinion.name), context)
        for opinion in config.task.opinions
    }
    models = {MAIN: seed_set.model} | {
        name: found for name, found in opened.items() if isinstance(found, Model)
    }
    notices = logged(*(found for found in opened.values() if isinstance(found, Notice)))
    return batched_together(models, seed_set.model.batching), notices


def _observed(config: Config, models: Models, sampler: Sampler, clean: Clean, trained: bool) -> Clean:
    """Adds the seed set's outputs of the opinions that need no training, or of those that have had it."""
    for opinion in among(config.task.opinions, models):
        if opinion.is_trained == trained:
            clean = opinion.observe(models[opinion.name], sampler, clean, config.tuning)
    return clean


def _learn_from_clean(
    config: Config, seed_set: SeedSet, models: Models, sampler: Sampler, clean: Clean
) -> Content:
    """Trains the opinions that are needed, and fits the representations. All rows share the result."""
    opinions, notices, skipped = among(config.task.opinions, models), [], []
    arrays: Arrays = {}
    for opinion in (opinion for opinion in opinions if opinion.is_trained):
        if not config.reads(opinion) and any(other.suffices(clean, config.tuning) for other in opinions):
            skipped.append(opinion.name)
        elif isinstance(trained := opinion.train(sampler, clean, _context(config, seed_set)), Notice):
            notices.append(asdict(trained))
        else:
            arrays |= prefixed(opinion.name, trained)
    models = _with_trained_weights(config.task, models, arrays)
    clean = _observed(config, models, sampler, clean, trained=True)
    arrays |= pack_states("representation", fit_reducer(config.methods(models).representations, clean).states)

    settings = _settings(config, _recipe_with(config.task, models, sampler.recipe))
    return Content({"notices": notices, "skipped": skipped, "settings": settings}, arrays)


def _with_trained_weights(task: Task, models: Models, arrays: Arrays) -> Models:
    """Gives the opinions that are trained their weights, and leaves out those that got none."""
    weights = {opinion.name: under(opinion.name, arrays) for opinion in task.opinions if opinion.is_trained}
    return {
        name: replace(model, params=jax.device_put(weights[name])) if name in weights else model
        for name, model in models.items()
        if weights.get(name, True)
    }


def _learned(made: Ingredients, table: Table, label: int | None, fitted: Fitted) -> Learned:
    """Collects what is known of one label, or of the whole metric if `label` is None."""
    task, images = made.config.task, made.unshifted.seed_set.images
    novelty = {} if (scores := task.novelty_scores(table.columns)) is None else fit_novelty(scores)
    if label is None:
        return Learned(fitted.states, novelty, made.clean.accuracy, fitted.error_quantiles)
    subjects = len(images.labels) if images.subject_ids is None else effective_count(images.subject_ids)
    seed_value, scatter = float(made.clean.value[label]), task.image_scatter(table, fitted.states)
    return Learned(fitted.states, novelty, seed_value, fitted.error_quantiles, scatter, float(subjects))


def _state(
    config: Config,
    made: Ingredients,
    methods: Methods,
    table: Table,
    learned: dict[int | None, Learned],
    fitted: Sequence[Fitted],
) -> EvaluatorState:
    """Collects all that an evaluator keeps."""
    task, clean, sampler, models = config.task, made.clean, made.row_maker.sampler, made.row_maker.models
    errors = overall_errors([of_label.errors for of_label in fitted])
    named = [*(config.only or ()), *(estimator.name for estimator in config.own.estimators)]
    method = config.headline or min(errors, key=lambda name: (name not in named, errors[name]))
    estimator = next(estimator for estimator in methods.estimators if estimator.name == method)
    bias, deviation = _on_unshifted_sets(estimator, table, learned, sampler.recipe)
    if sampler.recipe.shifts:
        # A bank has one unshifted set, so only an error beyond its chance counts.
        by_chance = NORMAL_QUANTILE * spread_at(clean.accuracy) / config.set_size**0.5
        bias *= max(0.0, 1 - float(by_chance / (bias or by_chance)) ** 2)
    record = FitRecord(
        recipe=sampler.recipe.to_dict(),
        seed=config.seed,
        set_size=config.set_size,
        tuning=config.tuning,
        seed_images=len(made.unshifted.seed_set.images.labels),
        seed_accuracy=clean.accuracy,
        seed_class_mix=clean.class_mix.tolist(),
        seed_recall=clean.recall,
        validation_rmse=errors,
        held_out_rmse=overall_errors([of_label.held_out_errors for of_label in fitted]),
        method=method,
        unshifted_bias=bias,
        unshifted_deviation=deviation,
        environment=environment(),
        saves_pictures=bool(config.pictures),
        seed_figures=dict(task.figures(models[MAIN], [(clean.seed, clean.labels)])),
    )
    gallery = None
    if config.only is None:
        gallery = draw_gallery(
            sampler, int(table.numbers.max()) + 1, config.set_size, config.pictures is not False
        )
    small = [
        representation
        for representation in methods.representations
        if representation.name not in BULKY and not representation.by_image
    ]
    states = {method.name: made.row_maker.reducer.states[method.name] for method in methods.representations}
    return EvaluatorState(
        task=task,
        models=models,
        fingerprint=fingerprint_of(task, models),
        methods=methods,
        representation_states=task.states_for_targets(states, models, clean, config.tuning),
        learned=learned,
        metaset=select_rows(replace(with_columns(table, small), hits=None, counts=None), table.numbers >= 0),
        record=record,
        notices=made.notices,
        gallery=gallery,
        overlap_keys=made.unshifted.overlap_keys,
        own_ops=sampler.recipe._own_ops,
    )


def _on_unshifted_sets(
    estimator: Estimator, table: Table, learned: dict[int | None, Learned], recipe: Recipe
) -> tuple[float, float]:
    """Returns an estimator's mean error and its standard deviation there, averaged over the labels.

    A bank's remixes are left out. They differ by their class mixes, and not as usual days do.
    """
    clean, found = select_rows(table, table.numbers == UNSHIFTED if recipe.shifts else table.numbers < 0), []
    for label, of_label in learned.items():
        if len(sets := sets_with_label(clean, label)):
            estimates = predict(estimator, sets, of_label.states[estimator.name])
            found.append((np.mean(estimates - sets.accuracy), estimates.std()))
    bias, deviation = np.mean(found or [(0, 0)], axis=0).tolist()
    return bias, deviation
