"""The built-in estimators. A released version never changes."""

from autoeval.estimators.base import Estimator
from autoeval.estimators.ensemble import ensemble
from autoeval.estimators.linear import linear
from autoeval.estimators.network import network
from autoeval.representations.features import THRESHOLDS


def direct(name: str, column: str) -> Estimator:
    """For a representation, or an entry of one, that is an estimate as it stands."""
    return Estimator(name, lambda columns, state: columns[column], requires=[column])


def regression_on(representation: str) -> Estimator:
    return linear(f"linear_{representation}", representation)


PAPER_ESTIMATORS = (
    *(direct(f"threshold_{level}", f"confident/{level}") for level in THRESHOLDS),
    linear("linear", "fd"),
    network("mlp"),
)

DEFAULT = ensemble("ensemble")

# Those that every evaluator has.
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
