"""Tests estimators on shifts that they were not fitted on. Their errors there calibrate their intervals."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import jax
import numpy as np

from autoeval.core.errors import one_line
from autoeval.core.storage import Arrays
from autoeval.estimators.base import Estimator
from autoeval.estimators.builtin import SLOW_TO_FIT
from autoeval.estimators.intervals import (
    Trials,
    calibrate,
    has_many_families,
    hold_out_families,
    trials_on,
)
from autoeval.estimators.selection import fit_estimators, sets_with_label
from autoeval.evaluator.generating import Generated, sampler_for
from autoeval.metaset.generate import generate_table, row_maker
from autoeval.metaset.table import Table
from autoeval.shifts.plan import VALIDATION_EVERY
from autoeval.shifts.recipe import as_recipe
from autoeval.shifts.sampler import SetContents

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
