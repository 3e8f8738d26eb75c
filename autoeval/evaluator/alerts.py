"""Decides whether an estimate lies below what is required, or below the usual level by more than chance."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from autoeval.core.errors import InputError
from autoeval.evaluator.results import Estimate, about_figure
from autoeval.evaluator.state import EvaluatorState, Interval
from autoeval.methods.intervals import spread_at
from autoeval.metrics.figures import Measured, Watched, checked_watched, figure_name, scale_of

# By chance, an unshifted target falls this many standard errors short once in 160 times.
_STANDARD_ERRORS = 2.5

# Only the first days without a drop refine the usual level, since it would otherwise follow a slow decline.
_DAYS_TO_LEARN_FROM = 10


@dataclass(frozen=True)
class Baseline:
    """What is known of the model on unshifted images. The names are part of the history's format.

    Attributes:
        validation: The metric as measured on the seed set.
        usual: What the estimator gives for unshifted images, which may be a little off `validation`.
        subjects: How many subjects `usual` rests on.
        scatter: The standard deviation of estimates on unshifted sets, times the root of their size.
        recall: Each class's recall on the seed set, if the evaluator has it.
        share: The share of the subjects that the metric rests on, as a class's recall does on that class.
        figures: The fields of `Measured` for each figure that is known on the seed set.
    """

    validation: float
    usual: float
    subjects: float
    scatter: float
    recall: dict[str, float]
    share: float = 1
    figures: Mapping[str, Sequence[float]] = field(default_factory=dict)

    def of(self, figure: str) -> "Baseline":
        """Returns another figure's baseline. An unknown one has NaN for its levels, and finds no drop."""
        value, share = self.figures.get(figure, Measured(math.nan))
        return replace(self, validation=value, usual=value, scatter=0, share=share)

    def threshold(self, result: Estimate) -> float:
        """A label-free estimate under this is a drop. Both the target and the seed set are finite samples."""
        scatter = max(self.scatter, float(spread_at(self.usual)) / math.sqrt(self.share))
        return self.usual - _STANDARD_ERRORS * scatter * math.sqrt(1 / _subjects(result) + 1 / self.subjects)

    def has_dropped(self, result: Estimate) -> bool:
        if result.labels and result.interval:
            # Labels take the estimator's own error out, and leave that of the seed set.
            by_chance = spread_at(self.validation) / math.sqrt(self.share * self.subjects)
            return bool(result.interval[1] < self.validation - by_chance)
        return result.value < self.threshold(result)


def baseline_of(state: EvaluatorState) -> Baseline:
    record, names = state.record, state.task.label_names(state.model)
    subjects = min(
        record.seed_images, *(learned.seed_subjects or math.inf for learned in state.learned.values())
    )
    recall = dict(zip(names, record.seed_recall, strict=True)) if record.seed_recall else {}
    return Baseline(
        validation=record.seed_accuracy,
        usual=float(np.clip(record.seed_accuracy + record.unshifted_bias, 0, 1)),
        subjects=subjects,
        scatter=record.unshifted_deviation * math.sqrt(record.set_size),
        recall=recall,
        share=Measured(*record.seed_figures.get(state.task.metric.name, [0])).share,
        figures=record.seed_figures or _earlier_figures(state, recall),
    )


def _earlier_figures(state: EvaluatorState, recall: Mapping[str, float]) -> dict[str, Measured]:
    """The figures that follow from the rest of an evaluator, for one that has no `seed_figures`."""
    names, shares = state.task.label_names(state.model), state.record.seed_class_mix
    if None not in state.learned:
        return {
            figure_name(state.task.metric.name, names[label]): Measured(learned.seed_value)
            for label, learned in state.learned.items()
            if label is not None
        }
    return {
        figure_name("recall", name): Measured(value, share)
        for (name, value), share in zip(recall.items(), shares, strict=False)
        if share
    }


def checked_for(state: EvaluatorState, typed: Watched) -> dict[str, float | None]:
    """Refuses a figure that the estimates lack, and one that could raise no alert."""
    watched = checked_watched(typed, state.task.figure_names(state.task.label_names(state.model)))
    known = {state.task.metric.name, *baseline_of(state).figures}
    if unknown := [name for name, floor in watched.items() if floor is None and name not in known]:
        raise InputError(
            f"The evaluator does not know the {scale_of(unknown[0]).title} on its labelled images, so it "
            "cannot tell a drop. Fit it again, on images that include the class. Or require a value, as in "
            f"--fail-under {unknown[0]}=0.9."
        )
    return watched


def baselines_by_day(baseline: Baseline, days: Iterable[Estimate]) -> Iterator[Baseline]:
    """Yields the baseline for each day in turn. Earlier days without a drop count like more seed images."""
    learned_from = 0
    for result in days:
        yield baseline
        if learned_from < _DAYS_TO_LEARN_FROM and not baseline.has_dropped(result):
            # A very large day must not outweigh the seed set and all other days.
            added = min(_subjects(result), baseline.subjects)
            usual = baseline.usual + (result.value - baseline.usual) * added / (baseline.subjects + added)
            baseline = replace(baseline, usual=usual, subjects=baseline.subjects + added)
            learned_from += 1


def _subjects(result: Estimate) -> int:
    return result.subjects or result.images


_MOST_UNREADABLE = 0.1


class Truth(NamedTuple):
    """The metric by `labels` that came later, from `origin`. It has an interval if some images lack one.

    `figures` has the same value and interval for each other figure.
    """

    value: float
    interval: tuple[float, float] | None
    labels: int
    origin: str
    figures: Mapping[str, tuple[float, Interval]] | None = None

    def of(self, figure: str) -> "Truth | None":
        found = (self.figures or {}).get(figure)
        return found and Truth(*found, self.labels, self.origin)


class Outcome(NamedTuple):
    """An estimate beside what it should be.

    Attributes:
        watched: The same for each other figure that the user watches.
        lacking: The figures for which the user requires a value, and the estimate has none.
    """

    name: str
    result: Estimate
    baseline: Baseline
    truth: Truth | None = None
    fail_under: float | None = None
    unreadable: int = 0
    watched: tuple["Outcome", ...] = ()
    lacking: tuple[str, ...] = ()

    @property
    def is_incomplete(self) -> bool:
        """Whether so many files cannot be read that the estimate may not hold for the whole."""
        return self.unreadable > _MOST_UNREADABLE * (self.unreadable + self.result.images)

    @property
    def has_dropped(self) -> bool:
        return self.baseline.has_dropped(self.result)

    @property
    def is_too_low(self) -> bool:
        return self.result.value < (self.fail_under or 0)

    @property
    def is_alert(self) -> bool:
        return self.has_dropped or self.is_too_low

    @property
    def has_any_alert(self) -> bool:
        return any(own.is_alert for own in (self, *self.watched))

    @property
    def needs_action(self) -> bool:
        """Labels that came later overrule the alert here, although they never change it."""
        if self.truth is None:
            return self.is_alert
        low, high = self.truth.interval or (self.truth.value, self.truth.value)
        limit = float(np.fmax(self.baseline.threshold(self.result), self.fail_under or 0))
        return low < limit if self.is_alert else high < limit

    @property
    def level_before(self) -> float:
        """The baseline that the alert shows: the seed set's, unless a monitor has learned a higher one."""
        return (
            self.baseline.validation if self.result.value < self.baseline.validation else self.baseline.usual
        )


def watching(days: Sequence[Outcome], watched: Watched) -> list[Outcome]:
    """Judges further figures of outcomes in order of time. Each figure learns its own usual level."""
    days = list(days)
    for figure, floor in watched.items() if days else ():
        if figure == days[0].result.metric:
            days = [day._replace(fail_under=floor) for day in days]
            continue
        results = [about_figure(day.result, figure) for day in days]
        baselines = baselines_by_day(days[0].baseline.of(figure), filter(None, results))
        for place, (day, result) in enumerate(zip(days, results, strict=True)):
            if result:
                truth = day.truth and day.truth.of(figure)
                own = Outcome(day.name, result, next(baselines), truth, floor, day.unreadable)
                days[place] = day._replace(watched=(*day.watched, own))
            elif floor:
                days[place] = day._replace(lacking=(*day.lacking, figure))
    return days


def why_lacking(figure: str) -> str:
    return f"The {scale_of(figure).title} has no estimate, as happens if a class seems to be absent"


def days_with_slices(days: Sequence[Outcome]) -> list[Outcome]:
    """The days whose slices a report shows: the newest, and the last before it with an alert and slices."""
    alerts = [day for day in days[:-1] if day.has_any_alert and day.result.slices]
    return [days[-1], *([] if days[-1].has_any_alert else alerts[-1:])]
