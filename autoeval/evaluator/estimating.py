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
from autoeval.data.duplicates import PerceptualHashes, perceptual_hashes
from autoeval.data.images import Indices
from autoeval.data.subjects import effective_count
from autoeval.evaluator.results import Estimate, ImageTable
from autoeval.evaluator.state import EvaluatorState, Interval
from autoeval.io.sources import ImageSource
from autoeval.metaset.summarise import Prior, PriorEstimator, RealSet, Summariser
from autoeval.metaset.table import select_label
from autoeval.methods.confusion import (
    Breakdown,
    Overall,
    cell_intervals,
    class_intervals,
    class_scores,
    mean_interval,
)
from autoeval.methods.estimator import ImageEstimates, columns_for
from autoeval.methods.intervals import novelty
from autoeval.methods.tuning import Tuning
from autoeval.models.model import batching_model, run
from autoeval.models.outputs import Outputs

# The scores whose means over the classes are in `Estimate.metrics`.
_MEANS = {"macro_f1": "f1", "balanced_accuracy": "recall"}


def with_class_scores(
    result: Estimate, breakdown: Breakdown, names: Sequence[str], method: str, tuning: Tuning
) -> Estimate:
    """Adds the confusion matrix, and the scores that follow from it.

    `names` are those of all classes, and `method` is the estimator that needs no labels.
    """
    by_prediction = np.zeros((len(breakdown.classes),) * 2)
    np.add.at(by_prediction, breakdown.predicted, breakdown.probabilities)
    confusion = by_prediction.T * result.images / len(breakdown.indices)
    classes = [names[k] for k in breakdown.classes]
    present = np.flatnonzero((breakdown.prior > 0) | (confusion.sum(axis=1) >= 0.5))
    scores = {name: of_class.of(present) for name, of_class in class_scores(confusion).items()}
    means = {metric: float(scores[name].values.mean()) for metric, name in _MEANS.items()}
    result = replace(
        result,
        classes=classes,
        confusion=confusion,
        metrics=means,
        by_class={
            classes[k]: {name: float(score.values[place]) for name, score in scores.items()}
            for place, k in enumerate(present)
        },
    )
    if result.interval is None:
        return result
    # A few labels narrow the accuracy's interval, but say little about each class.
    known = ((result.by_method[name], result.interval_by_method[name]) for name in (result.method, method))
    half_widths = [np.abs(np.subtract(bounds, value)).max() for value, bounds in known if bounds]
    overall = Overall(result.value, max(half_widths), tuning.class_error_factor)
    bounds = {name: class_intervals(score, overall).tolist() for name, score in scores.items()}
    return replace(
        result,
        interval_by_metric={metric: mean_interval(scores[name], overall) for metric, name in _MEANS.items()},
        interval_by_class={
            classes[k]: {name: tuple(bound[place]) for name, bound in bounds.items()}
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
        for estimator in state.methods.estimators:
            values[estimator.name][label], intervals[estimator.name][label] = learned.estimate(
                estimator, row, subjects
            )

    by_method = {name: float(np.mean(list(by_label.values()))) for name, by_label in values.items()}
    interval_by_method = {name: _mean_interval(by_label.values()) for name, by_label in intervals.items()}
    labels = [] if None in state.learned else list(enumerate(state.task.label_names(state.model)))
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
    bounds = [interval for interval in intervals if interval is not None]
    return tuple(np.mean(bounds, axis=0).tolist()) if bounds else None


def estimate_images(state: EvaluatorState, real: RealSet) -> ImageEstimates | None:
    """Estimates each image's value, or returns None if no estimator has `by_image`.

    The estimator behind `Estimate.value` is preferred. For a metric by class, an image gets the value of its
    worst label.
    """
    estimators = sorted(state.methods.estimators, key=lambda estimator: estimator.name != state.record.method)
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


def judge(state: EvaluatorState, real: RealSet, subject_ids: Indices | None = None) -> Judged:
    result, by_image = estimate_from_row(state, real, subject_ids), estimate_images(state, real)
    states, tuning = state.representation_states, state.record.tuning
    return Judged(result, by_image, state.task.breakdown(states, tuning, real, by_image, result.value))


def summarise_target(
    state: EvaluatorState,
    summariser: Summariser,
    source: ImageSource,
    order: Indices,
    class_prior: Prior | PriorEstimator,
    hashed: int = 0,
) -> tuple[RealSet, PerceptualHashes]:
    """Runs the models on a target, and makes its row. Also returns the first `hashed` images' hashes."""
    phashes = [perceptual_hashes(np.zeros((0, 1, 1, 1)))]

    def batches() -> Iterator[tuple[Indices, Outputs]]:
        del phashes[1:]
        left = hashed
        for indices, images, outputs in run(state.models, source, order, "the images of the target"):
            if left > 0:
                phashes.append(perceptual_hashes(images[: min(left, len(indices))]))
            left -= len(indices)
            yield indices, outputs

    real = batching_model(state.models).within_memory(
        lambda: summariser.summarise(batches(), len(order), "the target", class_prior)
    )
    return real, np.concatenate(phashes)


@dataclass(frozen=True, eq=False)
class TargetRun:
    """What is needed to judge further parts of a target."""

    state: EvaluatorState
    summariser: Summariser
    source: ImageSource
    prior: Float[np.ndarray, " k"]

    def judge(self, order: Indices) -> Judged:
        return judge(
            self.state, summarise_target(self.state, self.summariser, self.source, order, self.prior)[0]
        )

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
        predictions = [names[place] for place in images.predicted[first]]
        return ImageTable(
            list(map(self.source.name, indices.tolist())), predictions, images.values[first].tolist()
        )
