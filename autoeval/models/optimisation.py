"""Gradient descent on the cross-entropy, for any network that returns logits and features."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from autoeval.core.progress import track
from autoeval.data.balance import class_by_class
from autoeval.data.images import to_float
from autoeval.models.network import Module

BATCH_SIZE = 128
_PEAK_LEARNING_RATE = 3e-3

Example = tuple[Float[np.ndarray, "b ..."], Int[np.ndarray, " b"]]
Augment = Callable[[Example, int], Example]


def shuffled_batches(
    labels: Int[np.ndarray, " n"], epochs: int, batch_size: int, key: PRNGKeyArray, balanced: bool
) -> Int[np.ndarray, "steps b"]:
    orders = np.asarray(
        jax.vmap(jax.random.permutation, (0, None))(jax.random.split(key, epochs), len(labels))
    )
    if balanced:
        orders = np.stack([np.resize(class_by_class(order, labels), len(labels)) for order in orders])
    batch_size = min(batch_size, len(labels))
    return orders.ravel()[: orders.size // batch_size * batch_size].reshape(-1, batch_size)


def schedule(peak: float, steps: int) -> optax.Schedule:
    return optax.warmup_cosine_decay_schedule(0, peak, steps // 10, steps)


def train_network(
    model: Module,
    inputs: np.ndarray,
    labels: Int[np.ndarray, " n"],
    epochs: int,
    key: PRNGKeyArray,
    balanced: bool = False,
    augment: Augment | None = None,
) -> Module:
    batches = shuffled_batches(labels, epochs, BATCH_SIZE, key, balanced)
    examples = ((to_float(inputs[batch]), labels[batch]) for batch in batches)
    optimiser = optax.adamw(schedule(_PEAK_LEARNING_RATE, len(batches)))
    return run_optimiser(model, optimiser, examples, len(batches), augment)


def run_optimiser(
    model: Module,
    optimiser: optax.GradientTransformation,
    examples: Iterable[Example],
    steps: int,
    augment: Augment | None = None,
) -> Module:
    structure, weights = nnx.split(model)

    def loss(weights: nnx.State, inputs: Float[Array, "b ..."], labels: Int[Array, " b"]) -> Array:
        logits, _ = nnx.merge(structure, weights)(inputs)
        return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, labels))

    @jax.jit
    def step(weights: nnx.State, state: Any, inputs: Array, labels: Array) -> tuple[nnx.State, Any]:
        updates, state = optimiser.update(jax.grad(loss)(weights, inputs, labels), state, weights)
        return optax.apply_updates(weights, updates), state

    state = optimiser.init(weights)
    for number, example in enumerate(track(examples, "Training", steps)):
        weights, state = step(weights, state, *(augment(example, number) if augment else example))
    return nnx.merge(structure, weights)
