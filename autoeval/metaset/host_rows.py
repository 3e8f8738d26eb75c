"""Makes table rows for a model that JAX cannot trace, by calling it between two compiled programs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int

from autoeval.core.compilation import tuned_jit
from autoeval.metaset.rows import RowMaker, SetTotals
from autoeval.metaset.table import Table
from autoeval.models.named import arguments_for
from autoeval.shifts.engine import Batch, draw_batch
from autoeval.shifts.plan import Source, plan_set


class _Programs(NamedTuple):
    draw: Callable[..., Batch]
    add: Callable[..., SetTotals]
    close: Callable[..., SetTotals]


@dataclass(frozen=True, eq=False)
class HostRowMaker(RowMaker):
    """A `RowMaker` for a model on the host. The model is the bottleneck, so it uses only one device."""

    def __call__(self, numbers: Sequence[int]) -> list[Table]:
        return [self._row(number) for number in numbers]

    @cached_property
    def program(self) -> _Programs:  # type: ignore[override]
        def draw(source: Source, number: Int[Array, ""], index: Int[Array, ""]) -> Batch:
            recipe = self.sampler.recipe
            return draw_batch(recipe, source, plan_set(recipe, source, number), self._positions(index))

        zero, empty = np.int32(0), self._empty()
        drawing = tuned_jit(draw).lower(self.sampler.source, zero, zero).compile()
        batch = drawing(self.sampler.source, zero, zero)
        arguments = arguments_for(self.models, batch.images)
        adding = tuned_jit(self._add, donate_argnums=0).lower(empty, batch, zero, arguments).compile()
        return _Programs(drawing, adding, tuned_jit(self._close).lower(empty).compile())

    def _row(self, number: int) -> Table:
        draw, add, close = self.program
        totals = self._empty()
        for index in np.arange(self._batches, dtype=np.int32):
            batch = draw(self.sampler.source, np.int32(number), index)
            totals = add(totals, batch, index, arguments_for(self.models, batch.images))
        return self._finish(number, jax.device_get(close(totals)))
