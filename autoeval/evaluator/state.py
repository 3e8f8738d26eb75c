"""The state of a fitted evaluator, which is what its file holds."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from autoeval.core.errors import Notice
from autoeval.core.storage import Arrays, digest
from autoeval.estimators.intervals import interval
from autoeval.evaluator.overlap import OverlapKeys
from autoeval.metaset.gallery import Gallery
from autoeval.metaset.table import Table
from autoeval.models.model import Model
from autoeval.models.named import MAIN, Models
from autoeval.tasks.base import Task
from autoeval.tasks.methods import Methods


@dataclass(frozen=True)
class FitRecord:
    """Plain JSON values about a fit. Their names are part of the file format."""

    recipe: dict[str, Any]
    seed: int
    set_size: int
    seed_accuracy: float
    seed_class_mix: list[float]
    validation_rmse: dict[str, float]
    method: str
    seed_images: int | None = None
    command: str | None = None


class Learned(NamedTuple):
    """What `fit` learned about a metric or, if the metric is by class, about one label.

    Attributes:
        states: Each estimator's fitted state.
        novelty: The state from `fit_novelty`. It is empty if the task has no novelty check.
        seed_value: The metric on the seed set.
        error_quantile: The quantile from `calibrate`. If it is None, there is no interval.
        scatter: The standard deviation of one subject's error, as a multiple of the binomial one.
        seed_subjects: The seed set's effective number of subjects, or infinity if the interval ignores it.
    """

    states: dict[str, Arrays]
    novelty: Arrays
    seed_value: float
    error_quantile: float | None
    scatter: float = 1.0
    seed_subjects: float = math.inf

    def interval(self, estimate: float, error_scale: float, subjects: float) -> tuple[float, float] | None:
        if self.error_quantile is None:
            return None
        # The seed set is a finite sample too, so its sampling error adds to the target's.
        count = subjects / (1 + subjects / self.seed_subjects)
        return interval(estimate, self.error_quantile * error_scale, count, self.scatter)


@dataclass(frozen=True, eq=False)
class EvaluatorState:
    """Everything that an evaluator needs to estimate and to report.

    For a metric by class, `learned` has an entry for each label that could be learned. For any other metric,
    it has a single entry under None.
    """

    task: Task
    models: Models
    fingerprint: Arrays
    methods: Methods
    representation_states: dict[str, Arrays]
    learned: dict[int | None, Learned]
    metaset: Table
    record: FitRecord
    notices: tuple[Notice, ...]
    gallery: Gallery | None
    overlap_keys: dict[str, OverlapKeys]

    @property
    def model(self) -> Model:
        return self.models[MAIN]

    @property
    def identity(self) -> str:
        """A hash by which a report checks that an estimate came from this evaluator."""
        return digest("", {"accuracy": self.metaset.accuracy, **self.fingerprint})
