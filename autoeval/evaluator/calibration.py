"""Finds shifts that an estimator has not seen, to calibrate its interval on."""

from dataclasses import replace

import jax
import numpy as np

from autoeval.core.progress import track
from autoeval.core.storage import Arrays
from autoeval.estimators.base import Estimator, predict_accuracy
from autoeval.estimators.intervals import FOLDS, Trials, hold_out_families
from autoeval.evaluator.preparation import Prepared
from autoeval.metaset.real import RealRows
from autoeval.shifts.built_in import WIDE
from autoeval.shifts.plan import VALIDATION_EVERY
from autoeval.shifts.recipe import Recipe

_FEWEST_SETS, _MOST_SETS = 20, 100
_SET_SIZE = 200


def has_many_families(recipe: Recipe) -> bool:
    families = {step.family or step.operation.name for step in recipe.steps if step.probability}
    return bool(recipe.validation_images) and len(families) >= 2 * FOLDS


def validation_numbers(sets: int) -> list[int]:
    """The sets of a broad recipe to try, beside so many of a narrow one."""
    count = int(np.clip(sets // VALIDATION_EVERY, _FEWEST_SETS, _MOST_SETS))
    return [index * VALIDATION_EVERY - 1 for index in range(1, count + 1)]


def unseen_trials(estimator: Estimator, state: Arrays, prepared: Prepared, row_of: RealRows) -> Trials:
    """A broad recipe holds out its own families. A narrow one has too few, and is tried on `wide` sets."""
    recipe, table = prepared.sampler.recipe, prepared.table
    if has_many_families(recipe):
        contents = prepared.sampler.contents(table.numbers)
        return hold_out_families(estimator, table, contents, jax.random.key(prepared.seed))

    wide = replace(WIDE, small=0, companion_images=recipe.companion_images, balanced=recipe.balanced)
    sampler = prepared.sampler_for(recipe._restrict(wide))
    trials = []
    for number in track(validation_numbers(len(table)), "Calibrating the interval"):
        drawn, name = sampler.draw(number, _SET_SIZE), "a calibration set"
        columns = {
            key: value[None] for key, value in row_of(drawn.images, name, prepared.clean.class_mix).items()
        }
        hits = prepared.classifier.alone.outputs(drawn.images, name).logits.argmax(axis=1) == drawn.labels
        trials.append((predict_accuracy(estimator, columns, state).item(), hits.mean()))
    return Trials(*np.transpose(trials))
