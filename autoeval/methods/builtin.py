"""The built-in representations and estimators for classifiers. Released versions never change."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from autoeval.core.storage import Arrays
from autoeval.metaset.representation import Representation
from autoeval.methods.confidence import CONFIDENCE
from autoeval.methods.distances import DISTANCES, SPREAD
from autoeval.methods.ensemble import ensemble, with_fallback
from autoeval.methods.estimator import Estimator
from autoeval.methods.paper import PAPER_REPRESENTATIONS, THRESHOLDS, linear, network
from autoeval.methods.probe import led_by_agreement
from autoeval.methods.signals import SIGNALS
from autoeval.methods.transport import TRANSPORT

# The representations that every classifier's evaluator has.
REPRESENTATIONS = (*PAPER_REPRESENTATIONS, *CONFIDENCE, TRANSPORT, *SPREAD, *DISTANCES, SIGNALS)

# These columns are large, so an evaluator drops them after fitting. It also drops those with `by_image`.
BULKY = ("covariance", "covariance_unscaled", "semi_structured")


def direct(name: str, column: str) -> Estimator:
    """Makes an estimator from a score that already estimates the metric. One by image is averaged."""

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        return columns[column].reshape(len(columns[column]), -1).mean(axis=1)

    return Estimator(name, predict, requires=[column])


def regression_on(representation: str, by_image: bool = False) -> Estimator:
    return linear(f"linear_{representation}", representation, by_image)


PAPER_ESTIMATORS = (
    *(direct(f"threshold_{level}", f"confident/{level}") for level in THRESHOLDS),
    linear("linear", "fd"),
    network("mlp"),
)

DEFAULT = ensemble("ensemble")

# The paper's networks take seconds to fit, and the other estimators far less.
SLOW_TO_FIT = ("mlp", "authors_mlp")


# A fit with an encoder or a companion has a later version of the default, which weighs their opinion.
def default_with_encoder(joined: Representation | None = None) -> Estimator:
    learned = ensemble(DEFAULT.name, image_columns=("signals", "encoder_signals"), joined=joined)
    return replace(led_by_agreement(learned), version=3)


def default_with_companion(other_signals: Sequence[str], joined: Representation | None = None) -> Estimator:
    """`other_signals` are the entries of `signals` that do not read the companion."""
    columns = [f"signals/{name}" for name in other_signals]
    fallback = ensemble(DEFAULT.name, image_columns=columns, joined=joined)
    return replace(with_fallback(ensemble(DEFAULT.name, joined=joined), fallback), version=3)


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
