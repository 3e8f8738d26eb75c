"""Estimators of one label's Dice. A released version never changes."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from autoeval.estimators.base import Estimator
from autoeval.estimators.builtin import direct
from autoeval.estimators.linear import linear
from autoeval.estimators.trees import fit_trees, predict_trees
from autoeval.metaset.table import Table
from autoeval.segmentation.signals import CALIBRATED_SOFT_DICE, MASK_SIGNALS, SOFT_DICE
from autoeval.storage import Arrays, prefixed, under

Signals = Float[np.ndarray, "sets n signals"]

_MOST_IMAGES = 20_000


def mask_scores(shares: Float[np.ndarray, "*shape signals"]) -> Float[np.ndarray, "*shape scores"]:
    area = shares[..., :1] + 1e-5
    return np.concatenate([np.log(area), np.log(shares[..., 1:] / area + 0.01)], axis=-1).astype(np.float32)


def set_scores(columns: Arrays) -> Float[np.ndarray, "sets scores"]:
    return mask_scores(columns[MASK_SIGNALS.name].mean(axis=1))


def _inputs(signals: Signals) -> Float[np.ndarray, "images scores"]:
    around = np.broadcast_to(mask_scores(signals.mean(axis=1, keepdims=True)), signals.shape)
    return np.concatenate([mask_scores(signals), around], axis=2).reshape(-1, 2 * signals.shape[2])


def expected_counts(state: Arrays, signals: Signals) -> Float[np.ndarray, "sets n 3"]:
    """Each image's true positives, false positives and false negatives, as shares of its pixels."""
    inputs, area = _inputs(signals), signals[..., 0]
    precision, missed = (
        predict_trees(under(n, state), inputs).reshape(area.shape) for n in ("precision", "missed")
    )
    return np.stack(
        [precision * area, (1 - precision) * area, missed * state["area"] / state["pixels"]], axis=2
    )


def _predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
    hits, false, missed = expected_counts(state, columns[MASK_SIGNALS.name]).sum(axis=1).T
    return 2 * hits / np.maximum(2 * hits + false + missed, 1e-30)


def _fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
    assert training.hits is not None
    seed, signals = int(jax.random.bits(key, (), np.uint16)), training.columns[MASK_SIGNALS.name]
    inputs, (hits, false, missed) = _inputs(signals), training.hits.reshape(-1, 3).T.astype(float)
    area: Any = (hits + missed).mean()
    return {
        "area": np.asarray(area),
        "pixels": np.asarray((hits + false).sum() / signals[..., 0].sum()),
        **prefixed(
            "precision", fit_trees(inputs, hits / np.maximum(hits + false, 1), seed, hits + false + 1e-3)
        ),
        **prefixed("missed", fit_trees(inputs, missed / area, seed)),
    }


DEFAULT_FOR_DICE = Estimator("expected_counts", _predict, fit=_fit)

DICE_ESTIMATORS = (
    DEFAULT_FOR_DICE,
    *(direct(each.name, each.name) for each in (SOFT_DICE, CALIBRATED_SOFT_DICE)),
    linear("linear", "fd"),
)
