"""The built-in estimators. A released version never changes."""

from autoeval.estimators.base import Estimator
from autoeval.estimators.ensemble import ensemble
from autoeval.estimators.linear import linear
from autoeval.estimators.network import network
from autoeval.representations.features import THRESHOLDS


def direct(name: str, representation: str, index: int = 0) -> Estimator:
    """A score that is an accuracy as it stands."""
    return Estimator(name, lambda columns, state: columns[representation][:, index])


def regression_on(representation: str) -> Estimator:
    return linear(f"linear_{representation}", representation)


PAPER_ESTIMATORS = (
    *(direct(f"threshold_{level}", "confident", index) for index, level in enumerate(THRESHOLDS)),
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
    direct("atc_mc", "atc", 0),
    direct("atc_ne", "atc", 1),
    direct("cot", "transport", 0),
    direct("cott", "transport", 1),
    *map(
        regression_on, ("entropy", "nuclear_norm", "dispersion", "mde", "mano", "mmd", "sliced_wasserstein")
    ),
)
