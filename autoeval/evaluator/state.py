"""The state of a fitted evaluator, which is what its file holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from autoeval.core.errors import Notice
from autoeval.core.storage import Arrays, digest
from autoeval.evaluator.overlap import OverlapKeys
from autoeval.metaset.gallery import Gallery
from autoeval.metaset.identity import take_fingerprint
from autoeval.metaset.table import Table
from autoeval.methods.builtin import Methods
from autoeval.methods.estimator import Estimator, predict
from autoeval.methods.intervals import error_scales, interval
from autoeval.methods.tuning import Tuning
from autoeval.models.model import MAIN, Model, Models
from autoeval.opinions.opinion import users_models
from autoeval.shifts.ops.op import Op
from autoeval.tasks.task import Task

Interval = tuple[float, float] | None


@dataclass(frozen=True)
class FitRecord:
    """Facts about a fit, which are stored as JSON. Their names are part of the file format.

    `unshifted_bias` and `unshifted_deviation` are the mean error and the standard deviation of `method` on
    the unshifted sets. `saves_pictures` says that the user asked for pictures in the file.
    `seed_figures` has the fields of `Measured` for each figure, unless an earlier release made the fit.
    """

    recipe: dict[str, Any]
    seed: int
    set_size: int
    tuning: Tuning
    seed_images: int
    seed_accuracy: float
    seed_class_mix: list[float]
    seed_recall: list[float] | None
    validation_rmse: dict[str, float]
    held_out_rmse: dict[str, float]
    method: str
    unshifted_bias: float
    unshifted_deviation: float
    environment: dict[str, Any]
    saves_pictures: bool
    command: str | None = None
    seed_figures: dict[str, Sequence[float]] = field(default_factory=dict)


class Learned(NamedTuple):
    """What `fit` learned about a metric or, if the metric is by class, about one label.

    Attributes:
        states: Each estimator's fitted state.
        novelty: The state from `fit_novelty`. It is empty if the task has no novelty check.
        seed_value: The metric on the seed set.
        error_quantiles: The quantile from `calibrate`, for each estimator that has an interval.
        scatter: The standard deviation of one subject's error, as a multiple of the binomial one.
        seed_subjects: The seed set's effective number of subjects, or None if the interval ignores it.
    """

    states: dict[str, Arrays]
    novelty: Arrays
    seed_value: float
    error_quantiles: dict[str, float]
    scatter: float = 1.0
    seed_subjects: float | None = None

    def estimate(self, estimator: Estimator, row: Table, subjects: float) -> tuple[float, Interval]:
        """Returns an estimator's value and interval for one target."""
        state = self.states[estimator.name]
        value = predict(estimator, row, state)
        if estimator.name not in self.error_quantiles:
            return value.item(), None
        shift_error = self.error_quantiles[estimator.name] * error_scales(estimator, row, state, value).item()
        # The seed set is a finite sample too, so its sampling error adds to the target's.
        count = subjects / (1 + subjects / (self.seed_subjects or math.inf))
        return value.item(), interval(value.item(), shift_error, count, self.scatter)


@dataclass(frozen=True, eq=False)
class EvaluatorState:
    """Everything that an evaluator needs to estimate and to report.

    For a metric by class, `learned` has an entry for each label that could be learned. For any other metric,
    it has a single entry under None. A loaded evaluator has no `fingerprint`, and takes one when it is saved.
    """

    task: Task
    models: Models
    fingerprint: Arrays | None
    methods: Methods
    representation_states: dict[str, Arrays]
    learned: dict[int | None, Learned]
    metaset: Table
    record: FitRecord
    notices: tuple[Notice, ...]
    gallery: Gallery | None
    overlap_keys: dict[str, OverlapKeys]
    own_ops: tuple[Op, ...] = ()

    @property
    def model(self) -> Model:
        return self.models[MAIN]

    @property
    def identity(self) -> str:
        """A hash by which a report checks that an estimate came from this evaluator."""
        return digest("", {"accuracy": self.metaset.accuracy, **self.metaset.columns})


def fingerprint_of(task: Task, models: Models) -> Arrays:
    return take_fingerprint(models[MAIN], users_models(task.opinions, models), task.patterns)
