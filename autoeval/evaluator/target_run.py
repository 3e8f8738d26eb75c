"""Runs an evaluator's models on one target, and judges its images."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from autoeval.data.images import Indices
from autoeval.evaluator.breakdown import Breakdown, break_down
from autoeval.evaluator.estimating import estimate_from_row, estimate_images
from autoeval.evaluator.result import Estimate, ImageTable
from autoeval.evaluator.state import EvaluatorState
from autoeval.io.sources import ImageSource
from autoeval.metaset.real import RealRows, RealSet
from autoeval.metrics.builtin import ACCURACY
from autoeval.tasks.inputs import ImageEstimates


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
