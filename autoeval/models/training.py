"""Trains LeNet-5."""

import math
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from autoeval.data.images import checked_images, to_float
from autoeval.data.labels import checked_labels, class_indices, class_names
from autoeval.data.preprocessing import Preprocessing
from autoeval.defaults import Aspect
from autoeval.errors import InputError, checked_seed, whole_number
from autoeval.models.lenet import LeNet5
from autoeval.progress import track

_BATCH_SIZE = 128
_PEAK_LEARNING_RATE = 3e-3
_DEFAULT_EPOCHS = 6
_FEWEST_DEFAULT_STEPS = 400

Network = TypeVar("Network", bound=nnx.Module)


def train(
    images: Any,
    labels: Any,
    *,
    seed: int = 0,
    epochs: int | None = None,
    size: int = 28,
    channels: int | None = None,
    aspect: Aspect = "stretch",
) -> LeNet5:
    """Train LeNet-5 on images converted to `size` x `size` and `channels` (by default their own).

    Labels are whole numbers or names; the model's classes are those that occur, sorted.
    Without `epochs`, it trains for 6, or for 400 steps where that is longer.
    """
    images = checked_images(images)
    labels = checked_labels(labels, len(images))
    classes = class_names(labels)
    if len(classes) < 2:
        raise InputError(f"Training needs at least two classes; every label is {classes[0]}.")
    preprocessing = lenet_preprocessing(size, images.shape[-1] if channels is None else channels, aspect)
    batch_size = min(_BATCH_SIZE, len(images))
    if epochs is None:
        epochs = max(_DEFAULT_EPOCHS, math.ceil(_FEWEST_DEFAULT_STEPS * batch_size / len(images)))
    epochs = whole_number("epochs", epochs, 1, 10_000)

    model_key, order_key = jax.random.split(jax.random.key(checked_seed(seed)))
    model = LeNet5(preprocessing, classes, nnx.Rngs(model_key))
    return descend(
        model, preprocessing(images), class_indices(labels, len(classes), classes), epochs, order_key
    )


def lenet_preprocessing(size: int, channels: int, aspect: Aspect) -> Preprocessing:
    if whole_number("size", size, 12, 128) % 4:
        raise InputError(f"LeNet-5 pools twice, so size must be a multiple of 4; got {size}.")
    if channels not in (1, 3):
        raise InputError(f"channels must be 1 or 3; got {channels!r}.")
    return Preprocessing(int(size), int(size), int(channels), aspect)


def descend(
    model: Network, images: np.ndarray, labels: Int[np.ndarray, " n"], epochs: int, key: PRNGKeyArray
) -> Network:
    """Train any network that returns logits and features."""
    orders = jax.vmap(jax.random.permutation, (0, None))(jax.random.split(key, epochs), len(images))
    order, batch_size = np.asarray(orders).ravel(), min(_BATCH_SIZE, len(images))
    batches = order[: len(order) // batch_size * batch_size].reshape(-1, batch_size)
    structure, weights = nnx.split(model)
    warm_up = len(batches) // 10
    schedule = optax.warmup_cosine_decay_schedule(0, _PEAK_LEARNING_RATE, warm_up, len(batches))
    optimiser = optax.adamw(schedule)

    def loss(weights: nnx.State, images: Float[Array, "b h w c"], labels: Int[Array, " b"]) -> Array:
        logits, _ = nnx.merge(structure, weights)(images)
        return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, labels))

    @jax.jit
    def step(weights: nnx.State, state: Any, images: Array, labels: Array) -> tuple[nnx.State, Any]:
        updates, state = optimiser.update(jax.grad(loss)(weights, images, labels), state, weights)
        return optax.apply_updates(weights, updates), state

    state = optimiser.init(weights)
    for batch in track(batches, "Training"):
        weights, state = step(weights, state, to_float(images[batch]), labels[batch])
    return nnx.merge(structure, weights)
