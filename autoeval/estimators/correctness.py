"""A small network that gives the probability that a prediction is correct.

It reads the image's signals, and the means of those signals over the image's set.
"""

from itertools import pairwise
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from autoeval.core.storage import Arrays
from autoeval.estimators.linear import standardisation
from autoeval.models.weights import initial_layers

_HIDDEN = (32, 32)
_STEPS = 1200
_BATCH_SIZE = 512
_LEARNING_RATE = 1e-2
_WEIGHT_DECAY = 0.1

# Noise added to the sets' means, in standard deviations. Without it, the network memorises the sets.
_SET_MEAN_NOISE = 0.3

# The number of examples is fixed, so that tables of any size share one compilation.
_EXAMPLES = 2**17

Signals = Float[np.ndarray, "sets n d"]


def fit_correctness(signals: Signals, hits: Bool[np.ndarray, "sets n"], seed: int) -> Arrays:
    rng = np.random.default_rng(seed)
    sets, images = rng.integers(hits.shape, size=(_EXAMPLES, 2)).T
    inputs = np.concatenate([signals[sets, images], signals.mean(axis=1)[sets]], axis=1)
    centre, scale = (each.astype(np.float32) for each in standardisation(inputs))
    # Signals are of order 1. The floor keeps a nearly constant one from exploding on a target.
    scale = np.maximum(scale, np.float32(0.02))
    inputs, width = (inputs - centre) / scale, signals.shape[2]
    inputs[:, width:] += _SET_MEAN_NOISE * rng.standard_normal((_EXAMPLES, width), np.float32)
    weights = initial_layers(seed, pairwise([inputs.shape[1], *_HIDDEN, 1]), gain=1)
    batches = rng.integers(_EXAMPLES, size=(_STEPS, _BATCH_SIZE), dtype=np.int32)
    weights = _train(weights, batches, inputs, hits[sets, images].astype(np.float32))
    return {"centre": centre, "scale": scale, **jax.device_get(weights)}


def chances_of_being_right(state: Arrays, signals: Signals) -> Float[np.ndarray, "sets n"]:
    """Runs the network. It uses NumPy, to avoid a compilation for every size of target."""
    inputs = np.concatenate([signals, np.broadcast_to(signals.mean(axis=1, keepdims=True), signals.shape)], 2)
    logits = _forward(state, (inputs - state["centre"]) / state["scale"])
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _forward(weights: Any, values: Any) -> Any:
    """Works on NumPy and JAX arrays alike."""
    for layer in range(len(_HIDDEN) + 1):
        values = (values * (values > 0) if layer else values) @ weights[f"kernel{layer}"] + weights[
            f"bias{layer}"
        ]
    return values[..., 0]


@jax.jit
def _train(
    weights: Any, batches: Int[Array, "steps b"], inputs: Float[Array, "n d"], hits: Float[Array, " n"]
) -> Any:
    optimiser = optax.adamw(optax.cosine_decay_schedule(_LEARNING_RATE, _STEPS), weight_decay=_WEIGHT_DECAY)

    def loss(weights: Any, chosen: Array) -> Float[Array, ""]:
        return optax.sigmoid_binary_cross_entropy(_forward(weights, inputs[chosen]), hits[chosen]).mean()

    def step(carried: tuple[Any, Any], chosen: Array) -> tuple[tuple[Any, Any], None]:
        weights, state = carried
        updates, state = optimiser.update(jax.grad(loss)(weights, chosen), state, weights)
        return (optax.apply_updates(weights, updates), state), None

    return jax.lax.scan(step, (weights, optimiser.init(weights)), batches)[0][0]
