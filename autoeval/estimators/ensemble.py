"""The default estimator: the mean of a model of single predictions and of trees on the whole set's scores."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from autoeval.core.storage import Arrays, prefixed, under
from autoeval.estimators.base import Estimator
from autoeval.estimators.correctness import chances_of_being_right, fit_correctness, predict_correctness
from autoeval.estimators.trees import fit_trees, predict_trees
from autoeval.metaset.table import Table

# Distances and spreads are left out: they move with the class mix, and take no prior from the user.
_SCORES = ("atc", "transport", "entropy")

# Trees never estimate more than their best sets' accuracy, and a target can be easier than the seed set.
# Their share fades out over this distance above this quantile of the sets.
_FADE, _CEILING = 0.05, 0.98


def ensemble(name: str, tree_share: float = 0.5, signals: slice = slice(None)) -> Estimator:
    """`signals` picks the ones that it reads."""

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        trees = predict_trees(under("trees", state), set_scores(columns, signals))
        network = predict_correctness(under("correctness", state), columns["signals"][..., signals])
        share: Any = tree_share
        if "ceiling" in state and tree_share < 1:  # Version 1 has none.
            share = share * np.clip(1 - (network - state["ceiling"]) / _FADE, 0, 1)
        return share * trees + (1 - share) * network

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        assert training.hits is not None
        seed, columns = int(jax.random.bits(key, (), np.uint16)), training.columns
        return {
            "ceiling": np.asarray(np.quantile(training.accuracy, _CEILING)),
            **prefixed("trees", fit_trees(set_scores(columns, signals), training.accuracy, seed)),
            **prefixed("correctness", fit_correctness(columns["signals"][..., signals], training.hits, seed)),
        }

    return Estimator(name, predict, fit=fit, version=2)


def chances_by_image(state: Arrays, row: Arrays) -> Float[np.ndarray, " n"]:
    """For one set's sample, each prediction's chance of being right."""
    return chances_of_being_right(under("correctness", state), row["signals"][None])[0]


def set_scores(columns: Arrays, signals: slice = slice(None)) -> Float[np.ndarray, "sets scores"]:
    means = columns["signals"][..., signals].mean(axis=1, dtype=np.float64).astype(np.float32)
    return np.concatenate([means, *(columns[name] for name in _SCORES)], axis=1)
