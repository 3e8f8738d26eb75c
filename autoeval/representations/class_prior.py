"""Estimates a set's class mix without labels, from the opinion that a shift is likely to hurt least."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.storage import Arrays
from autoeval.models.outputs import Outputs
from autoeval.representations.opinions import best_opinion
from autoeval.representations.signals import Probabilities
from autoeval.representations.transport import TRANSPORT

_EM_STEPS = 30


def estimate_class_prior(states: dict[str, Arrays], sample: Outputs) -> Float[np.ndarray, " k"]:
    """Goes by the best opinion. `states` are the reducer's.

    The model alone is right only while the classes keep their looks: it takes its own mistakes for the mix.
    """
    probabilities, is_adapted = best_opinion(states, sample)
    if is_adapted:
        return probabilities.mean(axis=0)
    return np.asarray(likeliest_mix(probabilities, states[TRANSPORT.name]["class_prior"]))


@jax.jit
def likeliest_mix(probabilities: Probabilities, learned_mix: Float[Array, " k"]) -> Float[Array, " k"]:
    """The EM steps of Saerens and others (2002), for probabilities that are calibrated to `learned_mix`."""
    likelihoods = (probabilities + 1e-12) / jnp.maximum(learned_mix, 1e-12)

    def improve(index: Array, mix: Float[Array, " k"]) -> Float[Array, " k"]:
        joint = likelihoods * mix
        return jnp.mean(joint / joint.sum(axis=1, keepdims=True), axis=0)

    return jax.lax.fori_loop(0, _EM_STEPS, improve, learned_mix)
