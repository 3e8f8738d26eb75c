"""Estimators of one label's Dice. A released version of an estimator must never change.

The default uses trees to predict each image's true positives, false positives and false negatives, and
computes Dice from their sums.
"""

import math

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from autoeval.core.storage import Arrays, prefixed, under
from autoeval.estimators.base import Estimator
from autoeval.estimators.builtin import direct
from autoeval.estimators.intervals import spread_at
from autoeval.estimators.linear import linear
from autoeval.estimators.trees import fit_trees, predict_trees
from autoeval.metaset.table import Table, select_rows
from autoeval.representations.masks import (
    CALIBRATED_SOFT_DICE,
    MASK_SIGNALS,
    PREDICTED_AREA,
    SOFT_DICE,
    soft_dice,
)
from autoeval.shifts.plan import is_validation

Signals = Float[np.ndarray, "sets n signals"]

_TREES = 40

# Added to the numerator and denominator of an image's Dice, so that an image with nothing to find scores 1.
# It is a share of the mean annotated area.
_SMOOTHING = 0.05

# The most images that the trees are trained on, or predict for at once.
_MOST_IMAGES = 20_000


def mask_set_scores(columns: Arrays) -> Float[np.ndarray, "sets scores"]:
    return _scores(columns[MASK_SIGNALS.name].mean(axis=1))


def _scores(signals: Float[np.ndarray, "*shape signals"]) -> Float[np.ndarray, "*shape scores"]:
    """Returns the log predicted area, the log of each other signal relative to it, and the soft Dice."""
    area, others = signals[..., [PREDICTED_AREA]] + 1e-5, np.delete(signals, PREDICTED_AREA, axis=-1)
    parts = [np.log(area), np.log(others / area + 0.01), soft_dice(signals)[..., None]]
    return np.concatenate(parts, axis=-1).astype(np.float32)


def _inputs(signals: Signals) -> Float[np.ndarray, "images scores"]:
    """Returns the trees' inputs: each image's scores, followed by its set's.

    The set's scores help to tell an image with nothing to find from one on which the model missed the label.
    """
    both = np.broadcast_arrays(_scores(signals), _scores(signals.mean(axis=1, keepdims=True)))
    return np.concatenate(both, axis=2).reshape(signals[..., 0].size, -1)


def _by_image(state: Arrays, signals: Signals, *forests: str) -> list[Float[np.ndarray, "sets n"]]:
    inputs = _inputs(signals)
    parts = np.array_split(inputs, math.ceil(len(inputs) / _MOST_IMAGES))
    return [
        np.concatenate([predict_trees(under(name, state), part) for part in parts]).reshape(signals.shape[:2])
        for name in forests
    ]


def _dice_by_image(columns: Arrays, state: Arrays) -> Float[np.ndarray, "sets n"]:
    """Predicts each image's Dice directly. From expected counts, it would be 0 if nothing is predicted."""
    return _by_image(state, columns[MASK_SIGNALS.name], "dice")[0]


def expected_counts(state: Arrays, signals: Signals) -> Float[np.ndarray, "sets n 3"]:
    """Predicts each image's true positives, false positives and false negatives, as shares of its pixels.

    It blends two predictions. One is recall times annotated area, and gets more weight the less that area
    varies between images. The other is precision times predicted area.
    """
    predicted = signals[..., PREDICTED_AREA]
    annotated, recall, precision, missed = _by_image(
        state, signals, "annotated", "recall", "precision", "missed"
    )
    recalled, weight = np.minimum(recall * annotated, predicted), state["sameness"]
    hits = weight * recalled + (1 - weight) * precision * predicted
    return np.stack([hits, predicted - hits, weight * (annotated - recalled) + (1 - weight) * missed], axis=2)


def _predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
    hits, false, missed = expected_counts(state, columns[MASK_SIGNALS.name]).sum(axis=1).T
    return 2 * hits / np.maximum(2 * hits + false + missed, 1e-30)


def _fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
    assert training.hits is not None
    seed, signals = int(jax.random.bits(key, (), np.uint16)), training.columns[MASK_SIGNALS.name]
    kept = np.random.default_rng(seed).permutation(signals[..., 0].size)[:_MOST_IMAGES]
    inputs, (hits, false, missed) = _inputs(signals)[kept], training.hits.reshape(-1, 3)[kept].T.astype(float)
    annotated, predicted = hits + missed, hits + false
    smoothing = _SMOOTHING * annotated.mean() + 1e-30
    targets = {
        "annotated": (annotated, None),
        "recall": (hits / np.maximum(annotated, 1e-30), annotated + 1e-9),
        "precision": (hits / np.maximum(predicted, 1e-30), predicted + 1e-9),
        "missed": (missed, None),
        "dice": ((2 * hits + smoothing) / (annotated + predicted + smoothing), None),
    }
    state = {"sameness": np.asarray(max(0.0, 1 - annotated.std() / (annotated.mean() + 1e-30)))}
    for name, (values, weights) in targets.items():
        state |= prefixed(name, fit_trees(inputs, values, seed, weights, _TREES))
    return state


def image_scatter(table: Table, state: Arrays) -> float:
    """Measures how much one image adds to the error of a set's Dice. This is `scatter` in `interval`."""
    tested = select_rows(table, np.asarray(is_validation(table.numbers)))
    assert tested.hits is not None

    def influence(counts: np.ndarray) -> np.ndarray:
        """Each image's first-order effect on its set's Dice."""
        areas = 2 * counts[..., 0] + counts[..., 1] + counts[..., 2]
        usual = np.maximum(areas.mean(axis=1, keepdims=True), 1e-30)
        return (2 * counts[..., 0] - 2 * counts[..., 0].mean(axis=1, keepdims=True) * areas / usual) / usual

    errors = influence(expected_counts(state, tested.columns[MASK_SIGNALS.name])) - influence(tested.hits)
    return float(np.sqrt(np.mean(errors.var(axis=1, ddof=1) / spread_at(tested.accuracy) ** 2)))


DEFAULT_FOR_DICE = Estimator(
    "expected_counts", _predict, fit=_fit, requires=[MASK_SIGNALS.name], by_image=_dice_by_image
)

DICE_ESTIMATORS = (
    DEFAULT_FOR_DICE,
    *(direct(each.name, each.name) for each in (SOFT_DICE, CALIBRATED_SOFT_DICE)),
    linear("linear", "fd"),
)
