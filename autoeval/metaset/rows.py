"""The `RowMaker` type, which turns set numbers into table rows, and the steps that all its kinds share."""

import os
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from autoeval.core.progress import track
from autoeval.metaset.table import Table, one_row
from autoeval.metrics.base import Scorer
from autoeval.models.named import Models, output_shapes, outputs_of
from autoeval.models.outputs import Outputs
from autoeval.representations.streaming import Reducer
from autoeval.shifts.sampler import Sampler

THREADS = min(16, os.cpu_count() or 1)

# The table keeps `hits` and any `by_image` representation for this many images of a set.
IMAGES_KEPT = 512


class SetTotals(NamedTuple):
    """One set's running totals. `reduced` is the reducer's `Totals`, or its `Reduced` after `close`."""

    counts: Float[Array, "classes 3"]
    hits: Shaped[Array, " kept ..."]
    reduced: Any


@dataclass(frozen=True, eq=False)
class RowMaker(ABC):
    """Makes the rows of sample sets.

    Each local device makes whole sets, so devices exchange nothing and their number does not affect the rows.
    """

    sampler: Sampler
    models: Models
    scorer: Scorer
    reducer: Reducer
    set_size: int

    @abstractmethod
    def prepare(self) -> None:
        """Does what all sets share. In a cluster, every process must call it, even one that makes no set."""

    @abstractmethod
    def rows(self, numbers: Sequence[int]) -> Generator[Table, None, None]:
        """Yields a one-row table for each set number, in order. It works a few sets ahead."""

    def outputs_of_sets(self, numbers: Sequence[int]) -> tuple[Outputs, Int[np.ndarray, "sets n"]]:
        """Returns the models' outputs on the images of these sets, and where each set's are among them."""
        parts = [self._outputs_of_set(number)[0] for number in track(numbers, "Keeping the sets' outputs")]
        places = np.arange(len(numbers) * self.set_size, dtype=np.int32).reshape(len(numbers), -1)
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts), places

    def _outputs_of_set(self, number: int) -> tuple[Outputs, Int[Array, " n *pixels"]]:
        """Runs the models on a set that is no remix. Also returns its labels."""
        batch = self.sampler.own_images(number, self.set_size)
        what = f"the images of sample set {number}"
        return outputs_of(self.models, np.asarray(batch.images), what), batch.labels

    def _empty(self) -> SetTotals:
        shapes, labels = output_shapes(self.models), self.sampler.source.labels
        batch = jax.ShapeDtypeStruct((len(shapes.logits), *labels.shape[1:]), labels.dtype)
        counts = jax.eval_shape(self.scorer.count, shapes, batch)
        hits = jax.eval_shape(self.scorer.hits, counts)
        no_counts = np.zeros(counts.shape[1:], np.float32)
        no_hits = np.zeros((min(self.set_size, IMAGES_KEPT), *hits.shape[1:]), hits.dtype)
        return SetTotals(
            jax.device_put(no_counts), jax.device_put(no_hits), self.reducer.start(shapes, self.set_size)
        )

    def _add(
        self,
        totals: SetTotals,
        outputs: Outputs,
        labels: Int[Array, " b *pixels"],
        positions: Int[Array, " b"],
    ) -> SetTotals:
        counts, is_real = self.scorer.count(outputs, labels), positions < self.set_size
        return SetTotals(
            totals.counts + jnp.sum(counts, axis=0, dtype=jnp.float32, where=is_real[:, None, None]),
            totals.hits.at[positions].set(self.scorer.hits(counts), mode="drop"),
            self.reducer.add(totals.reduced, outputs, positions, self.set_size),
        )

    def _close(self, totals: SetTotals) -> SetTotals:
        return totals._replace(reduced=self.reducer.close(totals.reduced))

    def _finish_all(self, numbers: Sequence[int], by_set: SetTotals) -> list[Table]:
        """Waits for the device. The totals have an axis of sets, which may be longer than `numbers`."""
        totals = jax.device_get(by_set)
        return [self._finish(n, jax.tree.map(itemgetter(place), totals)) for place, n in enumerate(numbers)]

    def _finish(self, number: int, totals: SetTotals) -> Table:
        name = f"sample set {number}" if number >= 0 else "the labelled set"
        row = self.reducer.finish(totals.reduced, self.set_size, name)
        for each in self.reducer.representations:
            row[each.name] = row[each.name][: IMAGES_KEPT if each.by_image else None].copy()
        counts = np.array([totals.counts])
        return replace(
            one_row(row, self.reducer.representations),
            numbers=np.array([number]),
            accuracy=self.scorer.metric.of_counts(counts),
            hits=np.array([totals.hits]),
            counts=counts,
        )


def in_groups(numbers: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    return (numbers[start : start + size] for start in range(0, len(numbers), size))
