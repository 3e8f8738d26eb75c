"""Makes table rows from a bank: the models' outputs on a few drawn sets, which many remixed sets share."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from autoeval.core.cluster import from_all
from autoeval.core.compilation import tuned_jit
from autoeval.core.prefetch import prefetched
from autoeval.core.progress import track
from autoeval.core.storage import Content
from autoeval.metaset.rows import THREADS, RowMaker, SetTotals
from autoeval.metaset.store import Store
from autoeval.metaset.table import Table
from autoeval.models.named import output_shapes
from autoeval.models.outputs import Outputs, pack_outputs, unpack_outputs
from autoeval.shifts.plan import Source
from autoeval.shifts.remix import UNSHIFTED, drawn_numbers, plan_remix


class Bank(NamedTuple):
    """The outputs and labels of the drawn sets. The first axis of each array follows `drawn_numbers`."""

    outputs: Outputs
    labels: Int[Array, "sets n *pixels"]


@dataclass(frozen=True, eq=False)
class BankRowMaker(RowMaker):
    """A `RowMaker` for a recipe with `shifts`. With a `store`, an interrupted bank resumes from it."""

    store: Store | None = None

    def prepare(self) -> None:
        _ = self._program

    def rows(self, numbers: Sequence[int]) -> Generator[Table, None, None]:
        self.prepare()
        return prefetched(self._row, numbers, THREADS)

    def outputs_of_sets(self, numbers: Sequence[int]) -> tuple[Outputs, Int[np.ndarray, "sets n"]]:
        remixes = self.sampler.remixes(np.array(numbers), self.set_size)
        parent, place = np.divmod(np.asarray(remixes.places), self.set_size)
        drawn = np.take_along_axis(np.asarray(remixes.parents), parent, axis=1) - UNSHIFTED
        outputs = jax.tree.map(lambda each: np.asarray(each).reshape(-1, *each.shape[2:]), self._bank.outputs)
        return outputs, drawn * self.set_size + place

    def _row(self, number: int) -> Table:
        return self._finish(number, jax.device_get(self._program(np.int32(number))))

    @cached_property
    def _program(self) -> Callable[[np.int32], SetTotals]:
        inputs = self.sampler.source, self._bank
        output_shapes(self.models)  # These are cached. A model on the host cannot be called while tracing.
        return partial(tuned_jit(self._run_remix).lower(*inputs, np.int32(0)).compile(), *inputs)

    def _run_remix(self, source: Source, bank: Bank, number: Int[Array, ""]) -> SetTotals:
        remix = plan_remix(self.sampler.recipe, source, self.set_size, number)
        parent, place = jnp.divmod(remix.places, self.set_size)
        outputs, labels = jax.tree.map(lambda each: each[remix.parents[parent] - UNSHIFTED, place], bank)
        positions = jnp.arange(self.set_size, dtype=jnp.int32)
        return self._close(self._add(self._empty(), outputs, labels, positions))

    @cached_property
    def _bank(self) -> Bank:
        """Runs the models on the drawn sets that are not stored yet. The processes take them in turn."""
        numbers, processes = drawn_numbers(self.sampler.recipe), jax.process_count()
        made = self.store.outputs() if self.store else {}
        missing = [number for number in numbers if number not in made]
        for start in track(range(0, len(missing), processes), "Running the models on shifted images"):
            turn = missing[start : start + processes]
            for number, (_, arrays) in zip(turn, from_all(partial(self._run_models, turn)), strict=False):
                made[number] = arrays
                if self.store:
                    self.store.add_outputs(number, arrays)
        stacked = {name: np.stack([made[n][name] for n in numbers]) for name in made[UNSHIFTED]}
        return jax.device_put(Bank(unpack_outputs(stacked), jnp.asarray(stacked["labels"])))

    def _run_models(self, turn: Sequence[int]) -> Content | None:
        if jax.process_index() >= len(turn):
            return None
        outputs, labels = self._outputs_of_set(turn[jax.process_index()])
        return Content({}, {**pack_outputs(outputs), "labels": np.asarray(labels)})
