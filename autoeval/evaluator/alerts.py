"""Decides whether an estimate lies below what is required, or below the usual level by more than chance."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from autoeval.evaluator.results import Estimate
from autoeval.evaluator.state import EvaluatorState
from autoeval.methods.intervals import spread_at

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
    """

    validation: float
    usual: float
    subjects: float
    scatter: float
    recall: dict[str, float]

    def threshold(self, result: Estimate) -> float:
        """A label-free estimate under this is a drop. Both the target and the seed set are finite samples."""
        scatter = max(self.scatter, float(spread_at(self.usual)))
        return self.usual - _STANDARD_ERRORS * scatter * math.sqrt(1 / _subjects(result) + 1 / self.subjects)

    def has_dropped(self, result: Estimate) -> bool:
        if result.labels and result.interval:
            # Labels take the estimator's own error out, and leave that of the seed set.
            by_chance = spread_at(self.validation) / math.sqrt(self.subjects)
            return bool(result.interval[1] < self.validation - by_chance)
        return result.value < self.threshold(result)


def baseline_of(state: EvaluatorState) -> Baseline:
    record, names = state.record, state.task.label_names(state.model)
    subjects = min(
        record.seed_images, *(learned.seed_subjects or math.inf for learned in state.learned.values())
    )
    return Baseline(
        validation=record.seed_accuracy,
        usual=float(np.clip(record.seed_accuracy + record.unshifted_bias, 0, 1)),
        subjects=subjects,
        scatter=record.unshifted_deviation * math.sqrt(record.set_size),
        recall=dict(zip(names, record.seed_recall, strict=True)) if record.seed_recall else {},
    )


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
    """The metric by `labels` that came later, from `origin`. It has an interval if some images lack one."""

    value: float
    interval: tuple[float, float] | None
    labels: int
    origin: str


class Outcome(NamedTuple):
    name: str
    result: Estimate
    baseline: Baseline
    truth: Truth | None = None
    fail_under: float | None = None
    unreadable: int = 0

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
    def needs_action(self) -> bool:
        """Labels that came later overrule the alert here, although they never change it."""
        if self.truth is None:
            return self.is_alert
        low, high = self.truth.interval or (self.truth.value, self.truth.value)
        limit = max(self.baseline.threshold(self.result), self.fail_under or 0)
        return low < limit if self.is_alert else high < limit

    @property
    def level_before(self) -> float:
        """The baseline that the alert shows: the seed set's, unless a monitor has learned a higher one."""
        return (
            self.baseline.validation if self.result.value < self.baseline.validation else self.baseline.usual
        )
