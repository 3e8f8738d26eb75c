"""Estimates a set's class mix without labels, from the opinion that a shift is likely to hurt least."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.storage import Arrays
from autoeval.models.named import COMPANION, ENCODER
from autoeval.models.outputs import Outputs
from autoeval.representations.encoder_signals import ENCODER_SIGNALS
from autoeval.representations.features import unit_length
from autoeval.representations.probe import adapted_opinion
from autoeval.representations.signals import Probabilities
from autoeval.representations.transport import TRANSPORT

_EM_STEPS = 30


def estimate_class_prior(states: dict[str, Arrays], sample: Outputs) -> Float[np.ndarray, " k"]:
    """Asks the companion, or else the encoder's probe, or else the model. `states` are the reducer's.

    A fit with an encoder has a companion only if the probe is weak, or if the user needs one.
    The model alone is right only while the classes keep their looks: it takes its own mistakes for the mix.
    """
    of_transport = states[TRANSPORT.name]
    with jax.default_matmul_precision("highest"):
        if ENCODER in sample.others and COMPANION not in sample.others:
            return np.asarray(_probes_mix(states[ENCODER_SIGNALS.name], sample.others[ENCODER]))
        logits = sample.others.get(COMPANION, sample.logits / of_transport["temperature"])
        return np.asarray(likeliest_mix(jax.nn.softmax(logits), of_transport["class_prior"]))


@jax.jit
def _probes_mix(probe: Arrays, features: Float[Array, "n d"]) -> Float[Array, " k"]:
    return adapted_opinion(probe, unit_length(features)).mean(axis=0)


@jax.jit
def likeliest_mix(probabilities: Probabilities, learned_mix: Float[Array, " k"]) -> Float[Array, " k"]:
    """The EM steps of Saerens and others (2002), for probabilities that are calibrated to `learned_mix`."""
    likelihoods = (probabilities + 1e-12) / jnp.maximum(learned_mix, 1e-12)

    def improve(index: Array, mix: Float[Array, " k"]) -> Float[Array, " k"]:
        joint = likelihoods * mix
        return jnp.mean(joint / joint.sum(axis=1, keepdims=True), axis=0)

    return jax.lax.fori_loop(0, _EM_STEPS, improve, learned_mix)
