"""Finds shifts that an estimator has not seen, to calibrate its interval on."""

from dataclasses import replace

import jax
import numpy as np

from autoeval.estimators.base import Estimator, predict_accuracy
from autoeval.estimators.intervals import FOLDS, Trials, hold_out_families
from autoeval.metaset.real import RealRows
from autoeval.preparation import Prepared
from autoeval.progress import track
from autoeval.shifts.built_in import WIDE
from autoeval.shifts.plan import VALIDATION_EVERY
from autoeval.storage import Arrays

_FEWEST_SETS, _MOST_SETS = 20, 100
_SET_SIZE = 200


def unseen_trials(estimator: Estimator, state: Arrays, prepared: Prepared, row_of: RealRows) -> Trials:
    """A broad recipe holds out its own families. A narrow one has too few, and is tried on `wide` sets."""
    recipe, table = prepared.sampler.recipe, prepared.table
    if (
        recipe.validation_images
        and len({step.family or step.operation.name for step in recipe.steps if step.probability})
        >= 2 * FOLDS
    ):
        contents = prepared.sampler.contents(table.numbers)
        return hold_out_families(estimator, table, contents, jax.random.key(prepared.seed))

    wide = replace(WIDE, small=0, companion_images=recipe.companion_images, balanced=recipe.balanced)
    sampler = prepared.sampler_for(recipe._restrict(wide))
    sets = int(np.clip(len(table) // VALIDATION_EVERY, _FEWEST_SETS, _MOST_SETS))
    trials = []
    for index in track(range(1, sets + 1), "Calibrating the interval"):
        drawn, name = sampler.draw(index * VALIDATION_EVERY - 1, _SET_SIZE), "a calibration set"
        columns = {
            key: value[None] for key, value in row_of(drawn.images, name, prepared.clean.class_mix).items()
        }
        hits = prepared.classifier.alone.outputs(drawn.images, name).logits.argmax(axis=1) == drawn.labels
        trials.append((predict_accuracy(estimator, columns, state).item(), hits.mean()))
    return Trials(*np.transpose(trials))
