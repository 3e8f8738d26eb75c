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

_AGREES, _PLAIN_AGREES = "encoder_signals/adapted agrees", "encoder_signals/plain agrees"
_UNKNOWN = "encoder_signals/unknown"

# Trust goes from 0 to 1 as the probe confirms more of the right predictions, and fewer of the wrong ones.
_OF_THE_RIGHT = (0.3, 0.55)
_OF_THE_WRONG = (0.3, 0.45)

# This share of the sets, those nearest to the clean images, show what agreement and accuracy are usual.
_NEAREST = 0.25

# Agreement is too low for a model that is better than the probe. So it takes over only when it and the
# ensemble have both fallen: the ensemble keeps the weight (value / usual value) to this power.
_FADING = 8

# The ensemble is too low on targets that are easier than the seed set, so a higher agreement lifts it. Much
# higher agreement means instead that the model and the probe have collapsed onto the same class.
_LARGEST_LIFT = 0.05

_SMALLEST_ERROR_SCALE = 0.01


def _agreement(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
    confirmed = columns[_AGREES][..., 0] * (1 - columns[_UNKNOWN][..., 0])
    return confirmed.astype(np.float64).mean(axis=1)


def _share_in_doubt(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
    """The share of predictions on which the probe changes its verdict when it adapts to the set."""
    return np.mean(columns[_AGREES] != columns[_PLAIN_AGREES], axis=(1, 2)) + _SMALLEST_ERROR_SCALE


ENCODER_AGREEMENT = Estimator(
    "encoder_agreement", _agreement, requires=[_AGREES, _PLAIN_AGREES, _UNKNOWN], error_scale=_share_in_doubt
)


def led_by_agreement(ensemble: Estimator) -> Estimator:
    """Makes an estimator that weighs the agreement against `ensemble`, under the same name.

    Both count the images of unknown classes as wrong.
    """
    fit_ensemble, chances = ensemble.fit, ensemble.by_image
    assert fit_ensemble is not None and chances is not None

    def by_image(columns: Arrays, state: Arrays) -> Float[np.ndarray, "sets n"]:
        found = chances(columns, state)
        return found * (1 - columns[_UNKNOWN][:, : found.shape[1], 0])

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        found = chances(columns, state)
        unknown_taken_for_right = np.mean(found * columns[_UNKNOWN][:, : found.shape[1], 0], axis=1)
        learned = ensemble.predict(columns, state) - unknown_taken_for_right
        agreement = _agreement(columns, state)
        kept = np.maximum(agreement / state["usual_agreement"], learned / state["usual_accuracy"])
        weight = state["trust"] * (1 - np.minimum(kept, 1) ** _FADING)
        lift = state["trust"] * np.clip(agreement - learned, 0, _LARGEST_LIFT)
        return weight * agreement + (1 - weight) * (learned + lift)

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        assert training.hits is not None
        agrees, distance = training.columns[_AGREES][..., 0], training.columns["fd"][:, 0]
        right, wrong = (agrees[each].sum() / max(each.sum(), 1) for each in (training.hits, ~training.hits))
        nearest = distance <= np.quantile(distance, _NEAREST)
        return {
            **fit_ensemble(training, validation, key),
            "trust": np.interp(right, _OF_THE_RIGHT, (0, 1)) * np.interp(wrong, _OF_THE_WRONG, (1, 0)),
            "usual_agreement": agrees[nearest].mean() + 1e-9,
            "usual_accuracy": training.accuracy[nearest].mean() + 1e-9,
        }

    return replace(
        ensemble,
        predict=predict,
        fit=fit,
        by_image=by_image,
        error_scale=_share_in_doubt,
        requires=[*ensemble.requires, *ENCODER_AGREEMENT.requires, "fd"],
    )
