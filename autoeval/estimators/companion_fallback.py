"""The default estimator for a fit with a companion, which does without it where a shift has hurt it most.

Nearly every sample set hurts the model more than the companion. So the ensemble learns to blame the model
when the two disagree, and would be far too low on a target that hurts the companion instead.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from autoeval.core.storage import Arrays, prefixed, under
from autoeval.estimators.base import Estimator
from autoeval.metaset.table import Table

# Each network's confidence, after its predictions are balanced to the class prior.
_OF_THE_MODEL, _OF_THE_COMPANION = "transport/cot", "signals/balanced companion top"

# The fallback's weight goes from 0 to 1 as the companion's confidence falls this far below the model's.
_SHORTFALLS = (0.05, 0.25)

_FALLBACK = "fallback"


def with_fallback(ensemble: Estimator, fallback: Estimator) -> Estimator:
    """Makes an estimator that weighs `ensemble` against a `fallback`, which does not read the companion."""

    def weight(columns: Arrays) -> Float[np.ndarray, " sets"]:
        shortfall = columns[_OF_THE_MODEL][:, 0] - columns[_OF_THE_COMPANION].mean(axis=(1, 2))
        return np.interp(shortfall, _SHORTFALLS, (0, 1))

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        usual = ensemble.predict(columns, state)
        return usual + weight(columns) * (fallback.predict(columns, under(_FALLBACK, state)) - usual)

    def by_image(columns: Arrays, state: Arrays) -> Float[np.ndarray, "sets n"]:
        assert ensemble.by_image is not None and fallback.by_image is not None
        usual = ensemble.by_image(columns, state)
        return usual + weight(columns)[:, None] * (
            fallback.by_image(columns, under(_FALLBACK, state)) - usual
        )

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        assert ensemble.fit is not None and fallback.fit is not None
        of_the_fallback = prefixed(_FALLBACK, fallback.fit(training, validation, key))
        return ensemble.fit(training, validation, key) | of_the_fallback

    requires = [*ensemble.requires, *fallback.requires, _OF_THE_MODEL, _OF_THE_COMPANION]
    return replace(ensemble, predict=predict, fit=fit, by_image=by_image, requires=requires)
