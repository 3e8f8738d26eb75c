"""The paper's network as its authors' code builds and trains it.

Its inputs are not standardised, and its last layers have no activation. So its prediction is linear in the
Fréchet distance and the mean, and extrapolates.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from autoeval.core.storage import Arrays
from autoeval.estimators.base import Estimator
from autoeval.metaset.table import Table

_WIDTH = 32
_BRANCH_DROPOUT, _LAST_DROPOUT = 0.15, 0.5
_BATCH_SIZE = 8
_EPOCHS = 210

# Adadelta's rate starts at 1, and is multiplied by this factor after every so many epochs.
_DECAY, _EPOCHS_A_DECAY = 0.8, 30

Weights = dict[str, Array]


class _Inputs(NamedTuple):
    fd: Float[Array, "sets 1"]
    mean: Float[Array, "sets d"]
    covariance: Float[Array, "sets c c"]


def authors_network(name: str, suffix: str) -> Estimator:
    """Makes the estimator, which reads the columns of `feature_statistics(..., suffix)`.

    It keeps the last weights, so the validation sets choose nothing.
    """
    required = [kind + suffix for kind in _Inputs._fields]

    def inputs_of(columns: Arrays) -> _Inputs:
        return _Inputs(*(jnp.asarray(columns[each]) for each in required))

    def predict(columns: Arrays, state: Arrays) -> Float[Array, " sets"]:
        return _percent(state, inputs_of(columns), None) / 100

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        percent = jnp.asarray(100 * training.accuracy, jnp.float32)
        return jax.device_get(_train(key, inputs_of(training.columns), percent))

    return Estimator(name, predict, fit=fit, requires=required)


@jax.jit
def _percent(
    weights: Any, inputs: _Inputs, draws: Float[Array, "3 sets width"] | None
) -> Float[Array, " sets"]:
    """`draws` are uniform numbers that decide the dropout in training."""

    def layer(name: str, values: Array) -> Array:
        return jnp.matmul(values, weights[f"{name} kernel"], precision="highest") + weights[f"{name} bias"]

    def dropout(place: int, rate: float, values: Array) -> Array:
        return values if draws is None else values * (draws[place] >= rate) / (1 - rate)

    # The authors' two convolutions: filters as long as a row of the covariance, and a 1 x 1 one on those.
    rows = jax.nn.relu(layer("merge", jax.nn.relu(layer("filters", inputs.covariance))))[..., 0]
    of_covariance = dropout(0, _BRANCH_DROPOUT, jax.nn.relu(layer("rows", rows)))
    of_mean = dropout(1, _BRANCH_DROPOUT, layer("mean", inputs.mean))
    hidden = layer("hidden", jnp.concatenate([of_covariance, of_mean, inputs.fd], axis=1))
    return layer("output", dropout(2, _LAST_DROPOUT, hidden))[:, 0]


def _initial_weights(key: PRNGKeyArray, inputs: _Inputs) -> Weights:
    """He's initialisation."""
    side, features = inputs.covariance.shape[1], inputs.mean.shape[1]
    shapes = {"filters": (side, _WIDTH), "merge": (_WIDTH, 1), "rows": (side, _WIDTH)}
    shapes |= {"mean": (features, _WIDTH), "hidden": (2 * _WIDTH + 1, _WIDTH), "output": (_WIDTH, 1)}
    weights = {}
    for layer_key, (name, shape) in zip(jax.random.split(key, len(shapes)), shapes.items(), strict=True):
        weights[f"{name} kernel"] = jax.random.normal(layer_key, shape, jnp.float32) * (2 / shape[0]) ** 0.5
        weights[f"{name} bias"] = jnp.zeros(shape[1], jnp.float32)
    return weights


@jax.jit
def _train(key: PRNGKeyArray, inputs: _Inputs, percent: Float[Array, " sets"]) -> Weights:
    size = min(_BATCH_SIZE, len(percent))
    steps = len(percent) // size
    optimiser = optax.adadelta(optax.exponential_decay(1.0, _EPOCHS_A_DECAY * steps, _DECAY, staircase=True))

    def loss(weights: Weights, chosen: Int[Array, " b"], draws: Array) -> Float[Array, ""]:
        batch = _Inputs(*(each[chosen] for each in inputs))
        return jnp.mean((_percent(weights, batch, draws) - percent[chosen]) ** 2)

    def step(carried: tuple[Weights, Any], batch: tuple[Array, Array]) -> tuple[tuple[Weights, Any], None]:
        weights, state = carried
        updates, state = optimiser.update(jax.grad(loss)(weights, *batch), state, weights)
        return (optax.apply_updates(weights, updates), state), None

    def epoch(carried: tuple[Weights, Any], key: PRNGKeyArray) -> tuple[tuple[Weights, Any], None]:
        order_key, dropout_key = jax.random.split(key)
        batches = jax.random.permutation(order_key, len(percent))[: steps * size].reshape(steps, size)
        draws = jax.random.uniform(dropout_key, (steps, 3, size, _WIDTH), jnp.float32)
        return jax.lax.scan(step, carried, (batches, draws))

    weight_key, epoch_key = jax.random.split(key)
    weights = _initial_weights(weight_key, inputs)
    return jax.lax.scan(epoch, (weights, optimiser.init(weights)), jax.random.split(epoch_key, _EPOCHS))[0][0]
