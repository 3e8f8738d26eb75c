"""Summarises sample sets as table rows: it draws their images, runs the models and reduces the outputs."""

import itertools
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from autoeval.core.devices import on_cpu, tuned_jit
from autoeval.core.loops import prefetched, side_by_side, track
from autoeval.metaset.reducer import Reducer
from autoeval.metaset.table import Table, one_row
from autoeval.metrics.metric import Scorer
from autoeval.models.model import Models, batching_model, output_shapes, outputs_of, run_all, weights_on
from autoeval.models.outputs import Outputs, concatenated
from autoeval.shifts.engine import Batch
from autoeval.shifts.sampler import Sampler

THREADS = min(16, os.cpu_count() or 1)

# The table keeps `hits` and any `by_image` representation for this many images of a set.
IMAGES_KEPT = 512


class SetTotals(NamedTuple):
    """One set's running totals. `reduced` is the reducer's `Totals`, or its `Reduced` after `close`."""

    counts: Float[Array, "classes 3"]
    hits: Shaped[Array, " kept ..."]
    reduced: Any


class Bank(NamedTuple):
    """The models' outputs on many images, and the `places` of each sample set's images among them."""

    outputs: Outputs
    places: Int[np.ndarray, "sets n"]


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

    def bank(self, numbers: Sequence[int]) -> Bank:
        """Returns the models' outputs on the images of these sets."""
        parts = [self._outputs_of_set(number)[0] for number in track(numbers, "Keeping the sets' outputs")]
        places = np.arange(len(numbers) * self.set_size, dtype=np.int32).reshape(len(numbers), -1)
        return Bank(concatenated(parts), places)

    def _outputs_of_set(self, number: int) -> tuple[Outputs, Int[np.ndarray, " n *pixels"]]:
        """Runs the models on a set that is no remix. Also returns its labels."""
        batch = self.sampler.own_images(number, self.set_size)
        return outputs_of(self.models, batch.images, f"the images of sample set {number}"), batch.labels

    def _empty(self) -> SetTotals:
        shapes, labels, reducer = output_shapes(self.models), self.sampler.source.labels, self.reducer
        batch = jax.ShapeDtypeStruct((len(shapes.logits), *labels.shape[1:]), labels.dtype)
        counts = jax.eval_shape(self.scorer.count, shapes, batch)
        hits = jax.eval_shape(self.scorer.hits, counts)
        rows = jax.eval_shape(partial(reducer.rows, reducer.streamed), shapes)
        no_hits: Any = np.zeros((min(self.set_size, IMAGES_KEPT), *hits.shape[1:]), hits.dtype)
        no_counts: Any = np.zeros(counts.shape[1:], np.float32)
        return SetTotals(no_counts, no_hits, reducer.start(shapes, rows, self.set_size))

    def _add(
        self,
        totals: SetTotals,
        outputs: Outputs,
        labels: Int[Array, " b *pixels"],
        positions: Int[Array, " b"],
    ) -> SetTotals:
        counts, is_real = self.scorer.count(outputs, labels), positions < self.set_size
        rows = self.reducer.rows(self.reducer.streamed, outputs)
        return SetTotals(
            totals.counts + jnp.sum(counts, axis=0, dtype=jnp.float32, where=is_real[:, None, None]),
            totals.hits.at[positions].set(self.scorer.hits(counts), mode="drop"),
            self.reducer.add(totals.reduced, outputs, rows, positions, self.set_size),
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
        for representation in self.reducer.representations:
            row[representation.name] = row[representation.name][
                : IMAGES_KEPT if representation.by_image else None
            ].copy()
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


def sharing_programs(sampler: Sampler, models: Models, set_size: int) -> Sampler:
    """On a CPU, lets the sampler's other draws use the program for the sets, which can stop early."""
    return (
        replace(sampler, batch_size=pack(set_size, batching_model(models).batch_size).share)
        if on_cpu()
        else sampler
    )


class _Device(NamedTuple):
    sampler: Sampler
    weights: dict[str, Any]


_Group = tuple[Sequence[int], _Device]


@dataclass(frozen=True, eq=False)
class QueuedRowMaker(RowMaker):
    """Queues the shifts, the models and the reducer as separate programs, without waiting for any.

    Each is then compiled once, in the way that suits it, and the rest of a fit shares the first two.
    """

    @property
    def packing(self) -> Packing:
        return pack(self.set_size, batching_model(self.models).batch_size)

    def prepare(self) -> None:
        _ = self._devices, self._start, self._add_to_each, self._close_each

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
        needs_the_host = self.sampler.feeds_from_host or batching_model(self.models).on_host
        for rows in (self._in_turn if needs_the_host else self._in_threads)(groups, packing):
            yield from rows

    def _in_threads(self, groups: list[_Group], packing: Packing) -> Iterator[list[Table]]:
        """Gives each group of sets a thread. A CPU then fills its cores, and an accelerator never idles."""

        def rows_of(group: _Group) -> list[Table]:
            return self._finish_all(group[0], self._run(group[1], self._draw(*group, packing), packing))

        return side_by_side(rows_of, groups, THREADS if on_cpu() else 2 * len(self._devices))

    def _in_turn(self, groups: list[_Group], packing: Packing) -> Iterator[list[Table]]:
        """Runs the models in the caller's thread, so that PyTorch's `no_grad` and autocast hold for them.

        One thread draws batches ahead of need, and others finish the rows.
        """
        drawn = itertools.chain.from_iterable(self._draw(*group, packing) for group in groups)
        with closing(prefetched(lambda _: next(drawn), range(len(groups) * packing.batches))) as batches:
            totals = ((numbers, self._run(device, batches, packing)) for numbers, device in groups)
            # Sets that are queued but not finished take memory, so only a few are.
            yield from prefetched(
                lambda done: self._finish_all(*done), totals, min(THREADS, 2 * len(self._devices))
            )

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
        return [
            _Device(self.sampler.on(device), weights_on(device, self.models))
            for device in jax.local_devices()
        ]

    @cached_property
    def _start(self) -> Callable[[int], SetTotals]:
        shapes = self._empty()

        def zeros(sets: int) -> SetTotals:
            return jax.tree.map(lambda array: jnp.zeros((sets, *array.shape), array.dtype), shapes)

        return tuned_jit(zeros, static_argnums=0)

    @cached_property
    def _add_to_each(self) -> Callable[..., SetTotals]:
        def add(totals: SetTotals, outputs: Outputs, labels: Array, positions: Int[Array, " b"]) -> SetTotals:
            shape = len(labels) // len(positions), len(positions)
            by_set = jax.tree.map(lambda array: array.reshape(*shape, *array.shape[1:]), (outputs, labels))
            return _for_each_set(partial(self._add, positions=positions), totals, *by_set)

        return tuned_jit(add, donate_argnums=0)

    @cached_property
    def _close_each(self) -> Callable[[SetTotals], SetTotals]:
        return tuned_jit(partial(_for_each_set, self._close))


def _for_each_set(function: Callable[..., SetTotals], *by_set: Any) -> SetTotals:
    """An accelerator takes the sets at once, so they share sequential steps such as COT's."""
    return jax.lax.map(lambda one: function(*one), by_set) if on_cpu() else jax.vmap(function)(*by_set)


def _concatenate(batches: list[Batch]) -> Batch:
    return batches[0] if len(batches) == 1 else _concatenate_on_device(batches)


@jax.jit
def _concatenate_on_device(batches: list[Batch]) -> Batch:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *batches)
