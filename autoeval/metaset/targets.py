"""Summarises a real set as a table row, through the same reducer as the sample sets."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from operator import itemgetter
from typing import Any, Literal, NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Float, Int
from threadpoolctl import ThreadpoolController

from autoeval.core.devices import tuned_jit
from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays
from autoeval.data.images import Indices
from autoeval.metaset.reducer import Reducer, Rows, cut_to, without_maps
from autoeval.metaset.table import Table, one_row
from autoeval.models.outputs import Outputs, require_finite

Prior = Float[np.ndarray, " k"] | None


# Takes the outputs on a sample of a set, and returns the class mix to assume for it.
PriorEstimator = Callable[[Outputs], Float[np.ndarray, " k"]]


class RealSet(NamedTuple):
    """What the models gave for a real set.

    Attributes:
        table: The set's row of representations, as a table.
        indices: The images that could be read, in the order in which they ran.
        predicted: Their predicted classes, or -1 for those beyond the sample that representations see.
        class_prior: The class mix that the representations assumed. None stands for the seed set's.
        sample: The models' outputs on the images that representations see, if any representation needs them.
        is_prior_estimated: Whether `class_prior` comes from the images, and not from the user.
    """

    table: Table
    indices: Indices
    predicted: Int[np.ndarray, " n"]
    class_prior: Prior
    sample: Outputs | None
    is_prior_estimated: bool = False

    @property
    def row(self) -> Arrays:
        return {name: column[0] for name, column in self.table.columns.items()}

    @property
    def prior_source(self) -> Literal["assumed", "estimated", "given"]:
        """Where the mix comes from that the set's representations assume."""
        return "assumed" if self.class_prior is None else "estimated" if self.is_prior_estimated else "given"

    @property
    def same_prior(self) -> Prior | PriorEstimator:
        """What makes another part of the same target assume the same mix."""
        prior = self.class_prior
        return (lambda _: prior) if self.is_prior_estimated and prior is not None else prior


# Batches are fetched from the device and reduced once they have this many images.
IMAGES_IN_A_BLOCK = 2048


OutputBlock = tuple[Indices, Outputs, Rows]


class Summariser:
    """Summarises a real set, from batches that the models run on or that were stored.

    It works on the host, so that no length of set needs a compilation of its own.
    """

    def __init__(self, reducer: Reducer) -> None:
        self._reducer = reducer
        compiled = [method for method in reducer.streamed if not method.takes_numpy]
        self._some_rows = tuned_jit(partial(reducer.rows, compiled)) if compiled else lambda outputs: {}
        self._all_rows = tuned_jit(partial(reducer.rows, reducer.streamed))

    def summarise(
        self,
        batches: Iterable[tuple[Indices, Outputs]],
        most: int,
        what: str,
        class_prior: Prior | PriorEstimator = None,
    ) -> RealSet:
        """Reduces the outputs on up to `most` images in random order. `what` names the set in errors."""
        return self.reduce(self.blocks(batches), most, what, class_prior)

    def reduce(
        self, blocks: Iterable[OutputBlock], most: int, what: str, class_prior: Prior | PriorEstimator
    ) -> RealSet:
        """Is `summarise` for what `blocks` gave."""
        reducer, read, totals, count = self._reducer, [], None, 0
        for indices, outputs, rows in blocks:
            # Outputs that are not finite are refused, when all are known. Idle BLAS threads would spin.
            with np.errstate(all="ignore"), _blas().limit(limits=1):
                rows |= reducer.rows([each for each in reducer.streamed if each.name not in rows], outputs)
                totals = totals or reducer.start(outputs, rows, most)
                totals = reducer.add(totals, outputs, rows, count + np.arange(len(indices)), most)
            read.append(indices)
            count += len(indices)
        if totals is None:
            raise InputError(f"No image of {what} can be read.")
        require_finite(int(totals.not_finite), f"the images of {what}")
        totals = cut_to(totals, count)

        predicted, sample = np.full(count, -1), totals.sample
        if sample:
            predicted[: len(sample.logits)] = sample.logits.argmax(axis=1)
        prior = class_prior(cast(Outputs, sample)) if callable(class_prior) else class_prior
        reduced = reducer.close(totals, None if prior is None else cast(Any, np.float32(prior)))
        table = one_row(
            reducer.finish(reduced._replace(class_prior=prior), count, what), reducer.representations
        )
        return RealSet(table, np.concatenate(read), predicted, prior, sample, callable(class_prior))

    def of_outputs(self, outputs: Outputs, what: str, class_prior: Prior | PriorEstimator = None) -> RealSet:
        """Summarises outputs that are at hand, as one batch."""
        count = len(outputs.logits)
        return self.summarise([(np.arange(count), outputs)], count, what, class_prior)

    def blocks(self, batches: Iterable[tuple[Indices, Outputs]]) -> Iterator[OutputBlock]:
        """Joins batches on the host, without their padding. Each block has its compiled rows."""
        waiting, count = [], 0
        for indices, outputs in batches:
            # A segmenter's maps stay on the device, so whatever may read them runs there.
            rows = (self._some_rows if outputs.pixels is None else self._all_rows)(outputs)
            waiting.append((indices, without_maps(outputs), rows))
            if (count := count + len(indices)) >= IMAGES_IN_A_BLOCK:
                yield _joined(waiting)
                waiting, count = [], 0
        if waiting:
            yield _joined(waiting)


def _joined(batches: list[OutputBlock]) -> OutputBlock:
    parts = (jax.tree.map(itemgetter(slice(len(batch[0]))), batch) for batch in jax.device_get(batches))
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


@cache
def _blas() -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so it is done once."""
    return ThreadpoolController().select(user_api="blas")
