"""Extremely randomised trees: grown by scikit-learn, and kept as plain arrays."""

import numpy as np
from jaxtyping import Float

from autoeval.core.storage import Arrays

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
