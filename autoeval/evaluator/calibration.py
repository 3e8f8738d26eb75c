"""Tests an estimator on shifts that it was not fitted on. Its errors there calibrate the interval."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np

from autoeval.core.storage import Arrays
from autoeval.estimators.base import Estimator
from autoeval.estimators.intervals import FOLDS, calibrate, hold_out_families, trials_on
from autoeval.estimators.selection import sets_with_label
from autoeval.evaluator.generating import Generated, sampler_for
from autoeval.metaset.generate import generate_table, row_maker
from autoeval.metaset.table import Table
from autoeval.shifts.plan import VALIDATION_EVERY
from autoeval.shifts.recipe import Recipe, as_recipe

_FEWEST_SETS, _MOST_SETS = 20, 100

# Takes an estimator, its fitted state, a label and that label's table. Returns the quantile of its errors.
Calibrator = Callable[[Estimator, Arrays, int | None, Table], float]


def make_calibrator(generated: Generated) -> Calibrator:
    """Returns a function that measures an estimator's errors on unseen shifts.

    With a broad recipe, its families of shifts are held out in turn. A narrow recipe has too few families for
    that, so the estimator is tested on sets from the task's default recipe.
    """
    recipe, settings, numbers = generated.sampler.recipe, generated.settings, generated.table.numbers
    if not _has_many_families(recipe):
        others = _default_recipes_sets(generated)
        return lambda estimator, state, label, table: calibrate(
            trials_on(estimator, sets_with_label(others, label), state)
        )
    contents, key = generated.sampler.contents(numbers, settings.set_size), jax.random.key(settings.seed)
    return lambda estimator, state, label, table: calibrate(
        hold_out_families(estimator, table, contents.of(np.isin(numbers, table.numbers)), key)
    )


def _has_many_families(recipe: Recipe) -> bool:
    families = {step.family or step.operation.name for step in recipe.steps if step.probability}
    return bool(recipe.validation_images) and len(families) >= 2 * FOLDS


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
