"""Turns an estimate of accuracy into a confusion matrix, and into each class's scores with their intervals.

Every score by class is a sum of these probabilities, so all agree with one another and with the accuracy.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from autoeval.data.images import Indices
from autoeval.methods.intervals import NORMAL_QUANTILE, spread_at
from autoeval.metrics.metric import f1, precision, recall

Probabilities = Float[np.ndarray, "n k"]

# No probability is taken for certain, so that a small correction can still move it.
_FLOOR = 1e-4

# The classes' shares are drawn towards the prior in this many steps. A pull of 1 would meet it exactly, which
# harms targets whose mix is a little off.
_STEPS, _PULL = 8, 0.8


def true_class_probabilities(
    predicted: Indices,
    chances: Float[np.ndarray, " n"],
    opinion: Probabilities,
    accuracy: float,
    prior: Float[np.ndarray, " k"],
    follows_prior: bool,
) -> Probabilities:
    """Returns probabilities whose mean at the predicted classes is `accuracy`.

    Args:
        predicted: The model's predictions.
        chances: The estimator's chance that each is right.
        opinion: The most trusted network's probabilities. They say what a wrong image is instead.
        accuracy: The estimate for the whole set.
        prior: The class mix. A class with a share of 0 gets next to nothing.
        follows_prior: Whether the mix is to be drawn towards the prior.
    """
    images, possible = np.arange(len(predicted)), np.where(prior > 0, 1, 1e-9)
    start = _normalised((opinion + _FLOOR / len(prior)) * possible)
    averaged = np.clip((chances + start[images, predicted]) / 2, _FLOOR, 1 - _FLOOR) * possible[predicted]
    start = probabilities = _with_chances(start, predicted, _with_mean(averaged, accuracy))
    weights = np.ones(len(prior))
    for _ in range(_STEPS if follows_prior else 0):
        weights = (weights * (prior + 1e-9) / (probabilities.mean(axis=0) + 1e-9)) ** _PULL
        weighted = _normalised(start * weights)
        probabilities = _with_chances(weighted, predicted, _with_mean(weighted[images, predicted], accuracy))
    return probabilities


def with_known_classes(
    probabilities: Probabilities, predicted: Indices, rows: Indices, labels: Indices, accuracy: float
) -> Probabilities:
    """Puts the images in `rows` into their true classes, and moves the rest to give this `accuracy`."""
    count, rest = len(predicted), np.setdiff1d(np.arange(len(predicted)), rows)
    changed = np.zeros_like(probabilities)
    changed[rows, labels] = 1
    if len(rest):
        of_the_rest = (accuracy * count - np.sum(predicted[rows] == labels)) / len(rest)
        chances = _with_mean(probabilities[rest, predicted[rest]], of_the_rest)
        changed[rest] = _with_chances(probabilities[rest], predicted[rest], chances)
    return changed


def _with_mean(chances: Float[np.ndarray, " n"], mean: float) -> Float[np.ndarray, " n"]:
    """Multiplies all odds by the one factor that gives this mean."""
    from scipy.optimize import brentq  # slow to import
    from scipy.special import expit, logit

    log_odds, wanted = logit(np.clip(chances, 1e-15, 1 - 1e-12)), np.clip(mean, 1e-12, 1 - 1e-12)
    return expit(log_odds + brentq(lambda shift: expit(log_odds + shift).mean() - wanted, -80, 80))


def _with_chances(
    probabilities: Probabilities, predicted: Indices, chances: Float[np.ndarray, " n"]
) -> Probabilities:
    """Gives the predicted classes these chances, and the other classes the rest in their old proportions."""
    images, others = np.arange(len(predicted)), probabilities + 1e-100
    others[images, predicted] = 0
    changed = _normalised(others) * (1 - chances)[:, None]
    changed[images, predicted] = chances
    return changed


def _normalised(weights: Probabilities) -> Probabilities:
    return weights / weights.sum(axis=1, keepdims=True)


Confusion = Float[np.ndarray, "true predicted"]


class Scores(NamedTuple):
    """One score for each class, and the number of images that it is a share of."""

    values: Float[np.ndarray, " k"]
    images: Float[np.ndarray, " k"]

    def of(self, classes: Indices) -> "Scores":
        return Scores(self.values[classes], self.images[classes])


def class_scores(confusion: Confusion) -> dict[str, Scores]:
    """A score that is a share of no images is 0, as in scikit-learn."""
    right, predicted, labelled = np.diag(confusion), confusion.sum(axis=0), confusion.sum(axis=1)
    counts = np.stack([right, predicted - right, labelled - right], axis=1)
    return {
        "precision": Scores(np.nan_to_num(precision(counts)), predicted),
        "recall": Scores(np.nan_to_num(recall(counts)), labelled),
        "f1": Scores(np.nan_to_num(f1(counts)), (predicted + labelled) / 2),
    }


# One class's error is larger than the accuracy's, in which the classes' errors partly cancel. The factor was
# chosen on real domains, and `experiments.deployment` checks it on others.
_FOR_ONE_CLASS = 1.5


class Overall(NamedTuple):
    """The estimated accuracy, and the half-width of its interval."""

    accuracy: float
    half_width: float


def class_intervals(scores: Scores, overall: Overall) -> Float[np.ndarray, "*shape 2"]:
    """Adds the error from the shift, and the sampling error of the few images that a score rests on."""
    shift_error = _FOR_ONE_CLASS * overall.half_width * spread_at(scores.values) / spread_at(overall.accuracy)
    return _around(scores.values, np.hypot(shift_error, _sampling_errors(scores)))


def mean_interval(scores: Scores, overall: Overall) -> tuple[float, float]:
    sampling_error = np.linalg.norm(_sampling_errors(scores)) / len(scores.values)
    low, high = _around(scores.values.mean(), np.hypot(overall.half_width, sampling_error)).tolist()
    return low, high


def cell_intervals(confusion: Confusion, overall: Overall) -> Float[np.ndarray, "true predicted 2"]:
    """The predictions are known, so each cell is treated as a share of its column."""
    predicted = confusion.sum(axis=0)
    shares = Scores(confusion / np.where(predicted > 0, predicted, 1), predicted)
    return class_intervals(shares, overall) * predicted[:, None]


def _sampling_errors(scores: Scores) -> Float[np.ndarray, "*shape"]:
    return NORMAL_QUANTILE * spread_at(scores.values) / np.sqrt(np.maximum(scores.images, 1))


def _around(values: Any, half_widths: Any) -> Float[np.ndarray, "*shape 2"]:
    return np.stack([values - half_widths, values + half_widths], axis=-1).clip(0, 1)
