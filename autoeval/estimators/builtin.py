"""The built-in estimators for accuracy. A released version of an estimator must never change."""

import numpy as np
from jaxtyping import Float

from autoeval.core.storage import Arrays
from autoeval.estimators.agreement import AGREES, led_by_agreement
from autoeval.estimators.base import Estimator
from autoeval.estimators.ensemble import ensemble
from autoeval.estimators.linear import linear
from autoeval.estimators.network import network
from autoeval.representations.features import THRESHOLDS


def direct(name: str, column: str) -> Estimator:
    """Makes an estimator from a score that already estimates the metric. One by image is averaged."""

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        return columns[column].reshape(len(columns[column]), -1).mean(axis=1)

    return Estimator(name, predict, requires=[column])


def regression_on(representation: str) -> Estimator:
    return linear(f"linear_{representation}", representation)


PAPER_ESTIMATORS = (
    *(direct(f"threshold_{level}", f"confident/{level}") for level in THRESHOLDS),
    linear("linear", "fd"),
    network("mlp"),
)

DEFAULT = ensemble("ensemble")

# If a fit has an encoder, the first takes the default's place, and the second is added.
WITH_ENCODER = led_by_agreement(ensemble(DEFAULT.name, image_columns=("signals", "encoder_signals")))
ENCODER_AGREEMENT = direct("encoder_agreement", AGREES)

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
