"""The default estimator: the mean of a per-image network and of trees on the whole set's scores.

It reads the image's signals, and the means of those signals over the image's set.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from autoeval.core.storage import Arrays, prefixed, under
from autoeval.metaset.representation import Representation
from autoeval.metaset.table import Table
from autoeval.methods.estimator import Estimator
from autoeval.methods.paper import standardisation
from autoeval.models.networks.network import initial_layers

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


_TREES = 100
_MOST_LEAVES = 400


def fit_trees(
    inputs: Float[np.ndarray, "sets d"],
    accuracy: Float[np.ndarray, " sets"],
    seed: int,
    weights: Float[np.ndarray, " sets"] | None = None,
    count: int = _TREES,
) -> Arrays:
    """Fits a forest, and returns all its nodes in flat arrays. A leaf points to itself on both sides."""
    from sklearn.ensemble import ExtraTreesRegressor  # slow to import, and only `fit` needs it

    forest = ExtraTreesRegressor(
        count, min_samples_leaf=2, max_features=0.5, max_leaf_nodes=_MOST_LEAVES, random_state=seed
    )
    trees = [each.tree_ for each in forest.fit(inputs, accuracy, weights).estimators_]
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
_SET_COLUMNS = ("atc", "transport", "entropy")
_IMAGE_COLUMNS = ("signals",)

# Trees cannot predict more than their best training sets' accuracy, but a target can be easier than those. So
# the trees' weight falls to 0 as the network's estimate rises `_FADE` above the `_CEILING` quantile of the
# sets' accuracies.
_FADE, _CEILING = 0.05, 0.98


def ensemble(
    name: str,
    tree_share: float = 0.5,
    image_columns: Sequence[str] = _IMAGE_COLUMNS,
    set_columns: Sequence[str] = _SET_COLUMNS,
    joined: Representation | None = None,
) -> Estimator:
    """Makes an ensemble in which the trees have the weight `tree_share`.

    The network reads the `image_columns`. The trees read the means of those columns, and the `set_columns`.
    A `joined` representation is added to the one or the other.
    """
    if joined and joined.by_image:
        image_columns = [*image_columns, joined.name]
    elif joined:
        set_columns = [*set_columns, joined.name]
    scores_of = partial(set_scores, image_columns=image_columns, set_columns=set_columns)

    def by_image(columns: Arrays, state: Arrays) -> Float[np.ndarray, "sets n"]:
        return chances_of_being_right(under("correctness", state), _side_by_side(columns, image_columns))

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        trees = predict_trees(under("trees", state), scores_of(columns))
        network = by_image(columns, state).mean(axis=1)
        share: Any = tree_share
        if "ceiling" in state and tree_share < 1:  # Version 1 has none.
            share = share * np.clip(1 - (network - state["ceiling"]) / _FADE, 0, 1)
        return share * trees + (1 - share) * network

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        assert training.hits is not None
        seed, signals = (
            int(jax.random.bits(key, (), np.uint16)),
            _side_by_side(training.columns, image_columns),
        )
        return {
            "ceiling": np.asarray(np.quantile(training.accuracy, _CEILING)),
            **prefixed("trees", fit_trees(scores_of(training.columns), training.accuracy, seed)),
            **prefixed("correctness", fit_correctness(signals, training.hits[:, : signals.shape[1]], seed)),
        }

    return Estimator(
        name, predict, fit=fit, version=2, requires=[*image_columns, *set_columns], by_image=by_image
    )


def set_scores(
    columns: Arrays, image_columns: Sequence[str] = _IMAGE_COLUMNS, set_columns: Sequence[str] = _SET_COLUMNS
) -> Float[np.ndarray, "sets scores"]:
    """Returns the trees' inputs: the means of the `image_columns`, followed by the `set_columns`."""
    means = _side_by_side(columns, image_columns).mean(axis=1, dtype=np.float64).astype(np.float32)
    return np.concatenate([means, *(columns[name].reshape(len(means), -1) for name in set_columns)], axis=1)


def _side_by_side(columns: Arrays, names: Sequence[str]) -> Float[np.ndarray, "sets n signals"]:
    """Representations with different caps have rows for different numbers of a set's first images."""
    count = min(columns[name].shape[1] for name in names)
    parts = [columns[name][:, :count] for name in names]
    return np.concatenate([each.reshape(len(each), count, -1) for each in parts], axis=2)


# The default estimator for a fit with a companion, which does without it where a shift has hurt it most.
# Nearly every sample set hurts the model more than the companion. So the ensemble learns to blame the model
# when the two disagree, and would be far too low on a target that hurts the companion instead.

# Each network's confidence, after its predictions are balanced to the class prior.
_OF_THE_MODEL, _OF_THE_COMPANION = "transport/cot", "signals/balanced companion top"

# The fallback's weight goes from 0 to 1 as the companion's confidence falls this far below the model's.
_SHORTFALLS = (0.05, 0.25)

_FALLBACK = "fallback"


def with_fallback(ensemble: Estimator, fallback: Estimator) -> Estimator:
    """Makes an estimator that weighs `ensemble` against a `fallback`, which does not read the companion."""

    def weight(columns: Arrays) -> Float[np.ndarray, " sets"]:
        shortfall = columns[_OF_THE_MODEL][:, 0] - columns[_OF_THE_COMPANION].mean(axis=(1, 2))
        return np.interp(shortfall, _SHORTFALLS, (0, 1))

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        usual = ensemble.predict(columns, state)
        return usual + weight(columns) * (fallback.predict(columns, under(_FALLBACK, state)) - usual)

    def by_image(columns: Arrays, state: Arrays) -> Float[np.ndarray, "sets n"]:
        assert ensemble.by_image is not None and fallback.by_image is not None
        usual = ensemble.by_image(columns, state)
        return usual + weight(columns)[:, None] * (
            fallback.by_image(columns, under(_FALLBACK, state)) - usual
        )

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        assert ensemble.fit is not None and fallback.fit is not None
        of_the_fallback = prefixed(_FALLBACK, fallback.fit(training, validation, key))
        return ensemble.fit(training, validation, key) | of_the_fallback

    requires = [*ensemble.requires, *fallback.requires, _OF_THE_MODEL, _OF_THE_COMPANION]
    return replace(ensemble, predict=predict, fit=fit, by_image=by_image, requires=requires)
