"""The default estimator for a fit with an encoder: agreement with its probe, as far as that can be trusted.

Real changes of style hurt the encoder less than synthetic ones do. So the ensemble, which learns freely from
the sample sets, discounts the probe too much, and is too high on targets far from the clean images.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from autoeval.core.storage import Arrays
from autoeval.estimators.base import Estimator
from autoeval.metaset.table import Table

AGREES = "encoder_signals/clustered agrees"

# Trust goes from 0 to 1 as the probe confirms more of the right predictions, and fewer of the wrong ones.
_OF_THE_RIGHT = (0.5, 0.7)
_OF_THE_WRONG = (0.25, 0.4)

# This share of the sets, those nearest to the clean images, show what agreement is usual.
_NEAREST = 0.25

# The ensemble keeps the weight (agreement / usual agreement) to this power, since it is good near the clean
# images, where agreement is too low for a model that is better than the probe.
_FADING = 4


def led_by_agreement(ensemble: Estimator) -> Estimator:
    """Makes an estimator that weighs the agreement against `ensemble`, under the same name."""

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        agreement = columns[AGREES].mean(axis=(1, 2), dtype=np.float64)
        weight = state["trust"] * (1 - np.minimum(agreement / (state["usual"] + 1e-9), 1) ** _FADING)
        return weight * agreement + (1 - weight) * ensemble.predict(columns, state)

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        assert ensemble.fit is not None and training.hits is not None
        agrees, distance = training.columns[AGREES][..., 0], training.columns["fd"][:, 0]
        right, wrong = (agrees[each].sum() / max(each.sum(), 1) for each in (training.hits, ~training.hits))
        return {
            **ensemble.fit(training, validation, key),
            "trust": np.interp(right, _OF_THE_RIGHT, (0, 1)) * np.interp(wrong, _OF_THE_WRONG, (1, 0)),
            "usual": agrees[distance <= np.quantile(distance, _NEAREST)].mean(),
        }

    return replace(ensemble, predict=predict, fit=fit, requires=[*ensemble.requires, AGREES, "fd"])
