"""Estimates a set's class mix without labels, from the opinion that a shift is likely to hurt least."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.storage import Arrays
from autoeval.methods.paper import unit_length
from autoeval.methods.probe import ENCODER_SIGNALS, adapted_opinion
from autoeval.methods.signals import Probabilities
from autoeval.methods.transport import TRANSPORT
from autoeval.models.model import COMPANION, ENCODER
from autoeval.models.outputs import Outputs


class Opinion(NamedTuple):
    """`is_adapted` if the probabilities fit the set's own class mix, and not the one that was learned."""

    probabilities: Float[np.ndarray, "n k"]
    is_adapted: bool


def best_opinion(states: dict[str, Arrays], sample: Outputs) -> Opinion:
    """Asks the companion, or else the encoder's probe, or else the model. `states` are the reducer's.

    A fit with an encoder has a companion only if the probe is weak, or if the user needs one.
    """
    if ENCODER_SIGNALS.name in states and COMPANION not in sample.others:
        with jax.default_matmul_precision("highest"):
            return Opinion(
                np.asarray(_of_the_probe(states[ENCODER_SIGNALS.name], sample.others[ENCODER])), True
            )
    from scipy.special import softmax  # JAX would compile for each size of target.

    temperature = states.get(TRANSPORT.name, {}).get("temperature", 1)
    logits = sample.others.get(COMPANION, np.asarray(sample.logits) / temperature)
    return Opinion(softmax(np.asarray(logits), axis=1), False)


@jax.jit
def _of_the_probe(probe: Arrays, features: Float[Array, "n d"]) -> Probabilities:
    return adapted_opinion(probe, unit_length(features))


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
