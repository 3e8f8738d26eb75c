"""Groups of representations and estimators: the built-in ones for classifiers, and the user's."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays
from autoeval.metaset.representation import Representation
from autoeval.methods.confidence import CONFIDENCE
from autoeval.methods.distances import ATC_DIST, DISTANCES, SEMI_STRUCTURED, SPREAD
from autoeval.methods.estimator import Estimator, as_estimator
from autoeval.methods.paper import (
    PAPER_REPRESENTATIONS,
    THRESHOLDS,
    UNSCALED,
    UNSCALED_STATISTICS,
    authors_network,
    linear,
    network,
)
from autoeval.methods.transport import TRANSPORT
from autoeval.methods.tuning import Tuning

# The representations that every classifier's evaluator has, beside the signals.
REPRESENTATIONS = (*PAPER_REPRESENTATIONS, *CONFIDENCE, TRANSPORT, *SPREAD, *DISTANCES)

# These columns are large, so an evaluator drops them after fitting. It also drops those with `by_image`.
BULKY = ("covariance", "covariance_unscaled", "semi_structured")


class Methods(NamedTuple):
    representations: tuple[Representation, ...] = ()
    estimators: tuple[Estimator, ...] = ()


def direct(name: str, column: str) -> Estimator:
    """Makes an estimator from a score that already estimates the metric. One by image is averaged."""

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        return columns[column].reshape(len(columns[column]), -1).mean(axis=1)

    return Estimator(name, predict, requires=[column])


def regression_on(representation: str, by_image: bool = False) -> Estimator:
    return linear(f"linear_{representation}", representation, by_image)


# The paper's networks take seconds to fit, and the other estimators far less.
SLOW_TO_FIT = ("mlp", "authors_mlp")


def baselines(tuning: Tuning) -> tuple[Estimator, ...]:
    """Makes the published estimators that every classifier's evaluator has, beside the default."""
    regressed = ("entropy", "nuclear_norm", "dispersion", "mde", "mano", "mmd", "sliced_wasserstein")
    return (
        *(direct(f"threshold_{level}", f"confident/{level}") for level in THRESHOLDS),
        linear("linear", "fd"),
        network("mlp", tuning),
        direct("average_confidence", "average_confidence"),
        direct("doc", "doc"),
        direct("atc_mc", "atc/confidence"),
        direct("atc_ne", "atc/entropy"),
        direct("cot", "transport/cot"),
        direct("cott", "transport/cott"),
        *map(regression_on, regressed),
    )


def own_methods(representations: Sequence[Representation], estimators: Sequence[Any]) -> Methods:
    """Checks the user's methods. Each representation also gets a linear estimator, to appear in results."""
    estimators = list(map(as_estimator, estimators)) if isinstance(estimators, list | tuple) else estimators
    for given, kind in ((representations, Representation), (estimators, Estimator)):
        if not isinstance(given, Sequence) or not all(isinstance(part, kind) for part in given):
            raise InputError(f"{kind.__name__.lower()}s must be a list of autoeval.{kind.__name__} values.")
    regressions = (
        regression_on(representation.name, representation.by_image) for representation in representations
    )
    return Methods(tuple(representations), (*regressions, *estimators))


def needed_for(
    estimators: Sequence[Estimator], representations: Sequence[Representation]
) -> list[Representation]:
    """Picks the representations that the estimators read. One that names none may read any."""
    names = {name.partition("/")[0] for estimator in estimators for name in estimator.requires}
    reads_any = any(not estimator.requires for estimator in estimators)
    return [representation for representation in representations if reads_any or representation.name in names]


def joined(groups: Iterable[Methods]) -> Methods:
    representations, estimators = zip(*groups, strict=True)
    return Methods(tuple(chain(*representations)), tuple(chain(*estimators)))


def check_names(methods: Methods, columns: Iterable[str] = (), estimators: Iterable[str] = ()) -> None:
    """`columns` and `estimators` are further names in use."""
    for used, parts in ((columns, methods.representations), (estimators, methods.estimators)):
        counts = Counter([*used, *(part.name for part in parts)])
        if taken := [name for name, count in counts.items() if count > 1]:
            raise InputError(f"The name {taken[0]!r} is already taken. Choose another.")


# These cost further forward passes or much time.
EXTRA_SCORES = {
    SEMI_STRUCTURED.name: Methods((SEMI_STRUCTURED,), (regression_on(SEMI_STRUCTURED.name),)),
    ATC_DIST.name: Methods((ATC_DIST,), (direct(ATC_DIST.name, ATC_DIST.name),)),
    "authors_mlp": Methods(UNSCALED_STATISTICS, (authors_network("authors_mlp", UNSCALED),)),
}
