"""Scores that compare the model's predictions with another model's, or with those on changed views."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from autoeval.models.named import COMPANION, SECOND, VIEWS
from autoeval.models.outputs import Outputs
from autoeval.representations.base import Representation


def _agreement_with(other: str, name: str) -> Representation:
    def agrees(outputs: Outputs, state: Any) -> Float[Array, " n"]:
        return outputs.logits.argmax(axis=1) == outputs.others[other].argmax(axis=1)

    return Representation(name, agrees, reduce="mean", requires=[other])


def _effective_invariance(outputs: Outputs, state: Any) -> Float[Array, " n"]:
    """Scores how well each prediction survives small changes to the image, averaged over the views.

    A view scores the geometric mean of the two confidences if it keeps the predicted class, and otherwise 0.
    """
    plain, views = jax.nn.softmax(outputs.logits)[:, None], jax.nn.softmax(outputs.others[VIEWS])
    kept = plain.argmax(axis=2) == views.argmax(axis=2)
    return jnp.mean(kept * jnp.sqrt(plain.max(axis=2) * views.max(axis=2)), axis=1)


AGREEMENT = _agreement_with(SECOND, "agreement")
COMPANION_AGREEMENT = _agreement_with(COMPANION, "companion_agreement")
INVARIANCE = Representation("invariance", _effective_invariance, reduce="mean", requires=[VIEWS])
