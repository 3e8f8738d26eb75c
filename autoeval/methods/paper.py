"""AutoEval (Deng and Zheng, 2021): statistics of the features, linear regression and the neural network."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from autoeval.core.arrays import namespace, one_hot, softmax, unit_length
from autoeval.core.devices import tuned_jit
from autoeval.core.storage import Arrays
from autoeval.metaset.representation import (
    Clean,
    Moments,
    Representation,
    moments_of,
    numpy_representation,
    without_pictures,
)
from autoeval.metaset.table import Table
from autoeval.methods.estimator import Estimator
from autoeval.methods.frechet import distance_to, frechet_reference
from autoeval.methods.tuning import Tuning
from autoeval.metrics.errors import rmse
from autoeval.models.networks.descent import Progress, Trainer
from autoeval.models.outputs import Outputs

THRESHOLDS = (0.7, 0.8, 0.9)

# The table holds a covariance for each set, so wider features are projected to this many directions.
WIDEST_COVARIANCE = 128

Features = Callable[[Outputs], Float[Array, "n d"]]


def unit_features(outputs: Outputs) -> Float[Array, "n d"]:
    """Scales the features to unit length, since their length reflects contrast more than class."""
    return unit_length(outputs.features)


def feature_statistics(features: Features, suffix: str = "") -> tuple[Representation, ...]:
    """Makes three representations of `features(outputs)`: Fréchet distance, mean and covariance."""

    def rows(outputs: Outputs, state: Any) -> Float[Array, "n d"]:
        return features(outputs) @ state["basis"] if "basis" in state else features(outputs)

    def training_moments(clean: Clean) -> Moments:
        rows = np.asarray(features(clean.train))
        # The moments of fewer rows than columns are kept as those rows.
        return moments_of(without_pictures(rows) if len(rows) < rows.shape[1] else rows)

    def fit_basis(clean: Clean) -> Arrays:
        if features(jax.tree.map(itemgetter(slice(1)), clean.train)).shape[1] <= WIDEST_COVARIANCE:
            return {}
        directions = np.linalg.eigh(training_moments(clean).covariance).eigenvectors
        return {"basis": directions[:, -WIDEST_COVARIANCE:].astype(np.float32)}

    return (
        numpy_representation(
            f"fd{suffix}",
            rows,
            reduce="moments",
            fit=lambda clean: frechet_reference(training_moments(clean)),
            finish=distance_to,
        ),
        numpy_representation(f"mean{suffix}", rows, reduce="mean"),
        numpy_representation(
            f"covariance{suffix}",
            rows,
            reduce="moments",
            fit=fit_basis,
            finish=lambda moments, state: moments.covariance,
        ),
    )


def _is_confident(outputs: Outputs, state: Any) -> Float[Array, "n thresholds"]:
    return softmax(outputs.logits).max(axis=1, keepdims=True) > np.array(THRESHOLDS, np.float32)


def _predicted_class(outputs: Outputs, state: Any) -> Float[Array, "n k"]:
    return one_hot(outputs.logits.argmax(axis=1), outputs.logits.shape[1])


FRECHET_DISTANCE, *_MEAN_AND_COVARIANCE = feature_statistics(unit_features)

# The authors' code takes the features as they are.
UNSCALED = "_unscaled"
UNSCALED_STATISTICS = feature_statistics(lambda outputs: outputs.features, UNSCALED)

PAPER_REPRESENTATIONS = (
    FRECHET_DISTANCE,
    *_MEAN_AND_COVARIANCE,
    numpy_representation("confident", _is_confident, reduce="mean", entries=tuple(map(str, THRESHOLDS))),
    numpy_representation("class_mix", _predicted_class, reduce="mean"),
)


# Ridge penalties on standardised inputs. Each is multiplied by the number of training sets.
_PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)


def linear(name: str, representation: str, by_image: bool = False) -> Estimator:
    """Makes a linear regression: least squares on one number, or ridge on a vector, tuned by validation.

    A representation that is `by_image` is averaged over the set first.
    """

    def rows(columns: Arrays) -> Float[np.ndarray, "sets d"]:
        column = columns[representation].mean(axis=1) if by_image else columns[representation]
        return column.reshape(len(column), -1).astype(np.float64)

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        return rows(columns) @ state["weights"] + state["intercept"]

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        inputs = rows(training.columns)
        candidates = _ridge_path(inputs, training.accuracy, (0.0,) if inputs.shape[1] == 1 else _PENALTIES)
        return min(
            candidates, key=lambda state: rmse(predict(validation.columns, state), validation.accuracy)
        )

    return Estimator(name, predict, fit=fit, requires=[representation])


def standardisation(rows: Float[np.ndarray, "sets d"]) -> tuple[Float[np.ndarray, " d"], ...]:
    """Returns each column's centre and scale. A column that varies only by rounding is not magnified."""
    centre, spread = rows.mean(axis=0, dtype=np.float64), rows.std(axis=0, dtype=np.float64)
    return centre, np.where(spread > 1e-6 * np.abs(centre) + 1e-12, spread, np.maximum(np.abs(centre), 1))


def _ridge_path(
    inputs: Float[np.ndarray, "sets d"], accuracy: Float[np.ndarray, " sets"], penalties: Sequence[float]
) -> list[Arrays]:
    centre, scale = standardisation(inputs)
    left, singular, right = np.linalg.svd((inputs - centre) / scale, full_matrices=False)
    projected = left.T @ (accuracy - accuracy.mean())
    states = []
    for penalty in penalties:
        gain = singular / (singular**2 + len(inputs) * max(penalty, 1e-9))
        weights = right.T @ (gain * projected) / scale
        states.append({"weights": weights, "intercept": np.asarray(accuracy.mean() - centre @ weights)})
    return states


# The paper's neural network, which predicts accuracy from statistics of the features.
# Its input is the Fréchet distance (FD), the mean, and a learned weighted sum of each row of the covariance.


_HIDDEN = (128, 64)
_BATCH_SIZE = 64
_PEAK_LEARNING_RATE = 3e-3
_STEPS_BETWEEN_CHECKPOINTS = (10, 100)

Weights = dict[str, Array]


class _Inputs(NamedTuple):
    fd_and_mean: Float[Array | np.ndarray, "sets 1+d"]
    covariance: Float[Array | np.ndarray, "sets c c"]


class _Examples(NamedTuple):
    """Sets to learn from. Those from `real` on are padding."""

    inputs: _Inputs
    accuracy: Float[Array | np.ndarray, " sets"]
    real: Any


def network(name: str, tuning: Tuning, suffix: str = "") -> Estimator:
    """Makes the network's estimator, which reads the columns of `feature_statistics(..., suffix)`.

    It averages `mlp_networks` networks. The validation sets choose each one's weight decay and checkpoint.
    """

    required = [kind + suffix for kind in ("fd", "mean", "covariance")]

    def raw_inputs(columns: Arrays) -> _Inputs:
        fd, mean, covariance = (columns[name] for name in required)
        return _Inputs(np.concatenate([fd, mean], axis=1), covariance)

    def predict(columns: Arrays, state: Arrays) -> Float[Array, " sets"]:
        inputs = _scaled(raw_inputs(columns), state)
        return _forward(state, inputs).reshape(-1, len(inputs.covariance)).mean(axis=0)

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        scaling = _fit_scaling(raw_inputs(training.columns), tuning.mlp_damping)
        examples = [
            _padded(_scaled(raw_inputs(table.columns), scaling), table.accuracy, fewest)
            for table, fewest in ((training, 256), (validation, 128))
        ]
        steps = tuning.mlp_most_epochs * len(training) // _BATCH_SIZE // tuning.mlp_checkpoints
        spacing = np.int32(np.clip(steps, *_STEPS_BETWEEN_CHECKPOINTS))
        decays = np.array(tuning.mlp_weight_decays, np.float32)
        keys = [key, *(jax.random.fold_in(key, number) for number in range(1, tuning.mlp_networks))]
        with jax.default_matmul_precision("highest"):
            networks = [_train(tuning.mlp_checkpoints, spacing, own, decays, *examples) for own in keys]
        return {**scaling, **jax.tree.map(lambda *weights: np.stack(weights), *networks)}

    return Estimator(name, predict, fit=fit, requires=required)


def _padded(inputs: _Inputs, accuracy: Float[np.ndarray, " sets"], fewest: int) -> _Examples:
    """Pads the sets to `fewest` times a power of two, so that a fit's folds mostly share one compilation."""
    size = fewest << ((len(accuracy) - 1) // fewest).bit_length()

    def padded(rows: np.ndarray) -> np.ndarray:
        return np.pad(rows.astype(np.float32), [(0, size - len(rows))] + [(0, 0)] * (rows.ndim - 1))

    return jax.tree.map(padded, _Examples(inputs, accuracy, None))._replace(real=np.int32(len(accuracy)))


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


def _forward(weights: Any, inputs: _Inputs) -> Float[Array, "*networks sets"]:
    xp, (sets, side, _) = namespace(weights, inputs), inputs.covariance.shape
    rows = (inputs.covariance.reshape(-1, side) @ weights["row_weights"].T).T
    rows = rows.reshape(*rows.shape[:-1], sets, side)
    shared = xp.broadcast_to(inputs.fd_and_mean, rows.shape[:-2] + inputs.fd_and_mean.shape)
    values = xp.concatenate([shared, rows], axis=-1)
    for layer in range(len(_HIDDEN) + 1):
        values = values @ weights[f"kernel{layer}"] + weights[f"bias{layer}"][..., None, :]
        if layer < len(_HIDDEN):  # GELU
            values *= 0.5 + 0.5 * xp.tanh((2 / np.pi) ** 0.5 * values * (1 + 0.044715 * values * values))
    return 0.5 + 0.5 * xp.tanh(values[..., 0] / 2)


def _initial_weights(key: PRNGKeyArray, inputs: _Inputs) -> Weights:
    rows = inputs.covariance.shape[1]
    sizes = list(pairwise([inputs.fd_and_mean.shape[1] + rows, *_HIDDEN, 1]))
    row_key, *keys = jax.random.split(key, 1 + len(sizes))
    weights = {"row_weights": jax.random.normal(row_key, (rows,), jnp.float32) / rows}
    for layer, (layer_key, shape) in enumerate(zip(keys, sizes, strict=True)):
        weights[f"kernel{layer}"] = (
            jax.random.normal(layer_key, (math.prod(shape),), jnp.float32).reshape(shape) / shape[0] ** 0.5
        )
        weights[f"bias{layer}"] = jnp.zeros(shape[1], jnp.float32)
    return weights


@partial(tuned_jit, static_argnums=0)
def _train(
    checkpoints: int,
    spacing: Int[Array, ""],
    key: PRNGKeyArray,
    weight_decays: Float[Array, " runs"],
    training: _Examples,
    validation: _Examples,
) -> Weights:
    """Trains the network with all weight decays at once. Returns the checkpoint that validates best.

    The checkpoints are `spacing` steps apart. One program serves any spacing, by hurrying the schedule.
    """
    shape = checkpoints, _STEPS_BETWEEN_CHECKPOINTS[1], _BATCH_SIZE
    steps = shape[0] * shape[1]
    longest = optax.warmup_cosine_decay_schedule(0, _PEAK_LEARNING_RATE, steps // 20, steps)
    weight_key, batch_key = jax.random.split(key)
    weights = _initial_weights(weight_key, training.inputs)
    decayed = {name: not name.startswith("bias") for name in weights}
    batches = jax.random.randint(batch_key, (math.prod(shape),), 0, training.real).reshape(shape)

    def loss(weights: Weights, chosen: Int[Array, " b"]) -> Float[Array, ""]:
        inputs, accuracy = jax.tree.map(partial(jnp.take, indices=chosen, axis=0, mode="clip"), training[:2])
        return jnp.mean((_forward(weights, inputs) - accuracy) ** 2)

    def run(weight_decay: Float[Array, ""]) -> tuple[Float[Array, " checkpoints"], Weights]:
        optimiser = optax.adamw(
            lambda step: longest(step * shape[1] / spacing), weight_decay=weight_decay, mask=decayed
        )
        trainer = Trainer(loss, optimiser)

        def checkpoint(progress: Progress, batches: Int[Array, "steps b"]) -> tuple[Progress, Any]:
            progress = jax.lax.fori_loop(
                0, spacing, lambda step, so_far: trainer.step(so_far, batches[step]), progress
            )
            squares = (_forward(progress.weights, validation.inputs) - validation.accuracy) ** 2
            return progress, (
                squares.sum(where=jnp.arange(len(squares)) < validation.real),
                progress.weights,
            )

        return jax.lax.scan(checkpoint, trainer.start(weights), batches)[1]

    errors, history = jax.vmap(run)(weight_decays)
    return jax.tree.map(itemgetter(jnp.unravel_index(errors.argmin(), errors.shape)), history)


# The paper's network as its authors' code builds and trains it.
# Its inputs are not standardised, and its last layers have no activation. So its prediction is linear in the
# Fréchet distance and the mean, and extrapolates.

_WIDTH = 32
_BRANCH_DROPOUT, _LAST_DROPOUT = 0.15, 0.5
_AUTHORS_BATCH_SIZE = 8
_EPOCHS = 210

# Adadelta's rate starts at 1, and is multiplied by this factor after every so many epochs.
_DECAY, _EPOCHS_A_DECAY = 0.8, 30


class _AuthorsInputs(NamedTuple):
    fd: Float[Array, "sets 1"]
    mean: Float[Array, "sets d"]
    covariance: Float[Array, "sets c c"]


def authors_network(name: str, suffix: str) -> Estimator:
    """Makes the estimator, which reads the columns of `feature_statistics(..., suffix)`.

    It keeps the last weights, so the validation sets choose nothing.
    """
    required = [kind + suffix for kind in _AuthorsInputs._fields]

    def inputs_of(columns: Arrays) -> _AuthorsInputs:
        return _AuthorsInputs(*(jnp.asarray(columns[name]) for name in required))

    def predict(columns: Arrays, state: Arrays) -> Float[Array, " sets"]:
        return _percent(state, inputs_of(columns), None) / 100

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        percent = jnp.asarray(100 * training.accuracy, jnp.float32)
        return jax.device_get(_train_as_authors(key, inputs_of(training.columns), percent))

    return Estimator(name, predict, fit=fit, requires=required)


@jax.jit
def _percent(
    weights: Any, inputs: _AuthorsInputs, draws: Float[Array, "3 sets width"] | None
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


def _authors_initial_weights(key: PRNGKeyArray, inputs: _AuthorsInputs) -> Weights:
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
def _train_as_authors(key: PRNGKeyArray, inputs: _AuthorsInputs, percent: Float[Array, " sets"]) -> Weights:
    size = min(_AUTHORS_BATCH_SIZE, len(percent))
    steps = len(percent) // size
    optimiser = optax.adadelta(optax.exponential_decay(1.0, _EPOCHS_A_DECAY * steps, _DECAY, staircase=True))

    def loss(weights: Weights, batch: tuple[Int[Array, " b"], Float[Array, "3 b width"]]) -> Float[Array, ""]:
        chosen, draws = batch
        examples = _AuthorsInputs(*(array[chosen] for array in inputs))
        return jnp.mean((_percent(weights, examples, draws) - percent[chosen]) ** 2)

    trainer = Trainer(loss, optimiser)

    def epoch(progress: Progress, key: PRNGKeyArray) -> tuple[Progress, None]:
        order_key, dropout_key = jax.random.split(key)
        batches = jax.random.permutation(order_key, len(percent))[: steps * size].reshape(steps, size)
        draws = jax.random.uniform(dropout_key, (steps, 3, size, _WIDTH), jnp.float32)
        return trainer.scan(progress, (batches, draws)), None

    weight_key, epoch_key = jax.random.split(key)
    weights = _authors_initial_weights(weight_key, inputs)
    return jax.lax.scan(epoch, trainer.start(weights), jax.random.split(epoch_key, _EPOCHS))[0].weights
