"""Reduces a set to its representations, batch by batch. Synthetic and real sets share this code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from autoeval.core.arrays import namespace, placed_at
from autoeval.core.devices import tuned_jit
from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays
from autoeval.metaset.representation import (
    Clean,
    ManyRows,
    Moments,
    Representation,
    checked_state,
    moments_of,
)
from autoeval.models.outputs import Outputs, is_finite, require_finite

# By the name of the representation.
Rows = dict[str, Float[Array, "b ..."]]


class RunningMoments(NamedTuple):
    """Running moments. They are taken about `pivot`, the first row, to keep float32 accurate."""

    pivot: Float[Array | np.ndarray, "*d"]
    mean: Float[Array | np.ndarray, "*d"]
    scatter: Float[Array | np.ndarray, "d d"] | None


class KeptRows(NamedTuple):
    """Every image's row: for `by_image`, or if the rows are smaller than their scatter matrix would be."""

    rows: Float[Array | np.ndarray, "count d"]


class Totals(NamedTuple):
    running: dict[str, RunningMoments | KeptRows]
    sample: Outputs | None
    not_finite: Int[Array | np.integer, ""]


class Reduced(NamedTuple):
    values: dict[str, Any]
    not_finite: Int[Array | np.integer, ""]
    sample: Outputs | None
    class_prior: Float[Array | np.ndarray, " k"] | None


@dataclass(frozen=True, eq=False)
class Reducer:
    """Computes a set's representations: call `start`, then `add` for each batch, `close` and `finish`.

    `add` and `close` run under `jit` for sample sets, and on NumPy for targets. `finish` runs on the host.
    """

    representations: Sequence[Representation]
    states: dict[str, Arrays]

    def start(self, outputs: Outputs, rows: Rows, count: int) -> Totals:
        """Empty totals on the host, for `count` images whose outputs and rows have these shapes."""
        running = dict[str, RunningMoments | KeptRows]()
        for representation in self.streamed:
            row = np.zeros(rows[representation.name].shape[1:], np.float32)
            if representation.by_image or (representation.reduce == "moments" and count < len(row)):
                running[representation.name] = KeptRows(np.zeros((count, *row.shape), np.float32))
            else:
                scatter = np.outer(row, row) if representation.reduce == "moments" else None
                running[representation.name] = RunningMoments(row, row, scatter)
        sample = None
        if caps := [representation.cap for representation in self._with("sample", "host")]:
            kept = min(count, max(caps))
            sample = jax.tree.map(lambda a: np.zeros((kept, *a.shape[1:]), a.dtype), without_maps(outputs))
        return Totals(running, sample, np.int32(0))

    @property
    def streamed(self) -> list[Representation]:
        """The representations that have a row for each image, and see one batch at a time."""
        return self._with("mean", "moments")

    def rows(self, representations: Sequence[Representation], outputs: Outputs) -> Rows:
        """Computes a batch's rows for some of the `streamed` representations."""
        return {
            representation.name: self._rows(representation, outputs) for representation in representations
        }

    def add(self, totals: Totals, outputs: Outputs, rows: Rows, positions: Any, count: Any) -> Totals:
        """Adds a batch to the totals. `positions` are its images' indices in the set.

        Batches must come in order, and the set must be shuffled. Positions from `count` on are padding.
        """
        real = positions < count
        running = {
            name: _merge(so_far, rows[name], real, positions) for name, so_far in totals.running.items()
        }
        sample = totals.sample and jax.tree.map(
            partial(placed_at, positions), without_maps(outputs), totals.sample
        )
        return Totals(running, sample, totals.not_finite + (real & ~is_finite(outputs)).sum(dtype=np.int32))

    def close(self, totals: Totals, class_prior: Float[Array, " k"] | None = None) -> Reduced:
        """Computes the representations that need the whole sample at once."""
        sampled = {
            representation.name: self._programs[representation.name](
                _capped(totals.sample, representation), class_prior
            )
            for representation in self._with("sample")
        }
        for_the_host = totals.sample if self._with("host") else None
        return Reduced({**totals.running, **sampled}, totals.not_finite, for_the_host, class_prior)

    @cached_property
    def _programs(self) -> dict[str, Callable[[Outputs, Any], Array]]:
        """Each representation's `compute`, which is compiled if it cannot take NumPy arrays."""
        return {
            method.name: call if method.takes_numpy else tuned_jit(call)
            for method in self.representations
            for call in [partial(self._compute, method)]
        }

    def finish(self, reduced: Reduced, count: int, what: str) -> Arrays:
        """Returns the set's row: a float32 array for each representation. `what` names the set in errors."""
        require_finite(int(reduced.not_finite), f"the images of {what}")
        row = {}
        for representation in self.representations:
            value: Any = reduced.values.get(representation.name)
            if representation.reduce == "host":
                state = _with_prior(self.states[representation.name], reduced.class_prior)
                value = np.asarray(representation.compute(_capped(reduced.sample, representation), state))
            keeps_rows = representation.by_image and isinstance(value, KeptRows)
            value = value.rows if keeps_rows else _on_host(value, count)
            if representation.finish is not None:
                value = representation.finish(value, self.states[representation.name])
            row[representation.name] = np.atleast_1d(np.asarray(value, np.float32))
            if not np.isfinite(row[representation.name]).all():
                raise InputError(f"The representation {representation.name} is NaN or infinite for {what}.")
            if len(representation.entries) not in (0, width := row[representation.name].shape[-1]):
                raise InputError(
                    f"The representation {representation.name} names {len(representation.entries)} entries, "
                    f"but its value has {width}."
                )
        return row

    def _with(self, *reductions: str) -> list[Representation]:
        return [
            representation for representation in self.representations if representation.reduce in reductions
        ]

    def _compute(
        self, representation: Representation, outputs: Any, class_prior: Array | None = None
    ) -> Array:
        xp, state = namespace(outputs), self.states[representation.name]
        if xp is jnp:
            # Without the barrier, XLA may spend seconds on folding what follows from the state alone.
            state = jax.lax.optimization_barrier(jax.tree.map(jnp.asarray, state))
        try:
            # Accelerators multiply float32 at reduced precision unless told otherwise.
            with jax.default_matmul_precision("highest"):
                return xp.asarray(
                    representation.compute(outputs, _with_prior(state, class_prior)), np.float32
                )
        except jax.errors.JAXTypeError as error:
            raise InputError(
                f"The representation {representation.name} cannot run under jax.jit. "
                "Use jax.numpy in compute, and move other work to finish."
            ) from error

    def _rows(self, representation: Representation, outputs: Outputs) -> Float[Array, "b ..."]:
        rows = self._compute(representation, outputs)
        if rows.shape[:1] != outputs.logits.shape[:1]:
            raise InputError(
                f"The representation {representation.name} must return a row for each of "
                f"{len(outputs.logits)} images; got shape {rows.shape}."
            )
        return rows.reshape(len(rows), -1) if representation.reduce == "moments" else rows


def fit_reducer(representations: Sequence[Representation], clean: Clean) -> Reducer:
    states = {
        representation.name: checked_state(representation.fit(clean), representation.name)
        if representation.fit
        else {}
        for representation in representations
    }
    return Reducer(representations, states)


def cut_to(totals: Totals, count: int) -> Totals:
    """Trims the totals to `count` images, since some images of a target may be unreadable."""
    running = {
        k: KeptRows(v.rows[:count]) if isinstance(v, KeptRows) else v for k, v in totals.running.items()
    }
    return Totals(running, jax.tree.map(itemgetter(slice(count)), totals.sample), totals.not_finite)


def _with_prior(state: dict[str, Any], class_prior: Any) -> dict[str, Any]:
    return (
        state | {"class_prior": class_prior} if class_prior is not None and "class_prior" in state else state
    )


def _capped(sample: Outputs | None, representation: Representation) -> Outputs:
    return jax.tree.map(itemgetter(slice(representation.cap)), sample)


def without_maps(outputs: Outputs) -> Outputs:
    """Drops a segmenter's maps, since thousands of them would not fit in memory."""
    return replace(outputs, pixels=None)


def _merge(
    running: RunningMoments | KeptRows,
    rows: Float[Array, "b *d"],
    real: Bool[Array, " b"],
    positions: Int[Array, " b"],
) -> RunningMoments | KeptRows:
    """Merges a batch into running moments, by the pairwise update of Chan, Golub and LeVeque."""
    if isinstance(running, KeptRows):
        return KeptRows(placed_at(positions, rows, running.rows))
    xp, seen = namespace(rows), positions[0]
    pivot = xp.where(seen == 0, rows[0], running.pivot)
    real = real.reshape(-1, *[1] * pivot.ndim)
    added = real.sum(dtype=np.float32)
    share = added / (seen.astype(np.float32) + added)
    batch_mean = xp.where(real, rows - pivot, 0).sum(axis=0) / added
    shift = batch_mean - running.mean
    scatter = running.scatter
    if scatter is not None:
        centred = xp.where(real, rows - pivot - batch_mean, 0)
        between = xp.outer(shift, shift) * (seen.astype(np.float32) * share)
        with jax.default_matmul_precision("highest"):
            scatter = scatter + centred.T @ centred + between
    return RunningMoments(pivot, running.mean + shift * share, scatter)


def _on_host(value: RunningMoments | KeptRows | Array, count: int) -> Moments | np.ndarray:
    if isinstance(value, KeptRows):
        return moments_of(np.asarray(value.rows))
    if not isinstance(value, RunningMoments):
        return np.asarray(value, np.float64)
    mean = np.asarray(value.pivot, np.float64) + np.asarray(value.mean, np.float64)
    if value.scatter is None:
        return mean
    return ManyRows(count, mean, np.asarray(value.scatter, np.float64) / max(count - 1, 1))
