"""Reduces a set to its representations, batch by batch. Synthetic and real sets share this code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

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


class RunningMoments(NamedTuple):
    """Running moments. They are taken about `pivot`, the first row, to keep float32 accurate."""

    pivot: Float[Array, "*d"]
    mean: Float[Array, "*d"]
    scatter: Float[Array, "d d"] | None


class KeptRows(NamedTuple):
    """Every image's row: for `by_image`, or if the rows are smaller than their scatter matrix would be."""

    rows: Float[Array, "count d"]


class Totals(NamedTuple):
    running: dict[str, RunningMoments | KeptRows]
    sample: Outputs | None
    not_finite: Int[Array, ""]


class Reduced(NamedTuple):
    values: dict[str, Any]
    not_finite: Int[Array | np.integer, ""]
    sample: Outputs | None
    class_prior: Float[Array | np.ndarray, " k"] | None


@dataclass(frozen=True, eq=False)
class Reducer:
    """Computes a set's representations: call `start`, then `add` for each batch, `close` and `finish`.

    The first three are pure and run on the device. `finish` runs on the host.
    """

    representations: Sequence[Representation]
    states: dict[str, Arrays]

    def start(self, shapes: Outputs, count: int) -> Totals:
        """Empty totals for a set of `count` images whose batches give outputs of these shapes."""
        running: dict[str, RunningMoments | KeptRows] = {}
        for representation in self._with("mean", "moments"):
            row = np.zeros(jax.eval_shape(partial(self._rows, representation), shapes).shape[1:], np.float32)
            if representation.by_image or (representation.reduce == "moments" and count < len(row)):
                running[representation.name] = KeptRows(jnp.zeros((count, *row.shape), jnp.float32))
                continue
            scatter = np.outer(row, row) if representation.reduce == "moments" else None
            running[representation.name] = RunningMoments(*jax.device_put((row, row.copy(), scatter)))
        sample = None
        if caps := [representation.cap for representation in self._with("sample", "host")]:
            kept = min(count, max(caps))
            sample = jax.tree.map(lambda a: np.zeros((kept, *a.shape[1:]), a.dtype), _for_a_sample(shapes))
        return Totals(running, *jax.device_put((sample, np.int32(0))))

    def add(self, totals: Totals, outputs: Outputs, positions: Int[Array, " b"], count: Any) -> Totals:
        """Adds a batch to the totals. `positions` are its images' indices in the set.

        Batches must come in order, and the set must be shuffled. Positions from `count` on are padding.
        """
        real = positions < count
        running = {
            representation.name: _merge(
                totals.running[representation.name], self._rows(representation, outputs), real, positions
            )
            for representation in self._with("mean", "moments")
        }
        sample = totals.sample
        if sample is not None:
            sample = jax.tree.map(
                lambda kept, new: kept.at[positions].set(new, mode="drop"), sample, _for_a_sample(outputs)
            )
        not_finite = jnp.sum(real & ~is_finite(outputs), dtype=jnp.int32)
        return Totals(running, sample, totals.not_finite + not_finite)

    def close(self, totals: Totals, class_prior: Float[Array, " k"] | None = None) -> Reduced:
        """Computes the representations that need the whole sample at once."""
        sampled = {
            representation.name: self._compute(
                representation, _capped(totals.sample, representation), class_prior
            )
            for representation in self._with("sample")
        }
        for_the_host = totals.sample if self._with("host") else None
        return Reduced({**totals.running, **sampled}, totals.not_finite, for_the_host, class_prior)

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
        state = _with_prior(jax.tree.map(jnp.asarray, self.states[representation.name]), class_prior)
        try:
            # Accelerators multiply float32 at reduced precision unless told otherwise.
            with jax.default_matmul_precision("highest"):
                return jnp.asarray(representation.compute(outputs, state), jnp.float32)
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
    """Trims the totals to `count` images, for a set in which some images could not be read."""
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


def _for_a_sample(outputs: Outputs) -> Outputs:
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
        return KeptRows(running.rows.at[positions].set(rows, mode="drop"))
    seen = positions[0]
    pivot = jnp.where(seen == 0, rows[0], running.pivot)
    real = real.reshape(-1, *[1] * pivot.ndim)
    added = real.sum(dtype=jnp.float32)
    share = added / (seen.astype(jnp.float32) + added)
    batch_mean = jnp.where(real, rows - pivot, 0).sum(axis=0) / added
    shift = batch_mean - running.mean
    scatter = running.scatter
    if scatter is not None:
        centred = jnp.where(real, rows - pivot - batch_mean, 0)
        between = jnp.outer(shift, shift) * (seen.astype(jnp.float32) * share)
        scatter = scatter + jnp.matmul(centred.T, centred, precision="highest") + between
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
