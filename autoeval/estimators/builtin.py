"""The built-in estimators for accuracy. A released version of an estimator must never change."""

from autoeval.estimators.base import Estimator
from autoeval.estimators.ensemble import ensemble
from autoeval.estimators.linear import linear
from autoeval.estimators.network import network
from autoeval.representations.features import THRESHOLDS


def direct(name: str, column: str) -> Estimator:
    """Makes an estimator that returns a column unchanged, for scores that already estimate the metric."""
    return Estimator(name, lambda columns, state: columns[column], requires=[column])


def regression_on(representation: str) -> Estimator:
    return linear(f"linear_{representation}", representation)


PAPER_ESTIMATORS = (
    *(direct(f"threshold_{level}", f"confident/{level}") for level in THRESHOLDS),
    linear("linear", "fd"),
    network("mlp"),
)

DEFAULT = ensemble("ensemble")

# The estimators that every classifier's evaluator has. `representations/` explains the scores.
ESTIMATORS = (
    DEFAULT,
    *PAPER_ESTIMATORS,
    direct("average_confidence", "average_confidence"),
    direct("doc", "doc"),
    direct("atc_mc", "atc/confidence"),
    direct("atc_ne", "atc/entropy"),
    direct("cot", "transport/cot"),
    direct("cott", "transport/cott"),
    *map(
        regression_on, ("entropy", "nuclear_norm", "dispersion", "mde", "mano", "mmd", "sliced_wasserstein")
    ),
)
