"""Reads a classifier's scores, which may be logits, probabilities or one score for two classes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.defaults import Returns
from autoeval.core.errors import InputError, report_guess
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.probabilities import are_probabilities
from autoeval.models.outputs import OutputFormat, Outputs

# Replaces the logarithm of a probability of zero. It is near the log of the smallest normal float32.
_LOG_OF_ZERO = -87.0

# The smallest gap between 1 and a float32 below it, and so the floor for both p and 1 - p.
_LEAST_PROBABILITY = 2.0**-24


@dataclass(frozen=True)
class ClassScores(OutputFormat):
    """A classifier's output format: one score for each class."""

    def read(self, scores: Any, features: Any | None, preprocessing: Preprocessing) -> Outputs:
        logits = as_logits(scores, self.probabilities)
        features = logits if features is None else jnp.asarray(features, jnp.float32)
        return Outputs(logits, features.reshape(len(logits), -1))

    def inferred_from(
        self, scores: np.ndarray, preprocessing: Preprocessing, returns: Returns | None
    ) -> Self:
        return replace(self, probabilities=read_as_probabilities(scores, returns))


def read_as_probabilities(scores: np.ndarray, returns: Returns | None) -> bool:
    """Decides whether scores are probabilities: by `returns` if it is given, and else by their values."""
    if returns is None and are_probabilities(scores):
        report_guess(
            "The model's outputs are read as probabilities, since they lie from 0 to 1. "
            "If they are logits, say so with `returns` or --returns."
        )
        return True
    return returns == "probabilities"


def as_logits(scores: Any, probabilities: bool) -> Float[Array, "n k"]:
    if any(side != 1 for side in scores.shape[2:]):
        raise InputError(
            f"A classifier must return N x K logits or probabilities; got shape {scores.shape}. "
            "A segmenter goes to `fit`, and its saved masks to `autoeval segmentation score`."
        )
    values = jnp.asarray(scores, jnp.float32).reshape(len(scores), -1)
    if values.shape[1] == 1 and not jnp.issubdtype(scores.dtype, jnp.floating):
        raise InputError(
            "The model returns predicted classes. It must return logits, or probabilities like predict_proba."
        )
    if values.shape[1] == 1 and probabilities:
        return jnp.log(jnp.maximum(jnp.concatenate([1 - values, values], axis=1), _LEAST_PROBABILITY))
    if values.shape[1] == 1:
        return jax.nn.log_sigmoid(jnp.concatenate([-values, values], axis=1))
    logits = jnp.log(values) if probabilities else values
    return jnp.where(jnp.isneginf(logits), _LOG_OF_ZERO, logits)
