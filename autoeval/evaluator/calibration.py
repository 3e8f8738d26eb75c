"""Finds shifts that an estimator has not seen, to calibrate its interval on."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np

from autoeval.core.storage import Arrays
from autoeval.estimators.base import Estimator, predict
from autoeval.estimators.intervals import FOLDS, Trials, hold_out_families
from autoeval.estimators.selection import sets_with_label
from autoeval.evaluator.generating import Generated, sampler_for
from autoeval.metaset.generate import generate_table
from autoeval.metaset.host_rows import row_maker
from autoeval.metaset.table import Table
from autoeval.shifts.plan import VALIDATION_EVERY
from autoeval.shifts.recipe import Recipe, as_recipe

_FEWEST_SETS, _MOST_SETS = 20, 100

# From an estimator, its fitted state, and a label with its table, to the estimator's trials on that label.
TrialMaker = Callable[[Estimator, Arrays, int | None, Table], Trials]


def unseen_trials(generated: Generated) -> TrialMaker:
    """A broad recipe holds out its own families. A narrow one has too few, so the default recipe serves."""
    numbers, key = generated.table.numbers, jax.random.key(generated.settings.seed)
    if _has_many_families(generated.sampler.recipe):
        contents = generated.sampler.contents(numbers)
        return lambda estimator, state, label, table: hold_out_families(
            estimator, table, contents.of(np.isin(numbers, table.numbers)), key
        )
    others = _default_recipes_sets(generated)

    def on_others(estimator: Estimator, state: Arrays, label: int | None, table: Table) -> Trials:
        tried = sets_with_label(others, label)
        return Trials(predict(estimator, tried, state) if len(tried) else np.zeros(0), tried.accuracy)

    return on_others


def _has_many_families(recipe: Recipe) -> bool:
    families = {step.family or step.operation.name for step in recipe.steps if step.probability}
    return bool(recipe.validation_images) and len(families) >= 2 * FOLDS


def _default_recipes_sets(generated: Generated) -> Table:
    """Some of its validation sets, under the label rules of the narrow recipe."""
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
