"""Turns a target's row of representations into its estimate."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from autoeval.core.errors import Notice
from autoeval.data.images import Indices
from autoeval.data.subjects import effective_count
from autoeval.estimators.base import columns_for
from autoeval.estimators.novelty import novelty
from autoeval.evaluator.result import Estimate, RankedImage
from autoeval.evaluator.state import EvaluatorState, Interval
from autoeval.io.sources import ImageSource
from autoeval.metaset.real import RealSet
from autoeval.metaset.table import select_label
from autoeval.tasks.inputs import ImageEstimates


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
