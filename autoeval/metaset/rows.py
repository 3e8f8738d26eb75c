"""From seed images to table rows: generation, the model and the reduction in one compiled program."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int, Shaped

from autoeval.core.compilation import tuned_jit
from autoeval.metaset.table import Table
from autoeval.models.classifier import Answers, Classifier
from autoeval.representations.base import ByImage
from autoeval.representations.signals import SIGNALS
from autoeval.representations.streaming import Reducer
from autoeval.shifts.engine import Batch, draw_batch
from autoeval.shifts.plan import Source, plan_set
from autoeval.shifts.sampler import Sampler

# The table keeps the signals and the hits of this many images of a set.
_IMAGES_KEPT = 512

_EVERYWHERE, _BY_SET = PartitionSpec(), PartitionSpec("sets")


class Tally(NamedTuple):
    """`totals` are the reducer's `Totals` or, once closed, its `Reduced` values."""

    outcomes: Shaped[Array, " set_size ..."]
    totals: Any


@dataclass(frozen=True, eq=False)
class RowMaker:
    """Each local device makes whole sets, so devices exchange nothing and their number changes no row."""

    sampler: Sampler
    classifier: Classifier
    reducer: Reducer
    set_size: int

    def __call__(self, numbers: Sequence[int]) -> list[Table]:
        """A table of one row for each number. There may be as many as there are local devices."""
        filled = np.resize(np.array(numbers, np.int32), self._mesh.size)
        runs = jax.device_get(self.program(self._source, filled))
        return [self._finish(n, jax.tree.map(itemgetter(place), runs)) for place, n in enumerate(numbers)]

    @cached_property
    def program(self) -> jax.stages.Compiled:
        def run_on_device(source: Source, numbers: Int[Array, "1"]) -> Tally:
            return jax.tree.map(itemgetter(None), self._run_set(source, numbers[0]))

        specs = (_EVERYWHERE, _BY_SET)
        sharded = jax.shard_map(
            run_on_device, mesh=self._mesh, in_specs=specs, out_specs=_BY_SET, check_vma=False
        )
        numbers = jax.ShapeDtypeStruct(
            (self._mesh.size,), np.int32, sharding=NamedSharding(self._mesh, _BY_SET)
        )
        _ = self.classifier.output_shapes  # traced apart from the mesh
        return tuned_jit(sharded).lower(self._source, numbers).compile()

    @cached_property
    def _mesh(self) -> Mesh:
        return Mesh(jax.local_devices(), ("sets",))

    @cached_property
    def _source(self) -> Source:
        return jax.device_put(self.sampler.source, NamedSharding(self._mesh, _EVERYWHERE))

    def _run_set(self, source: Source, number: Int[Array, ""]) -> Tally:
        recipe, batches = self.sampler.recipe, math.ceil(self.set_size / self.classifier.batch_size)
        plan = plan_set(recipe, source, number)

        def add_batch(index: Int[Array, ""], tally: Tally) -> Tally:
            return self._add(tally, draw_batch(recipe, source, plan, self._positions(index)), index, {})

        return self._close(jax.lax.fori_loop(0, batches, add_batch, self._empty()))

    def _positions(self, index: Int[Array, ""]) -> Int[Array, " b"]:
        return (index * self.classifier.batch_size + jnp.arange(self.classifier.batch_size)).astype(jnp.int32)

    def _empty(self) -> Tally:
        shapes, labels = self.classifier.output_shapes, self.sampler.source.labels
        batch = jax.ShapeDtypeStruct((self.classifier.batch_size, *labels.shape[1:]), labels.dtype)
        outcome = jax.eval_shape(self.classifier.outcomes, shapes, batch)
        outcomes = jax.device_put(np.zeros((self.set_size, *outcome.shape[1:]), outcome.dtype))
        return Tally(outcomes, self.reducer.start(shapes, self.set_size))

    def _add(self, tally: Tally, batch: Batch, index: Int[Array, ""], answers: Answers) -> Tally:
        positions, outputs = self._positions(index), self.classifier.forward(batch.images, answers)
        return Tally(
            tally.outcomes.at[positions].set(self.classifier.outcomes(outputs, batch.labels), mode="drop"),
            self.reducer.add(tally.totals, outputs, positions, self.set_size),
        )

    def _close(self, tally: Tally) -> Tally:
        return tally._replace(totals=self.reducer.close(tally.totals))

    def _finish(self, number: int, run: Tally) -> Table:
        outcomes, reduced = np.asarray(run.outcomes), run.totals
        name = f"sample set {number}" if number >= 0 else "the labelled set"
        row = self.reducer.finish(reduced, self.set_size, name)
        for each in self.reducer.representations:
            if each.name == SIGNALS.name or isinstance(each, ByImage):
                row[each.name] = row[each.name][:_IMAGES_KEPT]
        columns = {name: value[None].copy() for name, value in row.items()}
        measured, hits = self.classifier.measure(outcomes), outcomes[:_IMAGES_KEPT]
        return Table(np.array([number]), np.array([measured]), columns, np.array([hits]))
