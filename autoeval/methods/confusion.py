"""Turns an estimate of accuracy into a confusion matrix, and into each class's scores with their intervals.

Every score by class is a sum of these probabilities, so all agree with one another and with the accuracy.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from autoeval.data.images import Indices
from autoeval.metaset.summarise import RealSet
from autoeval.methods.estimator import ImageEstimates
from autoeval.methods.intervals import NORMAL_QUANTILE, spread_at
from autoeval.methods.tuning import Tuning
from autoeval.metrics.metric import f1, precision, recall

Probabilities = Float[np.ndarray, "n k"]

# No probability is taken for certain, so that a small correction can still move it.
_FLOOR = 1e-4


class ClassProbabilities(NamedTuple):
    """A network's answer for a set. `is_adapted` if it fits the set's own class mix, not the learned one."""

    probabilities: Probabilities
    is_adapted: bool


# An estimated mix gives every class something. A class counts as present from this share up.
_PRESENT = 1e-6


class Breakdown(NamedTuple):
    """For a random part of a target, each image's probabilities of truly being in each of some `classes`.

    Attributes:
        classes: The classes that the target is taken to have, and any others that are predicted.
        predicted: Each image's prediction, as a place in `classes`.
    """

    indices: Indices
    classes: Indices
    prior: Float[np.ndarray, " k"]
    predicted: Indices
    probabilities: Probabilities

    @property
    def images(self) -> ImageEstimates:
        p_correct = self.probabilities[np.arange(len(self.indices)), self.predicted]
        return ImageEstimates(self.indices, self.classes[self.predicted], p_correct)

    def with_labels(self, indices: Indices, labels: Indices, accuracy: float) -> "Breakdown":
        """Makes the labelled images certain, and moves the others so that the whole has this accuracy."""
        classes = np.union1d(self.classes, labels)
        places = np.searchsorted(classes, self.classes)
        prior, probabilities = np.zeros(len(classes)), np.zeros((len(self.indices), len(classes)))
        prior[places], probabilities[:, places] = self.prior, self.probabilities
        _, rows, known = np.intersect1d(self.indices, indices, return_indices=True)
        predicted, labelled = places[self.predicted], np.searchsorted(classes, labels[known])
        probabilities = with_known_classes(probabilities, predicted, rows, labelled, accuracy)
        return Breakdown(self.indices, classes, prior, predicted, probabilities)


def break_down(
    best: ClassProbabilities,
    real: RealSet,
    by_image: ImageEstimates | None,
    accuracy: float,
    prior: Float[np.ndarray, " k"],
    tuning: Tuning,
) -> Breakdown:
    """Spreads an estimate of accuracy over images and classes. Without `by_image`, `best` serves alone."""
    opinion, is_adapted = best
    count = len(by_image.values if by_image else opinion)
    predicted, prior = real.predicted[:count], np.where(prior > _PRESENT, prior, 0)
    p_correct = by_image.values if by_image else opinion[np.arange(count), predicted]
    classes = np.union1d(np.flatnonzero(prior), predicted)
    if len(classes) == 1:  # A wrong image needs another class to be in.
        classes = np.union1d(classes, np.argsort(-opinion.mean(axis=0))[:2])
    places = np.searchsorted(classes, predicted)
    probabilities = true_class_probabilities(
        places, p_correct, opinion[:count, classes], accuracy, prior[classes], not is_adapted, tuning
    )
    return Breakdown(real.indices[:count], classes, prior[classes], places, probabilities)


def true_class_probabilities(
    predicted: Indices,
    p_correct: Float[np.ndarray, " n"],
    opinion: Probabilities,
    accuracy: float,
    prior: Float[np.ndarray, " k"],
    follows_prior: bool,
    tuning: Tuning,
) -> Probabilities:
    """Returns probabilities whose mean at the predicted classes is `accuracy`.

    Args:
        predicted: The model's predictions.
        chances: The estimator's chance that each is right.
        opinion: The most trusted network's probabilities. They say what a wrong image is instead.
        accuracy: The estimate for the whole set.
        prior: The class mix. A class with a share of 0 gets next to nothing.
        follows_prior: Whether the mix is to be drawn towards the prior.
        tuning: How far it is drawn.
    """
    images, possible = np.arange(len(predicted)), np.where(prior > 0, 1, 1e-9)
    start = _normalised((opinion + _FLOOR / len(prior)) * possible)
    averaged = np.clip((p_correct + start[images, predicted]) / 2, _FLOOR, 1 - _FLOOR) * possible[predicted]
    start = probabilities = _with_chances(start, predicted, _with_mean(averaged, accuracy))
    weights = np.ones(len(prior))
    for _ in range(tuning.prior_steps if follows_prior else 0):
        weights = (weights * (prior + 1e-9) / (probabilities.mean(axis=0) + 1e-9)) ** tuning.prior_pull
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
        p_correct = _with_mean(probabilities[rest, predicted[rest]], of_the_rest)
        changed[rest] = _with_chances(probabilities[rest], predicted[rest], p_correct)
    return changed


def _with_mean(p_correct: Float[np.ndarray, " n"], mean: float) -> Float[np.ndarray, " n"]:
    """Multiplies all odds by the one factor that gives this mean."""
    from scipy.optimize import brentq  # slow to import
    from scipy.special import expit, logit

    log_odds, wanted = logit(np.clip(p_correct, 1e-15, 1 - 1e-12)), np.clip(mean, 1e-12, 1 - 1e-12)
    return expit(log_odds + brentq(lambda shift: expit(log_odds + shift).mean() - wanted, -80, 80))


def _with_chances(
    probabilities: Probabilities, predicted: Indices, p_correct: Float[np.ndarray, " n"]
) -> Probabilities:
    """Gives the predicted classes these chances, and the other classes the rest in their old proportions."""
    images, others = np.arange(len(predicted)), probabilities + 1e-100
    others[images, predicted] = 0
    changed = _normalised(others) * (1 - p_correct)[:, None]
    changed[images, predicted] = p_correct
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


class Overall(NamedTuple):
    """The estimated accuracy, the half-width of its interval, and how much wider one class's is."""

    accuracy: float
    half_width: float
    class_factor: float


def class_intervals(scores: Scores, overall: Overall) -> Float[np.ndarray, "*shape 2"]:
    """Adds the error from the shift, and the sampling error of the few images that a score rests on."""
    shift_error = (
        overall.class_factor * overall.half_width * spread_at(scores.values) / spread_at(overall.accuracy)
    )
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
