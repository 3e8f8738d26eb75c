"""The default estimator: the mean of a per-image network and of trees on the whole set's scores."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from autoeval.core.storage import Arrays, prefixed, under
from autoeval.estimators.base import Estimator
from autoeval.estimators.correctness import chances_of_being_right, fit_correctness
from autoeval.estimators.trees import fit_trees, predict_trees
from autoeval.metaset.table import Table
from autoeval.representations.base import Representation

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
