"""Linear filters on images, in forms that vectorise on a CPU."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.devices import on_cpu
from autoeval.shifts.ops.arrays import Image, call_unfused


def weighted_sum(weights: Iterable[Any], values: Iterable[Array]) -> Array:
    return reduce(jnp.add, map(jnp.multiply, weights, values))


def gaussian_taps(sigma: float, radius: int, truncation: float = math.inf) -> Float[np.ndarray, " taps"]:
    offsets = np.arange(-radius, radius + 1)
    sigma = max(sigma, 1e-3)
    weights = np.exp(-0.5 * (offsets / sigma) ** 2) * (np.abs(offsets) <= truncation * sigma + 0.5)
    return weights / weights.sum()


def with_border(image: Image, rows: int, columns: int, mode: str) -> Image:
    return jnp.pad(image, ((rows, rows), (columns, columns), (0, 0)), mode)


def correlated(
    image: Image, down: Float[Array, "taps *h"], across: Float[Array, "taps *w"], mode: str
) -> Image:
    """Sums each pixel's neighbours with weights, along each axis in turn. They may vary along the axis."""
    height, width, channels = image.shape

    def by_rows(padded: Array, weights: Array) -> Array:
        return weighted_sum(
            weights.reshape(len(weights), -1, 1), (padded[tap : tap + height] for tap in range(len(weights)))
        )

    def by_columns(padded: Array, weights: Array) -> Array:
        return weighted_sum(
            weights, (padded[:, tap * channels :][:, : width * channels] for tap in range(len(weights)))
        )

    # With the channels inside the rows, each neighbour is at a fixed offset, and the sums vectorise.
    padded = with_border(image, len(down) // 2, len(across) // 2, mode)
    rows = call_unfused(by_rows, padded.reshape(len(padded), -1), down)
    by_value = across if across.ndim == 1 else across.repeat(channels, axis=1)
    return call_unfused(by_columns, rows, by_value).reshape(image.shape)


def running_sums(rows: Float[Array, "h values"]) -> Float[Array, "h values"]:
    if not on_cpu():
        return jnp.cumsum(rows, axis=0)
    # XLA's own takes five times as long there.
    return jax.lax.scan(lambda total, row: (total + row,) * 2, jnp.zeros_like(rows[0]), rows)[1]


_TERMS_IN_A_PASS = 6


def shifted_sum(
    padded: Float[Array, "rows columns"],
    weights: Float[Array, " terms"],
    tops: Float[Array, " terms"],
    lefts: Float[Array, " terms"],
    count: Float[Array, ""],
    shape: tuple[int, int],
) -> Float[Array, "h values"]:
    """Sums windows of this shape with weights. Those from `count` on are 0, and are mostly skipped."""
    weights, tops, lefts = (
        jnp.pad(values, (0, _TERMS_IN_A_PASS))
        for values in (weights, tops.astype(jnp.int32), lefts.astype(jnp.int32))
    )

    def add(done: Array, total: Float[Array, "h values"]) -> Float[Array, "h values"]:
        for term in (done * _TERMS_IN_A_PASS + place for place in range(_TERMS_IN_A_PASS)):
            total += weights[term] * jax.lax.dynamic_slice(padded, (tops[term], lefts[term]), shape)
        return total

    passes = jnp.ceil(count / _TERMS_IN_A_PASS).astype(jnp.int32)
    return jax.lax.fori_loop(0, passes, add, jnp.zeros_like(padded, shape=shape))
