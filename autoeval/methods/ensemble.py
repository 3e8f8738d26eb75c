"""The default estimator: the joint table's chances, corrected by what the meta-set teaches.

A network reads an image's signals, and the means of those signals over the image's set. Trees read the means.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from autoeval.core.devices import tuned_jit
from autoeval.core.storage import Arrays, pack_states, prefixed, under
from autoeval.metaset.table import Table
from autoeval.methods.estimator import Estimator
from autoeval.methods.paper import standardisation
from autoeval.methods.signals import SIGNALS
from autoeval.methods.tuning import Tuning
from autoeval.models.networks.descent import Trainer
from autoeval.models.networks.network import initial_layers

_HIDDEN = (32, 32)
_BATCH_SIZE = 512


# The number of examples is fixed, so that tables of any size share one compilation.
_EXAMPLES = 2**17

Signals = Float[np.ndarray, "sets n d"]


def fit_correctness(
    signals: Signals, correct: Bool[np.ndarray, "sets n"], seed: int, tuning: Tuning
) -> Arrays:
    rng = np.random.default_rng(seed)
    sets, images = rng.integers(correct.shape, size=(_EXAMPLES, 2)).T
    inputs = np.concatenate([signals[sets, images], signals.mean(axis=1)[sets]], axis=1)
    centre, scale = (part.astype(np.float32) for part in standardisation(inputs))
    # Signals are of order 1. The floor keeps a nearly constant one from exploding on a target.
    scale = np.maximum(scale, np.float32(0.02))
    inputs, width = (inputs - centre) / scale, signals.shape[2]
    inputs[:, width:] += tuning.set_mean_noise * rng.standard_normal((_EXAMPLES, width), np.float32)
    weights = initial_layers(seed, pairwise([inputs.shape[1], *_HIDDEN, 1]), gain=1)
    batches = rng.integers(_EXAMPLES, size=(tuning.network_steps, _BATCH_SIZE), dtype=np.int32)
    weights = _train(
        tuning.network_learning_rate,
        tuning.network_weight_decay,
        weights,
        batches,
        inputs,
        correct[sets, images].astype(np.float32),
    )
    return {"centre": centre, "scale": scale, **jax.device_get(weights)}


def p_correct_of(state: Arrays, signals: Signals) -> Float[np.ndarray, "sets n"]:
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


@partial(tuned_jit, static_argnums=(0, 1))
def _train(
    rate: float,
    weight_decay: float,
    weights: Any,
    batches: Int[Array, "steps b"],
    inputs: Float[Array, "n d"],
    correct: Float[Array, " n"],
) -> Any:
    def loss(weights: Any, chosen: Int[Array, " b"]) -> Float[Array, ""]:
        return optax.sigmoid_binary_cross_entropy(_forward(weights, inputs[chosen]), correct[chosen]).mean()

    schedule = optax.cosine_decay_schedule(rate, len(batches))
    trainer = Trainer(loss, optax.adamw(schedule, weight_decay=weight_decay))
    return trainer.scan(trainer.start(weights), batches).weights


_MOST_LEAVES = 400


def fit_trees(
    inputs: Float[np.ndarray, "sets d"],
    accuracy: Float[np.ndarray, " sets"],
    seed: int,
    count: int,
    weights: Float[np.ndarray, " sets"] | None = None,
) -> Arrays:
    """Fits a forest, and returns all its nodes in flat arrays. A leaf points to itself on both sides."""
    from sklearn.ensemble import ExtraTreesRegressor  # slow to import, and only `fit` needs it

    forest = ExtraTreesRegressor(
        count, min_samples_leaf=2, max_features=0.5, max_leaf_nodes=_MOST_LEAVES, random_state=seed
    )
    trees = [estimator.tree_ for estimator in forest.fit(inputs, accuracy, weights).estimators_]
    sizes = np.array([tree.node_count for tree in trees])
    roots = sizes.cumsum() - sizes
    children = np.concatenate([np.stack([tree.children_left, tree.children_right], 1) for tree in trees])
    itself, offsets = np.arange(len(children))[:, None], np.repeat(roots, sizes)[:, None]
    return {
        "roots": roots.astype(np.int32),
        "children": np.where(children < 0, itself, children + offsets).astype(np.int32),
        "input": np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.int16),
        "threshold": np.concatenate([tree.threshold for tree in trees]).astype(np.float32),
        "value": np.concatenate([tree.value.ravel() for tree in trees]).astype(np.float32),
    }


def predict_trees(state: Arrays, inputs: Float[np.ndarray, "sets d"]) -> Float[np.ndarray, " sets"]:
    nodes = np.tile(state["roots"], (len(inputs), 1))
    while True:
        goes_right = np.take_along_axis(inputs, state["input"][nodes], axis=1) > state["threshold"][nodes]
        previous, nodes = nodes, state["children"][nodes, goes_right.astype(int)]
        if np.array_equal(nodes, previous):
            return state["value"][nodes].mean(axis=1)


# Distance and spread scores are left out: they change with the class mix, and ignore the user's prior.
SET_COLUMNS = ("atc", "transport", "entropy")
ENSEMBLE, JOINT = "ensemble", "joint"


def ensemble(image_columns: Sequence[str], tuning: Tuning, learns: bool) -> Estimator:
    """Makes the default. If it `learns`, its network says how far to trust the networks on a shifted set."""
    learner = correctness_network([*image_columns, JOINT], tuning)

    def by_image(columns: Arrays, state: Arrays) -> Float[np.ndarray, "sets n"]:
        p_correct, learned_share = np.moveaxis(columns[JOINT], 2, 0)
        if not learns:
            return p_correct
        assert learner.by_image is not None
        return p_correct + learned_share * (learner.by_image(columns, state) - p_correct)

    return Estimator(
        ENSEMBLE,
        lambda columns, state: by_image(columns, state).mean(axis=1, dtype=np.float64),
        fit=learner.fit if learns else None,
        version=4,
        requires=[JOINT, *(image_columns if learns else ())],
        by_image=by_image,
    )


def correctness_network(image_columns: Sequence[str], tuning: Tuning) -> Estimator:
    """Makes an estimator of the chance that each prediction is right."""

    def by_image(columns: Arrays, state: Arrays) -> Float[np.ndarray, "sets n"]:
        return p_correct_of(under("correctness", state), _side_by_side(columns, image_columns))

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        assert training.hits is not None
        signals = _side_by_side(training.columns, image_columns)
        return prefixed(
            "correctness", fit_correctness(signals, training.hits[:, : signals.shape[1]], _seed(key), tuning)
        )

    return Estimator(
        ENSEMBLE,
        lambda columns, state: by_image(columns, state).mean(axis=1),
        fit=fit,
        requires=image_columns,
        by_image=by_image,
    )


def forest(image_columns: Sequence[str], set_columns: Sequence[str], tuning: Tuning) -> Estimator:
    """Makes an estimator of any metric: trees on the `image_columns`' means and on the `set_columns`."""
    scores_of = partial(set_scores, image_columns=image_columns, set_columns=set_columns)

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        return prefixed(
            "trees", fit_trees(scores_of(training.columns), training.accuracy, _seed(key), tuning.trees)
        )

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        return predict_trees(under("trees", state), scores_of(columns))

    return Estimator(ENSEMBLE, predict, fit=fit, version=3, requires=[*image_columns, *set_columns])


def with_gain(default: Estimator, richer: Estimator, plain: Estimator) -> Estimator:
    """Adds to the `default` whatever a `richer` learner estimates beyond a `plain` one."""
    parts = {"default": (default, 1), "richer": (richer, 1), "plain": (plain, -1)}

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        states = {name: part.fit(training, validation, key) for name, (part, _) in parts.items() if part.fit}
        return pack_states("part", states)

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        return np.sum(
            [
                sign * part.predict(columns, under(f"part/{name}", state))
                for name, (part, sign) in parts.items()
            ],
            0,
        )

    return Estimator(ENSEMBLE, predict, fit=fit, version=4, requires=[*default.requires, *richer.requires])


def _seed(key: PRNGKeyArray) -> int:
    return int(jax.random.bits(key, (), np.uint16))


def set_scores(
    columns: Arrays, image_columns: Sequence[str] = (SIGNALS,), set_columns: Sequence[str] = SET_COLUMNS
) -> Float[np.ndarray, "sets scores"]:
    """Returns the trees' inputs: the means of the `image_columns`, followed by the `set_columns`."""
    means = _side_by_side(columns, image_columns).mean(axis=1, dtype=np.float64).astype(np.float32)
    return np.concatenate([means, *(columns[name].reshape(len(means), -1) for name in set_columns)], axis=1)


def _side_by_side(columns: Arrays, names: Sequence[str]) -> Float[np.ndarray, "sets n signals"]:
    """Representations with different caps have rows for different numbers of a set's first images."""
    count = min(columns[name].shape[1] for name in names)
    parts = [columns[name][:, :count] for name in names]
    return np.concatenate([part.reshape(len(part), count, -1) for part in parts], axis=2)
