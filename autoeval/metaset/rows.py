"""Makes table rows from seed images. The shifts, the models and the reducer run as one compiled program."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int, Shaped

from autoeval.core.compilation import tuned_jit
from autoeval.metaset.table import Table, one_row
from autoeval.metrics.base import Scorer
from autoeval.models.named import Models, batching_model, forward_all, output_shapes
from autoeval.models.outputs import Outputs
from autoeval.representations.streaming import Reducer
from autoeval.shifts.engine import Batch, draw_batch
from autoeval.shifts.plan import Source, plan_set
from autoeval.shifts.sampler import Sampler

# The table keeps `hits` and any `by_image` representation for this many images of a set.
_IMAGES_KEPT = 512

_EVERYWHERE, _BY_SET = PartitionSpec(), PartitionSpec("sets")


class SetTotals(NamedTuple):
    """One set's running totals. `reduced` is the reducer's `Totals`, or its `Reduced` after `close`."""

    counts: Float[Array, "classes 3"]
    hits: Shaped[Array, " kept ..."]
    reduced: Any


@dataclass(frozen=True, eq=False)
class RowMaker:
    """Makes the rows of sample sets.

    Each local device makes whole sets, so devices exchange nothing and their number does not affect the rows.
    """

    sampler: Sampler
    models: Models
    scorer: Scorer
    reducer: Reducer
    set_size: int

    def __call__(self, numbers: Sequence[int]) -> list[Table]:
        """Returns a one-row table for each set number. Pass at most one number for each local device."""
        filled = np.resize(np.array(numbers, np.int32), self._mesh.size)
        totals = jax.device_get(self.program(*self._inputs, filled))
        return [self._finish(n, jax.tree.map(itemgetter(place), totals)) for place, n in enumerate(numbers)]

    @cached_property
    def program(self) -> jax.stages.Compiled:
        def run_on_device(source: Source, weights: dict[str, Any], numbers: Int[Array, "1"]) -> SetTotals:
            return jax.tree.map(itemgetter(None), self._run_set(source, weights, numbers[0]))

        specs = (_EVERYWHERE, _EVERYWHERE, _BY_SET)
        sharded = jax.shard_map(
            run_on_device, mesh=self._mesh, in_specs=specs, out_specs=_BY_SET, check_vma=False
        )
        numbers = jax.ShapeDtypeStruct(
            (self._mesh.size,), np.int32, sharding=NamedSharding(self._mesh, _BY_SET)
        )
        output_shapes(self.models)  # These are cached, so they must be traced outside the mesh.
        return tuned_jit(sharded).lower(*self._inputs, numbers).compile()

    @cached_property
    def _mesh(self) -> Mesh:
        return Mesh(jax.local_devices(), ("sets",))

    @cached_property
    def _inputs(self) -> tuple[Source, dict[str, Any]]:
        weights = {name: model.params for name, model in self.models.items()}
        return jax.device_put((self.sampler.source, weights), NamedSharding(self._mesh, _EVERYWHERE))

    @property
    def _batch_size(self) -> int:
        return batching_model(self.models).batch_size

    @property
    def _batches(self) -> int:
        return math.ceil(self.set_size / self._batch_size)

    def _run_set(self, source: Source, weights: dict[str, Any], number: Int[Array, ""]) -> SetTotals:
        recipe = self.sampler.recipe
        plan = plan_set(recipe, source, number)

        def add_batch(index: Int[Array, ""], totals: SetTotals) -> SetTotals:
            return self._add(totals, draw_batch(recipe, source, plan, self._positions(index)), index, weights)

        return self._close(jax.lax.fori_loop(0, self._batches, add_batch, self._empty()))

    def _positions(self, index: Int[Array, ""]) -> Int[Array, " b"]:
        return (index * self._batch_size + jnp.arange(self._batch_size)).astype(jnp.int32)

    def _empty(self) -> SetTotals:
        shapes, labels = output_shapes(self.models), self.sampler.source.labels
        batch = jax.ShapeDtypeStruct((self._batch_size, *labels.shape[1:]), labels.dtype)
        counts = jax.eval_shape(self.scorer.count, shapes, batch)
        hits = jax.eval_shape(self.scorer.hits, counts)
        no_counts = np.zeros(counts.shape[1:], np.float32)
        no_hits = np.zeros((min(self.set_size, _IMAGES_KEPT), *hits.shape[1:]), hits.dtype)
        return SetTotals(
            jax.device_put(no_counts), jax.device_put(no_hits), self.reducer.start(shapes, self.set_size)
        )

    def _add(
        self, totals: SetTotals, batch: Batch, index: Int[Array, ""], arguments: dict[str, Any]
    ) -> SetTotals:
        outputs = forward_all(self.models, arguments, batch.images)
        return self._add_outputs(totals, outputs, batch.labels, self._positions(index))

    def _add_outputs(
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

    def _finish(self, number: int, totals: SetTotals) -> Table:
        name = f"sample set {number}" if number >= 0 else "the labelled set"
        row = self.reducer.finish(totals.reduced, self.set_size, name)
        for each in self.reducer.representations:
            row[each.name] = row[each.name][: _IMAGES_KEPT if each.by_image else None].copy()
        counts = np.array([totals.counts])
        return replace(
            one_row(row, self.reducer.representations),
            numbers=np.array([number]),
            accuracy=self.scorer.metric.of_counts(counts),
            hits=np.array([totals.hits]),
            counts=counts,
        )
