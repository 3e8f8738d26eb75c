"""From what a model returns, be it logits, probabilities or one score for two classes, to N x K logits."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from autoeval.core.errors import InputError

# What stands for the logarithm of a probability of zero: near that of the smallest normal float32.
_LOG_OF_ZERO = -87.0

# In float32, a single probability cannot come nearer to 1.
_LEAST_DOUBT = 2.0**-24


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
        return jnp.log(jnp.maximum(jnp.concatenate([1 - values, values], axis=1), _LEAST_DOUBT))
    if values.shape[1] == 1:
        return jax.nn.log_sigmoid(jnp.concatenate([-values, values], axis=1))
    logits = jnp.log(values) if probabilities else values
    return jnp.where(jnp.isneginf(logits), _LOG_OF_ZERO, logits)
