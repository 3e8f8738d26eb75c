"""Summarises a set as a table row. Sample sets and real sets go through the same reducer."""

import itertools
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int, Shaped

from autoeval.core.devices import on_cpu, tuned_jit
from autoeval.core.errors import InputError
from autoeval.core.loops import prefetched, track
from autoeval.core.storage import Arrays
from autoeval.data.images import Indices
from autoeval.metaset.reducer import Reduced, Reducer, Totals, cut_to
from autoeval.metaset.table import Table, one_row
from autoeval.metrics.metric import Scorer
from autoeval.models.model import (
    Models,
    batching_model,
    forward_all,
    output_shapes,
    outputs_of,
    run_all,
    weights_on,
)
from autoeval.models.outputs import Outputs, concatenated
from autoeval.shifts.engine import Batch, draw_batch
from autoeval.shifts.plan import Source, plan_set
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

    def _outputs_of_set(self, number: int) -> tuple[Outputs, Int[Array, " n *pixels"]]:
        """Runs the models on a set that is no remix. Also returns its labels."""
        batch = self.sampler.own_images(number, self.set_size)
        return outputs_of(
            self.models, np.asarray(batch.images), f"the images of sample set {number}"
        ), batch.labels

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


_EVERYWHERE, _BY_SET = PartitionSpec(), PartitionSpec("sets")


@dataclass(frozen=True, eq=False)
class FusedRowMaker(RowMaker):
    """Runs the shifts, the models and the reducer as one program. On a CPU, that is much faster than queuing.

    A batch stays in the cache from the first op to the reducer. It is small, so sets run side by side.
    """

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


# Makes table rows from separate programs, which the host queues without waiting for their results.
# This serves accelerators, models that JAX cannot trace, and seed sets that stay on the host. One thread
# draws batches ahead of need, and others finish the rows. The models run in the caller's thread, so PyTorch's
# `no_grad` and autocast hold for them.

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
            for rows in prefetched(lambda done: self._finish_all(*done), totals, threads):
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
        return [
            _Device(self.sampler.on(device), weights_on(device, self.models))
            for device in jax.local_devices()
        ]

    @cached_property
    def _start(self) -> Callable[[int], SetTotals]:
        empty = self._empty()
        repeat = jax.jit(lambda one, sets: jax.tree.map(partial(_repeat, sets), one), static_argnums=1)
        return partial(repeat, empty)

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


def _repeat(count: int, array: Array) -> Array:
    return jnp.broadcast_to(array, (count, *array.shape))


def _concatenate(batches: list[Batch]) -> Batch:
    return batches[0] if len(batches) == 1 else _concatenate_on_device(batches)


@jax.jit
def _concatenate_on_device(batches: list[Batch]) -> Batch:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *batches)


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


class Summariser:
    """Summarises a real set, from batches that the models run on or that were stored.

    It keeps its compiled steps, so later sets need not wait for them. Only the last depends on a set's
    length.
    """

    def __init__(self, reducer: Reducer) -> None:
        self._reducer = reducer
        # Donated totals are updated in place, which spares a copy of the sample for each batch.
        self._add = tuned_jit(partial(_add_batch, reducer), donate_argnums=0)
        self._close = tuned_jit(reducer.close)

    def summarise(
        self,
        batches: Iterable[tuple[Indices, Outputs]],
        most: int,
        what: str,
        class_prior: Prior | PriorEstimator = None,
    ) -> RealSet:
        """Reduces the outputs on up to `most` images in random order. `what` names the set in errors."""
        read, totals, count = [], None, 0
        with ThreadPoolExecutor(1) as pool:
            for indices, outputs in batches:
                if totals is None:
                    totals = self._reducer.start(outputs, most)
                    prior = (
                        np.zeros(outputs.logits.shape[1], np.float32)
                        if callable(class_prior)
                        else class_prior
                    )
                    # The last step is compiled for each size of target, while the batches run.
                    close = pool.submit(self._close.lower(totals, prior).compile)
                totals = self._add(totals, outputs, np.int32(count), np.int32(count + len(indices)))
                read.append(indices)
                count += len(indices)
        if totals is None:
            raise InputError(f"No image of {what} can be read.")
        totals, closing = (totals, close.result()) if count == most else (cut_to(totals, count), self._close)

        predicted, sample = np.full(count, -1), totals.sample
        if sample:
            predicted[: len(sample.logits)] = np.asarray(sample.logits).argmax(axis=1)
        is_estimated = callable(class_prior)
        if callable(class_prior):
            assert sample is not None
            class_prior = class_prior(sample)
        row = self._reducer.finish(jax.device_get(closing(totals, class_prior)), count, what)
        table = one_row(row, self._reducer.representations)
        return RealSet(table, np.concatenate(read), predicted, class_prior, sample, is_estimated)

    def of_outputs(self, outputs: Outputs, what: str, class_prior: Prior | PriorEstimator = None) -> RealSet:
        """Summarises outputs that are at hand, as one batch."""
        count, representations = len(outputs.logits), self._reducer.representations
        if any(representation.reduce != "host" for representation in representations):
            return self.summarise([(np.arange(count), outputs)], count, what, class_prior)
        # Nothing need be compiled.
        sample = jax.tree.map(itemgetter(slice(max(method.cap for method in representations))), outputs)
        prior = class_prior(sample) if callable(class_prior) else class_prior
        row = self._reducer.finish(Reduced({}, np.int32(0), sample, prior), count, what)
        predicted = np.asarray(outputs.logits).argmax(axis=1)
        return RealSet(
            one_row(row, representations), np.arange(count), predicted, prior, sample, callable(class_prior)
        )


def _add_batch(
    reducer: Reducer, totals: Totals, outputs: Outputs, start: Int[Array, ""], count: Int[Array, ""]
) -> Totals:
    return reducer.add(totals, outputs, start + jnp.arange(len(outputs.logits), dtype=jnp.int32), count)
