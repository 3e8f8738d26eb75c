"""Scores that are built from the model's confidence on each image.

- `doc`, the difference of confidences, is the seed accuracy minus the drop in mean top probability.
- `atc`, the average thresholded confidence, is the share of images whose confidence, or negative entropy,
  passes a threshold. The threshold is set so that this share equals the accuracy on the seed set.
- `mde`, the meta-distribution energy, measures how unevenly the energy -logsumexp(logits) is spread over the
  set's images.
- `mano`, a matrix norm, is the fourth root of the mean fourth power of the normalised logits.
"""

import math
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from autoeval.core.arrays import log_softmax, logsumexp, namespace, one_hot, softmax
from autoeval.core.storage import Arrays
from autoeval.metaset.representation import Clean, numpy_representation, passes, threshold_for
from autoeval.models.outputs import Outputs

# MaNo normalises by softmax if the mean negative log-probability exceeds this, and else by a Taylor series.
_MANO_SWITCH = 5.0


def log_odds(logits: Float[Array, "n k"]) -> Float[Array, " n"]:
    """The predicted class's log-odds. Unlike the top probability, it does not round to a constant."""
    predicted = one_hot(logits.argmax(axis=1), logits.shape[1])
    return logits.max(axis=1) - logsumexp(namespace(logits).where(predicted, -np.inf, logits))


def entropy(logits: Float[Array, "n k"]) -> Float[Array, " n"]:
    return -(softmax(logits) * log_softmax(logits)).sum(axis=1)


def _top_probability(outputs: Outputs, state: Any = None) -> Float[Array, " n"]:
    return softmax(outputs.logits).max(axis=1)


def _fit_doc(clean: Clean) -> Arrays:
    return {"gap": np.asarray(clean.accuracy - np.mean(np.asarray(_top_probability(clean.seed))))}


def _atc_scores(logits: Float[Array, "n k"]) -> Float[Array, "n 2"]:
    return namespace(logits).stack([log_odds(logits), -entropy(logits)], axis=1)


def fit_atc(clean: Clean) -> Arrays:
    scores = np.asarray(_atc_scores(clean.seed.logits / clean.temperature))
    thresholds = np.array([threshold_for(column, clean.accuracy) for column in scores.T])
    return {"temperature": np.asarray(clean.temperature), "thresholds": thresholds}


def passes_atc(outputs: Outputs, state: Any) -> Float[Array, "n 2"]:
    scores = _atc_scores(outputs.logits / state["temperature"])
    return passes(scores, state["thresholds"].T)


def _meta_distribution_energy(outputs: Outputs, state: Any) -> Float[Array, ""]:
    """Computes MDE without the published form's log N term, which would grow with the set's size."""
    energy = -logsumexp(outputs.logits)
    return logsumexp(energy - energy.mean()) - math.log(len(energy))


def _fit_mano(clean: Clean) -> Arrays:
    """Chooses the normalisation once, on the seed set, so that all sets are measured alike."""
    return {"softmax": np.asarray(-log_softmax(clean.seed.logits).mean() > _MANO_SWITCH)}


def _mano_fourth_powers(outputs: Outputs, state: Any) -> Float[Array, " n"]:
    xp, taylor = namespace(outputs), 1 + outputs.logits + outputs.logits**2 / 2
    taylor -= taylor.min(axis=1, keepdims=True)
    taylor /= xp.maximum(taylor.sum(axis=1, keepdims=True), 1e-12)
    return xp.square(xp.square(xp.where(state["softmax"], softmax(outputs.logits), taylor))).mean(axis=1)


CONFIDENCE = (
    numpy_representation("average_confidence", _top_probability, reduce="mean"),
    numpy_representation(
        "doc", _top_probability, reduce="mean", fit=_fit_doc, finish=lambda mean, state: mean + state["gap"]
    ),
    numpy_representation("atc", passes_atc, reduce="mean", fit=fit_atc, entries=("confidence", "entropy")),
    numpy_representation("entropy", lambda outputs, state: entropy(outputs.logits), reduce="mean"),
    numpy_representation("mde", _meta_distribution_energy, cap=10_000),
    numpy_representation(
        "mano", _mano_fourth_powers, reduce="mean", fit=_fit_mano, finish=lambda mean, state: mean**0.25
    ),
)
