"""Turns a target's row of representations into its estimate: as a whole, by image and by class."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from autoeval.core.errors import Notice
from autoeval.data.images import Indices
from autoeval.data.labels import named_shares
from autoeval.data.subjects import effective_count
from autoeval.evaluator.results import Estimate
from autoeval.evaluator.state import EvaluatorState, Interval
from autoeval.metaset.table import select_label
from autoeval.metaset.targets import RealSet
from autoeval.methods.confusion import (
    MEANS_OVER_CLASSES,
    Overall,
    cell_intervals,
    class_intervals,
    class_scores,
    interval_of_mean,
    mean_interval,
)
from autoeval.methods.estimator import Estimator, ImageEstimates, columns_for
from autoeval.methods.intervals import novelty, spread_at
from autoeval.methods.joint import JointTable, Margins, interval_from
from autoeval.methods.tuning import Tuning
from autoeval.metrics.metric import ACCURACY
from autoeval.metrics.multilabel import LABEL_SCORES, MEANS_OVER_LABELS

# Two readings of the class mix are worth telling apart if their accuracies differ by this much.
_LARGE_GAP = 0.1
_LIKELY, _SEVERAL = 0.5, 3


def with_class_scores(
    result: Estimate, table: JointTable, names: Sequence[str], method: str, tuning: Tuning
) -> Estimate:
    """Adds the class mix, the confusion matrix, the scores that follow from it, and those of the ranking.

    `names` are those of all classes, and `method` is the estimator that needs no labels.
    """
    by_prediction = np.zeros((len(table.classes),) * 2)
    np.add.at(by_prediction, table.predicted, table.probabilities)
    confusion = by_prediction.T * result.images / len(table.indices)
    classes = [names[k] for k in table.classes]
    # A class counts if the target probably has it, or should have several images of it.
    images = np.maximum(confusion.sum(axis=1), table.mix * result.images * _LIKELY / _SEVERAL)
    present = np.flatnonzero(images >= min(_LIKELY, images.max()))
    scores = {name: of_class.of(present) for name, of_class in class_scores(confusion).items()}
    means = {metric: float(scores[name].values.mean()) for metric, name in MEANS_OVER_CLASSES.items()}
    ranked = {
        name: score._replace(images=score.images * result.images)
        for name, score in table.ranking_scores().items()
    }
    result = replace(
        result,
        class_mix=named_shares(table.mix_over(len(names)), names),
        mix_source=table.mix_source,
        classes=classes,
        confusion=confusion,
        metrics=means | {name: score.values.item() for name, score in ranked.items()},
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
    # The default's interval is for accuracy alone, and rare classes weigh more in a mean over the classes.
    for_means = overall._replace(half_width=overall.half_width * (overall.class_factor if table.doubt else 1))
    by_metric: dict[str, Interval] = {
        metric: mean_interval(scores[name], for_means) for metric, name in MEANS_OVER_CLASSES.items()
    }
    for name, score in ranked.items():
        by_metric[name] = tuple(class_intervals(score, overall)[0].tolist())
    return replace(
        result,
        interval_by_metric=by_metric,
        interval_by_class={
            classes[k]: {name: tuple(bound[place]) for name, bound in bounds.items()}
            for place, k in enumerate(present)
        },
        interval_by_cell=cell_intervals(confusion, overall),
    )


def with_label_scores(
    result: Estimate,
    tables: Sequence[JointTable],
    names: Sequence[str],
    method: str,
    independent: float,
    tuning: Tuning,
) -> Estimate:
    """Adds each label's scores as those of the second of two classes, and their means over the labels.

    `method` is the estimator behind the `tables`. The target is worth `independent` images.
    """
    by_class, bounds = {}, {}
    for name, table in zip(names, tables, strict=True):
        two = replace(result, metric=ACCURACY.name, method=method, metrics={})
        two = with_table(two, method, table, table.margins(independent, 0, tuning))
        two = with_class_scores(two, table, ("", name), method, tuning)
        # A label that the target seems to lack has an accuracy, and no other score.
        scores = two.metrics | two.by_class[name] if name in two.by_class else {two.metric: two.value}
        by_class[name] = {score: scores[score] for score in LABEL_SCORES if score in scores}
        if two.interval:
            ends: dict[str, Any] = two.interval_by_metric | two.interval_by_class.get(name, {})
            bounds[name] = {score: ends[score] for score in by_class[name]}
    means: dict[str, float] = {}
    intervals: dict[str, Interval] = {}
    for metric, score in MEANS_OVER_LABELS.items():
        if having := [name for name in names if score in by_class[name]]:
            values = np.array([by_class[name][score] for name in having])
            means[metric] = float(values.mean())
            if bounds:
                ranges = np.array([bounds[name][score] for name in having])
                intervals[metric] = interval_of_mean(values, ranges, tuning.label_correlation)
    by_method = result.by_method | {method: means.get(result.metric, 0.0)}
    interval_by_method = result.interval_by_method | {method: intervals.get(result.metric)}
    present = [name for name in names if "f1" in by_class[name]]
    sources = [table.mix_source for table in tables]
    return replace(
        result,
        value=by_method[result.method],
        interval=interval_by_method[result.method],
        by_method=by_method,
        interval_by_method=interval_by_method,
        metrics=means,
        interval_by_metric=intervals,
        by_class={name: by_class[name] for name in present},
        interval_by_class={name: bounds[name] for name in present if bounds},
        classes=present,
        class_mix={name: float(table.mix[1]) for name, table in zip(names, tables, strict=True)},
        mix_source=max(sources, key=sources.count),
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


def estimate_images(
    state: EvaluatorState, real: RealSet, estimators: Sequence[Estimator]
) -> ImageEstimates | None:
    """Estimates each image's value by the first estimator that has `by_image`, if any has.

    For a metric by class, an image gets the value of its worst label.
    """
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
    """A set's estimate without warnings, with what is known of the images in its sample.

    `by_image` is from an estimator, and `table` from the default's or else from `Task.spread`.
    """

    result: Estimate
    by_image: ImageEstimates | None
    table: JointTable | None
    tables_by_label: Sequence[JointTable] = ()

    @property
    def images(self) -> ImageEstimates | None:
        """The best estimate for each image."""
        return self.table.images if self.table else self.by_image


def judge(
    state: EvaluatorState, real: RealSet, subject_ids: Indices | None = None, distinct: float | None = None
) -> Judged:
    """`distinct` is the number of images that the set is worth once its near-copies are allowed for."""
    result, task = estimate_from_row(state, real, subject_ids), state.task
    states, tuning = state.representation_states, state.record.tuning
    subjects = result.images if subject_ids is None else effective_count(subject_ids)
    independent = min(subjects, distinct or math.inf)
    default = [estimator for estimator in state.methods.estimators if estimator.name == task.method]
    own = estimate_images(state, real, default) if None in state.learned else None
    if tables := task.tables_by_label(states, tuning, real):
        names = task.label_names(state.model)
        result = with_label_scores(result, tables, names, task.method, independent, tuning)
        return Judged(result, own, None, tables)
    if own and (table := task.joint_table(states, tuning, real, own.values)):
        held_out_error = state.learned[None].error_quantiles.get(task.method, 0) * float(
            spread_at(table.accuracy)
        )
        result = with_table(
            result,
            task.method,
            table,
            table.margins(independent, held_out_error, tuning),
        )
        if result.method == task.method:
            return Judged(result, table.images, table)
    estimators = sorted(state.methods.estimators, key=lambda estimator: estimator.name != state.record.method)
    by_image = estimate_images(state, real, estimators)
    table = task.spread(states, tuning, real, by_image, result.value)
    return Judged(result, by_image or (table.images if table else None), table)


def with_table(result: Estimate, method: str, table: JointTable, margins: Margins) -> Estimate:
    """Gives a method the accuracy of its joint table, and the interval of these margins if it has any."""
    value = table.accuracy
    bounds = result.interval_by_method[method] and interval_from(value, margins)
    result = replace(
        result,
        by_method=result.by_method | {method: value},
        interval_by_method=result.interval_by_method | {method: bounds},
    )
    if result.method != method:
        return result
    assert table.doubt is not None
    ends, (low, high) = np.clip(np.add(value, table.doubt.by_mix), 0, 1), interval_from(value, margins)
    in_doubt = np.ptp(ends) > _LARGE_GAP and low <= ends.min() and ends.max() <= high
    by_mix = dict(zip(("unchanged", "changed"), ends.tolist(), strict=True)) if in_doubt else {}
    return replace(result, value=value, interval=bounds, by_mix=by_mix, margins=margins if bounds else {})


def with_doubt_on_the_mix(
    result: Estimate, table: JointTable | None, warnings: Sequence[Notice]
) -> list[Notice]:
    """Says what another class mix would mean for the accuracy, in the place of any vaguer warning."""
    if result.by_mix:
        message = (
            "A collapse of the model cannot be told from a change of the class mix here. Accuracy is about "
            f"{result.by_mix['unchanged']:.0%} if the mix is that of the labelled images, and "
            f"{result.by_mix['changed']:.0%} if it has changed as the predictions have. 20 labels would "
            "settle it, as would the target's class prior."
        )
    elif (
        table and table.doubt and table.mix_source == "estimated" and table.doubt.by_mix[0] < -_LARGE_GAP / 2
    ):
        unchanged = max(0, result.value + table.doubt.by_mix[0])
        message = (
            "The class mix seems to differ from that of the labelled images, and the estimate follows it. If "
            f"the mix is in fact the same, accuracy is only about {unchanged:.0%}."
        )
    else:
        return list(warnings)
    return [Notice("class_mix", message), *(notice for notice in warnings if notice.code != "class_mix")]
