"""The class probabilities of the network that a shift is likely to hurt least."""

from typing import NamedTuple

import jax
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
