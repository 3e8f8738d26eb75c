"""Breaks a classifier's estimate down by image and by class."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from autoeval.core.storage import Arrays
from autoeval.data.images import Indices
from autoeval.estimators.class_intervals import Overall, cell_intervals, class_intervals, mean_interval
from autoeval.estimators.true_classes import Probabilities, true_class_probabilities, with_known_classes
from autoeval.evaluator.result import Estimate
from autoeval.metaset.real import RealSet
from autoeval.metrics.class_scores import class_scores
from autoeval.representations.opinions import best_opinion
from autoeval.tasks.inputs import ImageEstimates

# The scores whose means over the classes are in `Estimate.metrics`.
_MEANS = {"macro_f1": "f1", "balanced_accuracy": "recall"}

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
        chances = self.probabilities[np.arange(len(self.indices)), self.predicted]
        return ImageEstimates(self.indices, self.classes[self.predicted], chances)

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
    states: dict[str, Arrays],
    real: RealSet,
    by_image: ImageEstimates | None,
    accuracy: float,
    prior: Float[np.ndarray, " k"],
) -> Breakdown | None:
    """Returns None if no representation keeps a sample. Without `by_image`, the best opinion serves alone."""
    if real.sample is None:
        return None
    opinion, is_adapted = best_opinion(states, real.sample)
    count = len(by_image.values if by_image else opinion)
    predicted, prior = real.predicted[:count], np.where(prior > _PRESENT, prior, 0)
    chances = by_image.values if by_image else opinion[np.arange(count), predicted]
    classes = np.union1d(np.flatnonzero(prior), predicted)
    if len(classes) == 1:  # A wrong image needs another class to be in.
        classes = np.union1d(classes, np.argsort(-opinion.mean(axis=0))[:2])
    places = np.searchsorted(classes, predicted)
    probabilities = true_class_probabilities(
        places, chances, opinion[:count, classes], accuracy, prior[classes], follows_prior=not is_adapted
    )
    return Breakdown(real.indices[:count], classes, prior[classes], places, probabilities)


def with_class_scores(result: Estimate, breakdown: Breakdown, names: Sequence[str], method: str) -> Estimate:
    """Adds the confusion matrix, and the scores that follow from it.

    `names` are those of all classes, and `method` is the estimator that needs no labels.
    """
    by_prediction = np.zeros((len(breakdown.classes),) * 2)
    np.add.at(by_prediction, breakdown.predicted, breakdown.probabilities)
    confusion = by_prediction.T * result.images / len(breakdown.indices)
    classes = [names[k] for k in breakdown.classes]
    present = np.flatnonzero((breakdown.prior > 0) | (confusion.sum(axis=1) >= 0.5))
    scores = {name: each.of(present) for name, each in class_scores(confusion).items()}
    means = {metric: float(scores[name].values.mean()) for metric, name in _MEANS.items()}
    result = replace(
        result,
        classes=classes,
        confusion=confusion,
        metrics=means,
        by_class={
            classes[k]: {name: float(each.values[place]) for name, each in scores.items()}
            for place, k in enumerate(present)
        },
    )
    if result.interval is None:
        return result
    # A few labels narrow the accuracy's interval, but say little about each class.
    known = ((result.by_method[name], result.interval_by_method[name]) for name in (result.method, method))
    half_widths = [np.abs(np.subtract(bounds, value)).max() for value, bounds in known if bounds]
    overall = Overall(result.value, max(half_widths))
    bounds = {name: class_intervals(each, overall).tolist() for name, each in scores.items()}
    return replace(
        result,
        interval_by_metric={metric: mean_interval(scores[name], overall) for metric, name in _MEANS.items()},
        interval_by_class={
            classes[k]: {name: tuple(each[place]) for name, each in bounds.items()}
            for place, k in enumerate(present)
        },
        interval_by_cell=cell_intervals(confusion, overall),
    )
