"""Turns a target's row of representations into its estimate: as a whole, by image and by class."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from autoeval.core.errors import Notice
from autoeval.core.storage import Arrays
from autoeval.data.images import Indices
from autoeval.data.subjects import effective_count
from autoeval.evaluator.results import Estimate, ImageTable, RankedImage
from autoeval.evaluator.state import EvaluatorState, Interval
from autoeval.io.sources import ImageSource
from autoeval.metaset.summarise import RealRows, RealSet
from autoeval.metaset.table import select_label
from autoeval.methods.confusion import (
    Overall,
    Probabilities,
    cell_intervals,
    class_intervals,
    class_scores,
    mean_interval,
    true_class_probabilities,
    with_known_classes,
)
from autoeval.methods.estimator import columns_for
from autoeval.methods.intervals import novelty
from autoeval.methods.label_shift import best_opinion
from autoeval.metrics.metric import ACCURACY
from autoeval.tasks.task import ImageEstimates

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


def estimate_from_row(state: EvaluatorState, real: RealSet, subject_ids: Indices | None) -> Estimate:
    """Runs every estimator on the target's row, and computes their intervals.

    For a metric by class, each label is estimated separately, and the results are averaged over the labels.
    """
    method, metric, count = state.record.method, state.task.metric, len(real.indices)
    subjects = count if subject_ids is None else effective_count(subject_ids)
    values: dict[str, dict[int | None, float]] = defaultdict(dict)
    intervals: dict[str, dict[int | None, Interval]] = defaultdict(dict)
    for label, learned in state.learned.items():
        row = select_label(real.table, label)
        for each in state.methods.estimators:
            values[each.name][label], intervals[each.name][label] = learned.estimate(each, row, subjects)

    by_method = {name: float(np.mean(list(by_label.values()))) for name, by_label in values.items()}
    interval_by_method = {name: _mean_interval(by_label.values()) for name, by_label in intervals.items()}
    labels = list(enumerate(state.task.label_names(state.model))) if metric.by_class else []
    return Estimate(
        value=by_method[method],
        metric=metric.name,
        method=method,
        interval=interval_by_method[method],
        warnings=[],
        by_method=by_method,
        interval_by_method=interval_by_method,
        images=count,
        subjects=None if subject_ids is None else len(np.unique(subject_ids)),
        by_label={name: values[method].get(label, math.nan) for label, name in labels},
        interval_by_label={name: intervals[method].get(label) for label, name in labels},
        representations=real.row,
        _metric=metric,
    )


def _mean_interval(intervals: Iterable[Interval]) -> Interval:
    bounds = [each for each in intervals if each is not None]
    return tuple(np.mean(bounds, axis=0).tolist()) if bounds else None


def estimate_images(state: EvaluatorState, real: RealSet) -> ImageEstimates | None:
    """Estimates each image's value, or returns None if no estimator has `by_image`.

    The estimator behind `Estimate.value` is preferred. For a metric by class, an image gets the value of its
    worst label.
    """
    estimators = sorted(state.methods.estimators, key=lambda each: each.name != state.record.method)
    for estimator in estimators:
        if estimator.by_image is not None:
            by_label = [
                estimator.by_image(
                    columns_for(estimator, select_label(real.table, label)), learned.states[estimator.name]
                )
                for label, learned in state.learned.items()
            ]
            values = np.min(by_label, axis=0)[0]
            return ImageEstimates(real.indices[: len(values)], real.predicted[: len(values)], values)
    return None


def ranked(by_image: ImageEstimates, source: ImageSource) -> list[RankedImage]:
    order = np.lexsort((by_image.indices, by_image.values))
    worst_first = zip(by_image.indices[order].tolist(), by_image.values[order].tolist(), strict=True)
    return [RankedImage(source.name(index), index, value) for index, value in worst_first]


def check_distance(state: EvaluatorState, real: RealSet) -> Iterator[Notice]:
    """Warns if the target lies outside the meta-set."""
    if "fd" in real.row and (distance := real.row["fd"][0]) > (farthest := state.metaset.columns["fd"].max()):
        yield Notice(
            "outside_metaset",
            f"The target lies farther from the clean data than any sample set (Fréchet distance "
            f"{distance:.3g} against {farthest:.3g}), so the estimate is an extrapolation.",
        )
        return
    for label, learned in state.learned.items():
        scores = state.task.novelty_scores(select_label(real.table, label).columns)
        if learned.novelty and scores is not None and novelty(learned.novelty, scores[0]) > 1:
            yield Notice(
                "outside_metaset",
                "The model responds to the target unlike it does to any sample set, so the estimate is an "
                "extrapolation and the interval may be too narrow.",
            )
            return


class Judged(NamedTuple):
    """A set's estimate without warnings, with what is known of the images in its sample."""

    result: Estimate
    by_image: ImageEstimates | None
    breakdown: Breakdown | None

    @property
    def images(self) -> ImageEstimates | None:
        """The best estimate for each image. A breakdown adds a second opinion to the estimator's own."""
        return self.breakdown.images if self.breakdown else self.by_image


def judge(
    state: EvaluatorState, real: RealSet, prior: Float[np.ndarray, " k"], subject_ids: Indices | None = None
) -> Judged:
    result, by_image = estimate_from_row(state, real, subject_ids), estimate_images(state, real)
    if state.task.metric is not ACCURACY:
        return Judged(result, by_image, None)
    return Judged(
        result, by_image, break_down(state.representation_states, real, by_image, result.value, prior)
    )


@dataclass(frozen=True, eq=False)
class TargetRun:
    """What is needed to judge further parts of a target."""

    state: EvaluatorState
    rows: RealRows
    source: ImageSource
    prior: Float[np.ndarray, " k"]

    def judge(self, order: Indices) -> Judged:
        return judge(self.state, self.rows.in_order(self.source, order, "the target", self.prior), self.prior)

    def image_table(self, judged: ImageEstimates, readable: Indices) -> partial[ImageTable]:
        """Returns a function that makes the table. It holds on to the target only if it must run again."""
        if len(judged.indices) < len(readable):
            return partial(self._table_of_all, judged, readable)
        return partial(ImageTable, *self._table_of(judged))

    def _table_of_all(self, judged: ImageEstimates, readable: Indices) -> ImageTable:
        size, rest = len(judged.indices), readable[~np.isin(readable, judged.indices)]
        parts = [judged]
        for start in range(0, len(rest), size):
            # An image's chance depends on its set, so the last part is filled up to the usual size.
            part = self.judge(np.concatenate([rest[start : start + size], judged.indices])[:size]).images
            assert part is not None
            parts.append(part)
        return self._table_of(ImageEstimates(*map(np.concatenate, zip(*parts, strict=True))))

    def _table_of(self, images: ImageEstimates) -> ImageTable:
        indices, first = np.unique(images.indices, return_index=True)
        names = self.state.task.label_names(self.state.model)
        predictions = [names[each] for each in images.predicted[first]]
        return ImageTable(
            list(map(self.source.name, indices.tolist())), predictions, images.values[first].tolist()
        )
