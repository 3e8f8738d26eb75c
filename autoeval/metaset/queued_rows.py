"""Makes table rows from separate programs, which the host queues without waiting for their results.

This serves accelerators, models that JAX cannot trace, and seed sets that stay on the host. One thread draws
batches ahead of need, and others finish the rows. The models run in the caller's thread, so PyTorch's
`no_grad` and autocast hold for them.
"""

import itertools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from autoeval.core.compilation import tuned_jit
from autoeval.core.devices import on_cpu
from autoeval.core.prefetch import prefetched
from autoeval.metaset.rows import THREADS, RowMaker, SetTotals, in_groups
from autoeval.metaset.table import Table
from autoeval.models.named import batching_model, run_all, weights_on
from autoeval.models.outputs import Outputs
from autoeval.shifts.engine import Batch
from autoeval.shifts.sampler import Sampler

# More would add little speed, and much to what `close` holds in memory.
_MOST_SETS_IN_A_BATCH = 64


class Packing(NamedTuple):
    """How sets fill batches: `sets` of them share each of `batches` batches, with `share` images each."""

    sets: int
    batches: int
    share: int


def pack(set_size: int, batch_size: int) -> Packing:
    """Small sets share a batch, and a large one is cut evenly. So there is next to no padding."""
    batches = math.ceil(set_size / batch_size)
    sets = min(max(1, batch_size // set_size), _MOST_SETS_IN_A_BATCH)
    return Packing(sets, batches, math.ceil(set_size / batches))


class _Device(NamedTuple):
    sampler: Sampler
    weights: dict[str, Any]


@dataclass(frozen=True, eq=False)
class QueuedRowMaker(RowMaker):
    @property
    def packing(self) -> Packing:
        return pack(self.set_size, batching_model(self.models).batch_size)

    def prepare(self) -> None:
        _ = self._devices

    def rows(self, numbers: Sequence[int]) -> Generator[Table, None, None]:
        """If memory runs out, it goes on from the last row with half the batch size."""
        done = 0
        while done < len(numbers):
            packing = self.packing
            try:
                for row in self._packed_rows(numbers[done:], packing):
                    done += 1
                    yield row
            except Exception as error:
                batching_model(self.models).batching.halve_after(error, packing.sets * packing.share)

    def _packed_rows(self, numbers: Sequence[int], packing: Packing) -> Iterator[Table]:
        groups = list(zip(in_groups(numbers, packing.sets), itertools.cycle(self._devices)))
        drawn = itertools.chain.from_iterable(self._draw(*group, packing) for group in groups)
        with closing(prefetched(lambda _: next(drawn), range(len(groups) * packing.batches))) as batches:
            totals = ((group, self._run(device, batches, packing)) for group, device in groups)
            # Sets that are queued but not finished take memory, so only a few are.
            threads = min(THREADS, 2 * len(self._devices))
            for rows in prefetched(lambda each: self._finish_all(*each), totals, threads):
                yield from rows

    def _draw(self, numbers: Sequence[int], device: _Device, packing: Packing) -> Iterator[Batch]:
        sets = [device.sampler.batches(number, self.set_size, packing.share) for number in numbers]
        for shares in zip(*sets, strict=True):
            # The last group may lack sets. Repeats keep the shape, so nothing is compiled again.
            yield _concatenate([*shares, *shares[:1] * (packing.sets - len(shares))])

    def _run(self, device: _Device, batches: Iterator[Batch], packing: Packing) -> SetTotals:
        totals = self._start(packing.sets)
        for index in range(packing.batches):
            positions = np.arange(index * packing.share, (index + 1) * packing.share, dtype=np.int32)
            batch = next(batches)
            outputs = run_all(self.models, device.weights, batch.images)
            totals = self._add_to_each(totals, outputs, batch.labels, positions)
        return self._close_each(totals)

    @cached_property
    def _devices(self) -> list[_Device]:
        # A model on the host has one device of its own choosing, and is the bottleneck.
        if batching_model(self.models).on_host or jax.local_device_count() == 1:
            return [_Device(self.sampler, weights_on(None, self.models))]
        return [_Device(self.sampler.on(each), weights_on(each, self.models)) for each in jax.local_devices()]

    @cached_property
    def _start(self) -> Callable[[int], SetTotals]:
        empty = self._empty()
        repeat = jax.jit(lambda one, sets: jax.tree.map(partial(_repeat, sets), one), static_argnums=1)
        return partial(repeat, empty)

    @cached_property
    def _add_to_each(self) -> Callable[..., SetTotals]:
        def add(totals: SetTotals, outputs: Outputs, labels: Array, positions: Int[Array, " b"]) -> SetTotals:
            shape = len(labels) // len(positions), len(positions)
            by_set = jax.tree.map(lambda each: each.reshape(*shape, *each.shape[1:]), (outputs, labels))
            return _for_each_set(partial(self._add, positions=positions), totals, *by_set)

        return tuned_jit(add, donate_argnums=0)

    @cached_property
    def _close_each(self) -> Callable[[SetTotals], SetTotals]:
        return tuned_jit(partial(_for_each_set, self._close))


def _for_each_set(function: Callable[..., SetTotals], *by_set: Any) -> SetTotals:
    """An accelerator takes the sets at once, so they share sequential steps such as COT's."""
    return jax.lax.map(lambda one: function(*one), by_set) if on_cpu() else jax.vmap(function)(*by_set)


def _repeat(count: int, array: Array) -> Array:
    return jnp.broadcast_to(array, (count, *array.shape))


def _concatenate(batches: list[Batch]) -> Batch:
    return batches[0] if len(batches) == 1 else _concatenate_on_device(batches)


@jax.jit
def _concatenate_on_device(batches: list[Batch]) -> Batch:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *batches)
