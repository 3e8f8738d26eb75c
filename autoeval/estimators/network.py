"""The paper's neural network, which predicts accuracy from statistics of the features.

Its input is the Fréchet distance (FD), the mean, and a learned weighted sum of each row of the covariance.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from autoeval.core.progress import track
from autoeval.core.storage import Arrays
from autoeval.estimators.base import Estimator
from autoeval.estimators.linear import standardisation
from autoeval.metaset.table import Table

WEIGHT_DECAYS = (0.03, 0.3, 1.0)

# The mean and the covariance are scaled down by this factor, so that their many entries do not drown out FD.
DAMPING = 8.0

_HIDDEN = (128, 64)
_BATCH_SIZE = 64
_PEAK_LEARNING_RATE = 3e-3
_CHECKPOINTS = 30
_STEPS_BETWEEN_CHECKPOINTS = 100

Weights = dict[str, Array]


class _Inputs(NamedTuple):
    fd_and_mean: Float[Array | np.ndarray, "sets 1+d"]
    covariance: Float[Array | np.ndarray, "sets c c"]


def network(
    name: str, suffix: str = "", weight_decays: Sequence[float] = WEIGHT_DECAYS, damping: float = DAMPING
) -> Estimator:
    """Makes the network's estimator, which reads the columns of `feature_statistics(..., suffix)`.

    The validation sets choose the weight decay and the checkpoint.
    """

    required = [kind + suffix for kind in ("fd", "mean", "covariance")]

    def raw_inputs(columns: Arrays) -> _Inputs:
        fd, mean, covariance = (columns[each] for each in required)
        return _Inputs(np.concatenate([fd, mean], axis=1), covariance)

    def predict(columns: Arrays, state: Arrays) -> Float[Array, " sets"]:
        return _forward(state, _scaled(raw_inputs(columns), state))

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        scaling = _fit_scaling(raw_inputs(training.columns), damping)
        examples = [
            jax.device_put((_scaled(raw_inputs(table.columns), scaling), table.accuracy.astype(np.float32)))
            for table in (training, validation)
        ]
        runs = [
            jax.device_get(_train(key, decay, *examples))
            for decay in track(weight_decays, "Fitting the network")
        ]
        return {**scaling, **min(runs, key=lambda run: run[0])[1]}

    return Estimator(name, predict, fit=fit, requires=required)


def _fit_scaling(inputs: _Inputs, damping: float) -> Arrays:
    """Fits the input scaling.

    The mean's entries share one scale, as do the covariance's, so that a rarely active feature stays small.
    """
    centre, _ = standardisation(np.asarray(inputs.fd_and_mean))
    spread = inputs.fd_and_mean.std(axis=0)
    mean_scale = damping * np.sqrt(np.mean(spread[1:] ** 2))
    scale = np.concatenate([spread[:1], np.full(len(spread) - 1, mean_scale)])
    covariance_scale = damping * np.sqrt(inputs.covariance.var(axis=0).mean())
    scaling = {
        "centre": centre,
        "scale": np.maximum(scale, 1e-6),
        "covariance_centre": inputs.covariance.mean(axis=0),
        "covariance_scale": np.maximum(covariance_scale, 1e-6),
    }
    return {name: np.asarray(value, np.float32) for name, value in scaling.items()}


def _scaled(inputs: _Inputs, scaling: Arrays) -> _Inputs:
    return _Inputs(
        (inputs.fd_and_mean - scaling["centre"]) / scaling["scale"],
        (inputs.covariance - scaling["covariance_centre"]) / scaling["covariance_scale"],
    )


@jax.jit
def _forward(weights: Any, inputs: _Inputs) -> Float[Array, " sets"]:
    with jax.default_matmul_precision("highest"):
        values = jnp.concatenate([inputs.fd_and_mean, inputs.covariance @ weights["row_weights"]], axis=1)
        for layer in range(len(_HIDDEN)):
            values = jax.nn.gelu(values @ weights[f"kernel{layer}"] + weights[f"bias{layer}"])
        return jax.nn.sigmoid(values @ weights[f"kernel{len(_HIDDEN)}"] + weights[f"bias{len(_HIDDEN)}"])[
            :, 0
        ]


def _initial_weights(key: PRNGKeyArray, inputs: _Inputs) -> Weights:
    rows = inputs.covariance.shape[1]
    sizes = list(pairwise([inputs.fd_and_mean.shape[1] + rows, *_HIDDEN, 1]))
    row_key, *keys = jax.random.split(key, 1 + len(sizes))
    weights = {"row_weights": jax.random.normal(row_key, (rows,), jnp.float32) / rows}
    for layer, (layer_key, shape) in enumerate(zip(keys, sizes, strict=True)):
        weights[f"kernel{layer}"] = jax.random.normal(layer_key, shape, jnp.float32) / shape[0] ** 0.5
        weights[f"bias{layer}"] = jnp.zeros(shape[1], jnp.float32)
    return weights


def _squared_error(weights: Weights, examples: tuple[_Inputs, Float[Array, " sets"]]) -> Float[Array, ""]:
    inputs, accuracy = examples
    return jnp.mean((_forward(weights, inputs) - accuracy) ** 2)


@jax.jit
def _train(
    key: PRNGKeyArray,
    weight_decay: float,
    training: tuple[_Inputs, Float[Array, " sets"]],
    validation: tuple[_Inputs, Float[Array, " held_out"]],
) -> tuple[Float[Array, ""], Weights]:
    """Trains the network. Returns the lowest validation error of any checkpoint, and its weights."""
    steps = _CHECKPOINTS * _STEPS_BETWEEN_CHECKPOINTS
    schedule = optax.warmup_cosine_decay_schedule(0, _PEAK_LEARNING_RATE, steps // 20, steps)
    weight_key, batch_key = jax.random.split(key)
    weights = _initial_weights(weight_key, training[0])
    decayed = {name: not name.startswith("bias") for name in weights}
    optimiser = optax.adamw(schedule, weight_decay=weight_decay, mask=decayed)

    def step(carried: tuple[Weights, Any], chosen: Array) -> tuple[tuple[Weights, Any], None]:
        weights, state = carried
        batch = jax.tree.map(partial(jnp.take, indices=chosen, axis=0, mode="clip"), training)
        updates, state = optimiser.update(jax.grad(_squared_error)(weights, batch), state, weights)
        return (optax.apply_updates(weights, updates), state), None

    def checkpoint(carried: tuple[Weights, Any], batches: Array) -> tuple[Any, Any]:
        carried, _ = jax.lax.scan(step, carried, batches)
        return carried, (_squared_error(carried[0], validation), carried[0])

    shape = (_CHECKPOINTS, _STEPS_BETWEEN_CHECKPOINTS, _BATCH_SIZE)
    batches = jax.random.randint(batch_key, shape, 0, len(training[1]))
    _, history = jax.lax.scan(checkpoint, (weights, optimiser.init(weights)), batches)
    errors, checkpoints = history
    return errors.min(), jax.tree.map(lambda stacked: stacked[errors.argmin()], checkpoints)
