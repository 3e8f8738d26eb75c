"""Learns each label's Dice from its own table, as a classifier's accuracy is learned."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np

from autoeval.core.progress import track
from autoeval.core.storage import Arrays, prefixed
from autoeval.estimators.base import predict_accuracy
from autoeval.estimators.by_label import Lesson, label_table, label_tables, overall_errors
from autoeval.estimators.coverage import fit_coverage
from autoeval.estimators.expected_counts import DEFAULT_FOR_DICE, expected_counts, set_scores
from autoeval.estimators.intervals import Trials, calibrate, hold_out_families, spread_at
from autoeval.estimators.selection import fit_estimators
from autoeval.evaluator.calibration import has_many_families, validation_numbers
from autoeval.evaluator.learning import Learned
from autoeval.evaluator.preparation import Prepared
from autoeval.metaset.generate import generate_table
from autoeval.metaset.host_rows import row_maker
from autoeval.metaset.table import Table, select_rows
from autoeval.representations.masks import MASK_SIGNALS, CleanMasks
from autoeval.shifts.built_in import IMAGING
from autoeval.shifts.plan import is_validation


def learn_dice(prepared: Prepared) -> Learned:
    """Arrays are named after their label's number."""
    clean, key = prepared.clean, jax.random.key(prepared.seed)
    assert isinstance(clean, CleanMasks)
    trials_of, subjects = _trial_maker(prepared), prepared.seed_subjects
    states: dict[str, Arrays] = {each.name: {} for each in prepared.methods.estimators}
    coverage: Arrays = {}
    labels: Arrays = {}
    errors = []
    for label, table in track(list(label_tables(prepared.table).items()), "Learning each label's Dice"):
        own_states, own_errors = fit_estimators(prepared.methods.estimators, table, key)
        default = own_states[DEFAULT_FOR_DICE.name]
        reach, scatter = calibrate(trials_of(table, label, default)), _scatter(table, default)
        for name, state in own_states.items():
            states[name] |= prefixed(str(label), state)
        errors.append(own_errors)
        coverage |= prefixed(str(label), fit_coverage(set_scores(table.columns)))
        lesson = Lesson(clean.dice[label], reach, scatter, subjects)
        labels |= prefixed(str(label), {name: np.asarray(value) for name, value in lesson._asdict().items()})
    return Learned(states, overall_errors(errors), DEFAULT_FOR_DICE.name, None, coverage, labels)


def _trial_maker(prepared: Prepared) -> Callable[[Table, int, Arrays], Trials]:
    """A broad recipe holds out its own families. A narrow one is tried on `imaging` sets."""
    recipe, numbers = prepared.sampler.recipe, prepared.table.numbers
    if has_many_families(recipe):
        contents = prepared.sampler.contents(numbers)

        def held_out(table: Table, label: int, state: Arrays) -> Trials:
            own = contents.of(np.isin(numbers, table.numbers))
            return hold_out_families(DEFAULT_FOR_DICE, table, own, jax.random.key(prepared.seed))

        return held_out

    sampler = prepared.sampler_for(recipe._restrict(replace(IMAGING, small=0)))
    make_rows = row_maker(sampler, prepared.classifier, prepared.reducer, prepared.set_size)
    others = generate_table(make_rows, validation_numbers(len(numbers)))

    def on_others(table: Table, label: int, state: Arrays) -> Trials:
        if not len(tried := label_table(others, label)):
            return Trials(np.zeros(0), np.zeros(0))
        return Trials(predict_accuracy(DEFAULT_FOR_DICE, tried.columns, state), tried.accuracy)

    return on_others


def _scatter(table: Table, state: Arrays) -> float:
    """How far one image moves the error of a validation set's total, as `interval` takes it."""
    tested = select_rows(table, np.asarray(is_validation(table.numbers)))
    assert tested.hits is not None

    def pulls(counts: np.ndarray) -> np.ndarray:
        areas = 2 * counts[..., 0] + counts[..., 1] + counts[..., 2]
        usual = np.maximum(areas.mean(axis=1, keepdims=True), 1e-30)
        return (2 * counts[..., 0] - 2 * counts[..., 0].mean(axis=1, keepdims=True) * areas / usual) / usual

    errors = pulls(expected_counts(state, tested.columns[MASK_SIGNALS.name])) - pulls(tested.hits)
    return float(np.sqrt(np.mean(errors.var(axis=1, ddof=1) / spread_at(tested.accuracy) ** 2)))
