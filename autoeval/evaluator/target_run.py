"""Runs the models on a target, or on further parts of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from autoeval.data.duplicates import PerceptualHashes
from autoeval.data.images import Indices
from autoeval.evaluator.estimating import Judged, judge
from autoeval.evaluator.results import ImageTable
from autoeval.evaluator.state import EvaluatorState
from autoeval.evaluator.streamed import Hasher, KeptOutputs, StreamedTarget
from autoeval.io.sources import ImageSource
from autoeval.metaset.targets import OutputBlock, Prior, PriorEstimator, RealSet, Summariser
from autoeval.methods.estimator import ImageEstimates
from autoeval.models.model import batching_model, run


def summarise_target(
    state: EvaluatorState,
    summariser: Summariser,
    source: ImageSource,
    order: Indices,
    class_prior: Prior | PriorEstimator,
    hashed: int = 0,
    kept: KeptOutputs | None = None,
) -> tuple[RealSet, PerceptualHashes]:
    """Runs the models on a target, and makes its row. Also returns the first `hashed` images' hashes.

    Their outputs go to `kept`, unless the target is a stream, which has kept them already.
    """
    hasher = source.hasher if isinstance(source, StreamedTarget) else Hasher()

    def blocks() -> Iterator[OutputBlock]:
        if isinstance(source, StreamedTarget):
            return source.outputs.of(order)
        is_hashed = np.zeros(len(source), bool)
        is_hashed[order[:hashed]] = True
        answers = run(state.models, source, order, "the images of the target")
        made = summariser.blocks(hasher.beside(answers, is_hashed.__getitem__))
        return kept.keeping(made) if kept else made

    real = batching_model(state.models).within_memory(
        lambda: summariser.reduce(blocks(), len(order), "the target", class_prior)
    )
    return real, hasher.of(real.indices[:hashed])


@dataclass(frozen=True, eq=False)
class TargetRun:
    """What is needed to judge further parts of a target."""

    state: EvaluatorState
    summariser: Summariser
    source: ImageSource
    prior: Prior | PriorEstimator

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
        return image_table(images, self.source.name, self.state.task.label_names(self.state.model))


def image_table(images: ImageEstimates, name_of: Callable[[int], str], classes: Sequence[str]) -> ImageTable:
    indices, first = np.unique(images.indices, return_index=True)
    predictions = [classes[place] for place in images.predicted[first]]
    return ImageTable(
        list(map(name_of, indices.tolist())), predictions, images.values[first].tolist(), indices
    )
