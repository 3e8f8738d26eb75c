"""Decides whether an estimate lies further below the usual level than chance explains."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from autoeval.estimators.intervals import spread_at
from autoeval.evaluator.result import Estimate
from autoeval.evaluator.state import EvaluatorState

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
    """An evaluator from an earlier release has no estimates for unshifted sets, and goes by the seed set."""
    record, names = state.record, state.task.label_names(state.model)
    subjects = min(
        record.seed_images or record.set_size, *(each.seed_subjects for each in state.learned.values())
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
