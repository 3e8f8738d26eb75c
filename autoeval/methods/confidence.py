"""Scores that are built from the model's confidence on each image.

- `doc`, the difference of confidences, is the seed accuracy minus the drop in mean top probability.
- `atc`, the average thresholded confidence, is the share of images whose confidence, or negative entropy,
  passes a threshold. The threshold is set so that this share equals the accuracy on the seed set.
- `mde`, the meta-distribution energy, measures how unevenly the energy -logsumexp(logits) is spread over the
  set's images.
- `mano`, a matrix norm, is the fourth root of the mean fourth power of the normalised logits.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.storage import Arrays
from autoeval.metaset.representation import Clean, Representation, passes, threshold_for
from autoeval.models.outputs import Outputs

# MaNo normalises by softmax if the mean negative log-probability exceeds this, and else by a Taylor series.
_MANO_SWITCH = 5.0


def log_odds(logits: Float[Array, "n k"]) -> Float[Array, " n"]:
    """The predicted class's log-odds. Unlike the top probability, it does not round to a constant."""
    predicted = jax.nn.one_hot(logits.argmax(axis=1), logits.shape[1], dtype=bool)
    return logits.max(axis=1) - jax.nn.logsumexp(jnp.where(predicted, -jnp.inf, logits), axis=1)


def entropy(logits: Float[Array, "n k"]) -> Float[Array, " n"]:
    return -jnp.sum(jax.nn.softmax(logits) * jax.nn.log_softmax(logits), axis=1)


def _top_probability(outputs: Outputs, state: Any = None) -> Float[Array, " n"]:
    return jax.nn.softmax(outputs.logits).max(axis=1)


def _fit_doc(clean: Clean) -> Arrays:
    return {"gap": np.asarray(clean.accuracy - np.mean(np.asarray(_top_probability(clean.seed))))}


def _atc_scores(logits: Float[Array, "n k"]) -> Float[Array, "n 2"]:
    return jnp.stack([log_odds(logits), -entropy(logits)], axis=1)


def fit_atc(clean: Clean) -> Arrays:
    scores = np.asarray(jax.jit(_atc_scores)(clean.seed.logits / clean.temperature))
    thresholds = np.array([threshold_for(column, clean.accuracy) for column in scores.T])
    return {"temperature": np.asarray(clean.temperature), "thresholds": thresholds}


def passes_atc(outputs: Outputs, state: Any) -> Float[Array, "n 2"]:
    scores = _atc_scores(outputs.logits / state["temperature"])
    return jax.vmap(passes, (1, 0), 1)(scores, state["thresholds"])


def _meta_distribution_energy(outputs: Outputs, state: Any) -> Float[Array, ""]:
    """Computes MDE without the published form's log N term, which would grow with the set's size."""
    energy = -jax.nn.logsumexp(outputs.logits, axis=1)
    return jax.nn.logsumexp(energy - energy.mean()) - jnp.log(len(energy))


def _fit_mano(clean: Clean) -> Arrays:
    """Chooses the normalisation once, on the seed set, so that all sets are measured alike."""
    return {"softmax": np.asarray(-jax.nn.log_softmax(clean.seed.logits).mean() > _MANO_SWITCH)}


def _mano_fourth_powers(outputs: Outputs, state: Any) -> Float[Array, " n"]:
    taylor = 1 + outputs.logits + outputs.logits**2 / 2
    taylor -= taylor.min(axis=1, keepdims=True)
    taylor /= jnp.maximum(taylor.sum(axis=1, keepdims=True), 1e-12)
    return jnp.mean(jnp.where(state["softmax"], jax.nn.softmax(outputs.logits), taylor) ** 4, axis=1)


CONFIDENCE = (
    Representation("average_confidence", _top_probability, reduce="mean"),
    Representation(
        "doc", _top_probability, reduce="mean", fit=_fit_doc, finish=lambda mean, state: mean + state["gap"]
    ),
    Representation("atc", passes_atc, reduce="mean", fit=fit_atc, entries=("confidence", "entropy")),
    Representation("entropy", lambda outputs, state: entropy(outputs.logits), reduce="mean"),
    Representation("mde", _meta_distribution_energy, cap=10_000),
    Representation(
        "mano", _mano_fourth_powers, reduce="mean", fit=_fit_mano, finish=lambda mean, state: mean**0.25
    ),
)
