"""Makes table rows on a CPU. The shifts, the models and the reducer run as one compiled program."""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int

from autoeval.core.compilation import tuned_jit
from autoeval.core.prefetch import prefetched
from autoeval.metaset.rows import THREADS, RowMaker, SetTotals, in_groups
from autoeval.metaset.table import Table
from autoeval.models.named import batching_model, forward_all, output_shapes, weights_on
from autoeval.shifts.engine import draw_batch
from autoeval.shifts.plan import Source, plan_set

_EVERYWHERE, _BY_SET = PartitionSpec(), PartitionSpec("sets")


@dataclass(frozen=True, eq=False)
class FusedRowMaker(RowMaker):
    """A batch stays in the cache from the first op to the reducer. It is small, so sets run side by side."""

    def prepare(self) -> None:
        _ = self._program

    def rows(self, numbers: Sequence[int]) -> Generator[Table, None, None]:
        self.prepare()
        for rows in prefetched(self._one_for_each_device, in_groups(numbers, self._mesh.size), THREADS):
            yield from rows

    def _one_for_each_device(self, numbers: Sequence[int]) -> list[Table]:
        filled = np.resize(np.array(numbers, np.int32), self._mesh.size)
        return self._finish_all(numbers, self._program(*self._inputs, filled))

    @cached_property
    def _program(self) -> jax.stages.Compiled:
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
        everywhere = NamedSharding(self._mesh, _EVERYWHERE)
        return jax.device_put(self.sampler.source, everywhere), weights_on(everywhere, self.models)

    def _run_set(self, source: Source, weights: dict[str, Any], number: Int[Array, ""]) -> SetTotals:
        recipe, size = self.sampler.recipe, batching_model(self.models).batch_size
        plan = plan_set(recipe, source, number)

        def add_batch(index: Int[Array, ""], totals: SetTotals) -> SetTotals:
            positions = (index * size + jnp.arange(size)).astype(jnp.int32)
            batch = draw_batch(recipe, source, plan, positions)
            return self._add(totals, forward_all(self.models, weights, batch.images), batch.labels, positions)

        return self._close(jax.lax.fori_loop(0, math.ceil(self.set_size / size), add_batch, self._empty()))
