"""Checks before a fit's long work: its opinions, size, label rules, the user's parts and its duration."""

import logging
import timeit
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from autoeval.core.defaults import is_auto, is_photograph, with_default
from autoeval.core.errors import InputError, Notice, listed, logged, report_guess
from autoeval.core.storage import Arrays
from autoeval.data.images import Images, to_float
from autoeval.data.sampling import class_by_class, sample_order
from autoeval.evaluator.config import Config, Options, set_numbers
from autoeval.metaset.identity import models_read_by
from autoeval.metaset.reducer import fit_reducer
from autoeval.metaset.representation import Clean, Representation
from autoeval.metaset.summarise import IMAGES_KEPT
from autoeval.metaset.table import Table, described_by, select_rows
from autoeval.metaset.targets import Summariser
from autoeval.methods.builtin import needed_for
from autoeval.methods.estimator import Estimator, columns_for, fit_states, predict, tables_to_learn
from autoeval.methods.intervals import FEWEST_TRIALS, error_scales, has_many_families, sets_to_test
from autoeval.methods.tuning import has_a_rare_class
from autoeval.models.host import user_error
from autoeval.models.model import MAIN, Model, Models, outputs_of
from autoeval.models.outputs import Outputs
from autoeval.shifts.ops.op import Op
from autoeval.shifts.recipe import Recipe, as_recipe
from autoeval.shifts.sampler import Sampler, SeedImages
from autoeval.tasks.task import SeedSet, Task

_MOST_SETS = 1000
# The trials are small, so a smaller lead may be chance.
_CLEAR_LEAD = 0.1


def try_opinions(task: Task, options: Options, seed_set: SeedSet) -> tuple[bool, tuple[Notice, ...]]:
    """Says whether small images need the slowest opinion, by brief trials on the seed set."""
    images, tuning = seed_set.images, options.tuned()
    learners = [opinion for opinion in task.opinions if opinion.learns]
    reserves = as_recipe(with_default(options.recipe, task.recipe)).companion_images
    is_open = options.companion and is_auto(options.encoder)
    if not (learners and reserves and is_open) or is_photograph(*images.images.shape[1:3]):
        return False, ()
    if len(learners) == 1:
        return not learners[0].is_trained, ()
    if has_a_rare_class((counts := np.bincount(images.labels)).tolist()) and counts.all():
        # Guessing is nearly always right then, so the trials get as many images of each class.
        equal = class_by_class(sample_order(len(images.labels)), images.labels)[: 2 * counts.min()]
        images = SeedImages(images.images[equal], images.labels[equal])
    guessing = np.bincount(images.labels).max() / len(images.labels)
    quick, slow = (
        partial(opinion.trial, seed_set.model, images, tuning) for opinion in (learners[0], learners[-1])
    )
    if not isinstance(first := quick(), float) or first >= guessing + tuning.good_trial * (1 - guessing):
        return False, ()
    if isinstance(second := slow(), Notice):
        return False, logged(second)
    return second is not None and second > first + _CLEAR_LEAD, ()


def require_enough_sets(config: Config, sampler: Sampler) -> None:
    """Refuses a fit whose intervals would all be the whole range."""

    def tested(numbers: Int[np.ndarray, " sets"]) -> list[int]:
        return sets_to_test(sampler.contents(numbers, config.set_size), numbers).tolist()

    if not has_many_families(sampler.recipe) or len(tested(config.numbers)) >= FEWEST_TRIALS:
        return
    enough = tested(set_numbers(_MOST_SETS))[FEWEST_TRIALS - 1 :]
    remedy = (
        f"Give `sets` or --sets {enough[0] + 1} or more"
        if enough
        else "Make fewer of the recipe's sets small"
    )
    if config.validation_sets:
        remedy = f"Give more `validation_sets` than {config.validation_sets}"
    raise InputError(
        f"With {config.sets:,} sets, too few are left to test the estimates on, so every interval would "
        f"run from 0 to 100%. {remedy}. A few hundred sets give much narrower intervals."
    )


def check_label_rules(config: Config, sampler: Sampler, model: Model) -> tuple[Recipe, list[Notice]]:
    """Switches off the ops that swap classes, unless the user has said what they do to labels."""
    recipe, share = config.recipe, config.tuning.rule_check_share
    images = int(config.shifted_images * share)
    if not (swaps := config.task.label_swaps(sampler, model.in_float32, images) if share else {}):
        return recipe, []
    ruled = {*dict(recipe.rules), *(op.name for op in recipe._own_ops)}
    steps = [
        replace(step, probability=0) if step.op in swaps.keys() - ruled else step for step in recipe.steps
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
    if not any(step.probability for step in steps):
        raise InputError(f"{notices[0].message} No other op is left.")
    return replace(recipe, steps=steps), notices


def try_own_ops(sampler: Sampler) -> None:
    image = jax.ShapeDtypeStruct(sampler.images.shape[1:], jnp.float32)
    for op in (step.op for step in sampler.recipe.steps if isinstance(step.op, Op) and step.probability):
        with blaming(f"The op {op.name}"):
            shape = jax.eval_shape(op.apply, image, jnp.float32(0), jax.random.key(0)).shape
        if shape != image.shape:
            raise InputError(f"The op {op.name} turned the shape {image.shape} into {shape}.")


def try_own_methods(config: Config, models: Models, sampler: Sampler, clean: Clean) -> None:
    """Computes the user's representations on one unshifted set, and fits their estimators on copies of it."""
    methods = config.methods(models)
    own = [
        representation
        for representation in methods.representations
        if representation in config.own.representations
    ]
    estimators = [estimator for estimator in methods.estimators if estimator in config.own.estimators]
    if not own and not estimators:
        return
    chosen = np.resize(sample_order(len(sampler.images)), min(config.set_size, IMAGES_KEPT))

    def try_with(built_in: Sequence[Representation]) -> None:
        stand_ins = models_read_by([*own, *built_in], models)
        outputs = outputs_of(stand_ins, sampler.images[chosen], "the labelled images")
        row: Arrays = {}
        for method in own:
            with blaming(f"The representation {method.name}"):
                row |= _row_of([method], clean, outputs)
        row |= _row_of(built_in, clean, outputs) if built_in else {}

        scorer = config.task.scorer(models[MAIN])
        counts = scorer.count(outputs, sampler.source.labels[chosen])
        table = _made_up_table(row, np.asarray(scorer.hits(counts)), np.asarray(counts), clean, config)
        table = next(iter(tables_to_learn(described_by(table, [*own, *built_in])).values()))
        for estimator in estimators:
            # Rows that are copies of one may be too alike for a decomposition.
            with blaming(f"The estimator {estimator.name}"), suppress(np.linalg.LinAlgError):
                _try_estimator(estimator, table)

    built_in = [representation for representation in methods.representations if representation not in own]
    named = needed_for(estimators, built_in)
    try:
        try_with(named)  # All columns would take seconds to compile.
    except InputError as error:
        may_read_more = isinstance(error.__cause__, KeyError) and len(named) < len(built_in)
        if not may_read_more:
            raise
        try_with(built_in)


@contextmanager
def blaming(part: str) -> Iterator[None]:
    """Turns any failure into an `InputError` that names the part and the line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # It is the user's code.
        raise user_error(f"{part} fails", error) from error


def _row_of(representations: Sequence[Representation], clean: Clean, outputs: Outputs) -> Arrays:
    return Summariser(fit_reducer(representations, clean)).of_outputs(outputs, "the labelled images").row


def _made_up_table(row: Arrays, hits: np.ndarray, counts: np.ndarray, clean: Clean, config: Config) -> Table:
    """Makes a table of the real one's form. Its rows are one real row, changed a little at random."""
    numbers, rng = set_numbers(min(config.sets, _MOST_SETS)), np.random.default_rng(0)

    def varied(value: np.ndarray) -> np.ndarray:
        # One number for each set keeps a covariance symmetric.
        shape = (len(numbers), *(value.shape if value.ndim == 1 else [1] * value.ndim))
        return (value * rng.uniform(0.5, 0.99, shape) + rng.uniform(0, 0.01, shape)).astype(np.float32)

    accuracy = rng.uniform(0.1, 0.9, (len(numbers), *np.shape(clean.value)))
    hits, counts = (np.repeat(array[None], len(numbers), axis=0) for array in (hits, counts.sum(axis=0)))
    table = Table(numbers, accuracy, {name: varied(value) for name, value in row.items()}, hits, counts)
    if hits.dtype == bool:
        return replace(table, hits=rng.random(hits.shape) < accuracy[:, None])
    return table


def _try_estimator(estimator: Estimator, table: Table) -> None:
    """Fits an estimator, and then uses it as on a target."""
    state = fit_states([estimator], table, jax.random.key(0))[0][estimator.name]
    row = select_rows(table, np.array([0]))
    error_scales(estimator, row, state, predict(estimator, row, state))
    if estimator.by_image and np.ndim(estimator.by_image(columns_for(estimator, row), state)) != 2:
        raise InputError(f"The by_image step of {estimator.name} must return a sets x images array.")


_LONG_MINUTES = 20

# Compiling and fitting the estimators take about this long, whatever the models.
_OTHER_MINUTES = 0.5

# What the representations take for each logit of each set, on two cores. It matters for thousands of classes.
_SECONDS_A_LOGIT = 4e-7


def state_expected_time(config: Config, models: Models, seed_set: SeedSet) -> None:
    """Tells the user how long the fit will take. Nothing else depends on this measurement."""
    small = {opinion.name for opinion in config.task.opinions if opinion.is_trained}
    images, shifted, has_bank = seed_set.images.images, config.shifted_images, bool(config.recipe.shifts)
    seconds = sum(_seconds_an_image(model, images) for name, model in models.items() if name not in small)
    uses_one_device = has_bank or any(model.on_host for model in models.values())
    devices = jax.process_count() if uses_one_device else jax.device_count()
    minutes = _OTHER_MINUTES + seconds * (shifted / devices + len(images)) / 60
    for_classes = _SECONDS_A_LOGIT * config.sets * config.set_size * seed_set.model.classes / 60 / devices
    minutes += for_classes
    classes = f" and {seed_set.model.classes:,} classes" if for_classes > 1 else ""
    duration = "a minute" if minutes < 1.5 else f"{minutes:,.0f} minutes"
    message = f"This may take about {duration}, for {shifted:,} shifted images{classes}."
    if minutes < _LONG_MINUTES or has_bank:
        report_guess(message)
    else:
        logging.getLogger("autoeval").warning(
            f"{message} For a first answer, ask for fewer and smaller sets, such as 100 of "
            f"{min(50, config.task.set_size // 2)} images."
        )


def _seconds_an_image(model: Model, images: Images) -> float:
    batch = to_float(images[np.arange(model.batch_size) % len(images)])
    # The first call compiles.
    return min(timeit.repeat(lambda: model.run(batch), number=1, repeat=2)) / len(batch)
