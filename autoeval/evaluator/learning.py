"""The second half of `fit`: from a meta-set to estimators and an interval."""

from typing import NamedTuple

import jax

from autoeval.core.storage import Arrays
from autoeval.estimators.builtin import DEFAULT
from autoeval.estimators.coverage import fit_coverage
from autoeval.estimators.ensemble import set_scores
from autoeval.estimators.intervals import calibrate
from autoeval.estimators.selection import fit_estimators
from autoeval.evaluator.calibration import unseen_trials
from autoeval.evaluator.preparation import Prepared
from autoeval.metaset.real import RealRows


class Learned(NamedTuple):
    """`states` and `errors` are by estimator. `labels` is what a segmenter's evaluator knows of each."""

    states: dict[str, Arrays]
    errors: dict[str, float]
    method: str
    reach: float | None
    coverage: Arrays
    labels: Arrays


def learn_accuracy(prepared: Prepared, row_of: RealRows) -> Learned:
    """Without the default estimator, as in the paper's experiment, validation chooses."""
    table, estimators = prepared.table, prepared.methods.estimators
    states, errors = fit_estimators(estimators, table, jax.random.key(prepared.seed))
    if DEFAULT not in estimators:
        return Learned(states, errors, min(errors, key=errors.__getitem__), None, {}, {})
    reach = calibrate(unseen_trials(DEFAULT, states[DEFAULT.name], prepared, row_of))
    return Learned(states, errors, DEFAULT.name, reach, fit_coverage(set_scores(table.columns)), {})
