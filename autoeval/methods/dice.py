"""A segmenter's representations, and the estimators of each label's Dice. Released versions never change."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from autoeval.core.storage import Arrays, prefixed, under
from autoeval.metaset.representation import Clean, Representation
from autoeval.metaset.table import Table, select_rows
from autoeval.methods.builtin import direct
from autoeval.methods.ensemble import fit_trees, predict_trees
from autoeval.methods.estimator import Estimator
from autoeval.methods.intervals import spread_at
from autoeval.methods.paper import linear
from autoeval.methods.tuning import Tuning
from autoeval.models.outputs import Outputs
from autoeval.shifts.plan import is_validation

_LOG_TEMPERATURES = (-4.0, 5.0)

# Log-odds are clipped to this, since a probability of zero makes them infinite.
_MAX_LOG_ODDS = 100.0

# One signal for each level: the share of pixels whose calibrated log-odds exceed it.
_LEVELS = (-4.0, -2.0, -1.0, 1.0, 2.0, 4.0)

_SUM_NAMES = ("predicted area", "probability in the prediction", "probability")
# Stored evaluators and meta-sets hold the signals in this order.
_SIGNAL_NAMES = (
    *_SUM_NAMES,
    *(f"log-odds above {level:g}" for level in _LEVELS),
    *("specks", "thin parts", "inner edge", "outer edge", "probability far from the prediction"),
)
PREDICTED_AREA, _PROBABILITY_INSIDE, _PROBABILITY = map(_SIGNAL_NAMES.index, _SUM_NAMES)


@dataclass(frozen=True, kw_only=True)
class CleanMasks(Clean):
    """A segmenter's outputs on unshifted data.

    For a large seed set, `labels` and `pixels` are subsampled to a coarser grid. `value` uses every pixel.

    Attributes:
        scored: The indices of all classes but the background.
    """

    scored: Int[np.ndarray, " labels"]

    @cached_property
    def temperatures(self) -> Float[np.ndarray, " labels"]:
        """For each label, the temperature at which the seed set's soft Dice equals its true Dice."""
        odds, predicted = jax.device_get(jax.jit(_odds)(self.seed.pixels, self.scored))
        temperatures = [
            _temperature_for_dice(odds[:, at], predicted[:, at], dice) for at, dice in enumerate(self.value)
        ]
        return np.array(temperatures, np.float32)


def _temperature_for_dice(
    odds: Float[np.ndarray, "n h w"], predicted: Bool[np.ndarray, "n h w"], dice: float
) -> float:
    from scipy.optimize import minimize_scalar  # slow to import, and only `fit` needs them
    from scipy.special import expit

    def miss(log_temperature: float) -> float:
        probabilities = expit(odds / np.float32(np.exp(log_temperature)))
        sums = predicted.sum(), probabilities[predicted].sum(dtype=float), probabilities.sum(dtype=float)
        return float(soft_dice(np.array(sums)) - dice) ** 2

    if np.isnan(dice) or not predicted.any():
        return 1.0
    return float(np.exp(minimize_scalar(miss, bounds=_LOG_TEMPERATURES, method="bounded").x))


def soft_dice(sums: Float[np.ndarray, "*shape 3"]) -> Float[np.ndarray, "*shape"]:
    """The Dice of the prediction, with the model's probabilities in place of the annotation.

    `sums` holds the predicted area, the probability summed over that area, and the probability summed over
    the whole image. The result is 0 if nothing is predicted.
    """
    return (
        2
        * sums[..., _PROBABILITY_INSIDE]
        / np.maximum(sums[..., PREDICTED_AREA] + sums[..., _PROBABILITY], 1e-30)
    )


def _odds(
    pixels: Float[Array, "b h w k"], scored: Int[Array, " labels"]
) -> tuple[Float[Array, "b labels h w"], Bool[Array, "b labels h w"]]:
    """Each label's log-odds against all other classes, and where it is predicted."""
    maps = pixels.transpose(0, 3, 1, 2)
    best = maps.argmax(axis=1, keepdims=True) == jnp.arange(maps.shape[1])[:, None, None]
    # The top class's probability may round to 1, so 1 - p is computed as the sum of the other classes.
    rest = jnp.where(best, 0, jnp.exp(maps)).sum(axis=1, keepdims=True)
    log_p, predicted = maps[:, scored], best[:, scored]
    return jnp.clip(
        log_p - jnp.log(jnp.where(predicted, rest, 1 - jnp.exp(log_p))), -_MAX_LOG_ODDS, _MAX_LOG_ODDS
    ), predicted


def _sums(outputs: Outputs, state: Any) -> Float[Array, "b labels 3"]:
    assert outputs.pixels is not None
    odds, predicted = _odds(outputs.pixels, state["scored"])
    probabilities = jax.nn.sigmoid(odds / state["temperatures"][:, None, None])
    return _shares(predicted, probabilities * predicted, probabilities)


def _shares(*layers: Array) -> Float[Array, "b labels layers"]:
    return jnp.stack([layer.mean(axis=(2, 3), dtype=jnp.float32) for layer in layers], axis=2)


def _signals(outputs: Outputs, state: Any) -> Float[Array, "b labels signals"]:
    """Computes the signals in `_SIGNAL_NAMES`. Each is a share of the image, so a set's is a plain mean."""
    assert outputs.pixels is not None
    odds, predicted = _odds(outputs.pixels, state["scored"])
    odds /= state["temperatures"][:, None, None]
    framed = jnp.pad(predicted, ((0, 0), (0, 0), (1, 1), (1, 1)), mode="edge").astype(jnp.int8)
    height, width = predicted.shape[2:]
    neighbours = sum(framed[..., y : y + height, x : x + width] for y in range(3) for x in range(3))
    shape = (
        predicted & (neighbours <= 2),
        predicted & (neighbours <= 4),
        predicted & (neighbours < 9),
        ~predicted & (neighbours > 0),
    )
    probabilities = jax.nn.sigmoid(odds)
    far = probabilities * (neighbours == 0)
    return _shares(
        predicted, probabilities * predicted, probabilities, *(odds > level for level in _LEVELS), *shape, far
    )


def _calibrated(clean: Any) -> Arrays:
    return {"scored": clean.scored, "temperatures": clean.temperatures}


def _uncalibrated(clean: Any) -> Arrays:
    return {"scored": clean.scored, "temperatures": np.ones(len(clean.scored), np.float32)}


SOFT_DICE, CALIBRATED_SOFT_DICE = (
    Representation(
        name, _sums, reduce="mean", fit=fit, finish=lambda sums, state: soft_dice(sums), label_axis=0
    )
    for name, fit in (("soft_dice", _uncalibrated), ("calibrated_soft_dice", _calibrated))
)
MASK_SIGNALS = Representation(
    "mask_signals",
    _signals,
    reduce="mean",
    fit=_calibrated,
    entries=_SIGNAL_NAMES,
    by_image=True,
    label_axis=1,
)


# Estimators of one label's Dice. A released version of an estimator must never change.
# The default uses trees to predict each image's true positives, false positives and false negatives, and
# computes Dice from their sums.

Signals = Float[np.ndarray, "sets n signals"]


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
    overlap = weight * recalled + (1 - weight) * precision * predicted
    return np.stack(
        [overlap, predicted - overlap, weight * (annotated - recalled) + (1 - weight) * missed], axis=2
    )


def _predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
    overlap, false, missed = expected_counts(state, columns[MASK_SIGNALS.name]).sum(axis=1).T
    return 2 * overlap / np.maximum(2 * overlap + false + missed, 1e-30)


def _fit(tuning: Tuning, training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
    assert training.hits is not None
    seed, signals = int(jax.random.bits(key, (), np.uint16)), training.columns[MASK_SIGNALS.name]
    kept = np.random.default_rng(seed).permutation(signals[..., 0].size)[:_MOST_IMAGES]
    inputs, (overlap, false, missed) = (
        _inputs(signals)[kept],
        training.hits.reshape(-1, 3)[kept].T.astype(float),
    )
    annotated, predicted = overlap + missed, overlap + false
    smoothing = tuning.dice_smoothing * annotated.mean() + 1e-30
    targets = {
        "annotated": (annotated, None),
        "recall": (overlap / np.maximum(annotated, 1e-30), annotated + 1e-9),
        "precision": (overlap / np.maximum(predicted, 1e-30), predicted + 1e-9),
        "missed": (missed, None),
        "dice": ((2 * overlap + smoothing) / (annotated + predicted + smoothing), None),
    }
    state = {"sameness": np.asarray(max(0.0, 1 - annotated.std() / (annotated.mean() + 1e-30)))}
    for name, (values, weights) in targets.items():
        state |= prefixed(name, fit_trees(inputs, values, seed, tuning.dice_trees, weights))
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


EXPECTED_COUNTS = "expected_counts"


def dice_estimators(tuning: Tuning) -> tuple[Estimator, ...]:
    fit = partial(_fit, tuning)
    return (
        Estimator(EXPECTED_COUNTS, _predict, fit=fit, requires=[MASK_SIGNALS.name], by_image=_dice_by_image),
        *(direct(score.name, score.name) for score in (SOFT_DICE, CALIBRATED_SOFT_DICE)),
        linear("linear", "fd"),
    )
