"""Array functions that work on NumPy and JAX arrays alike.

Code that uses only these and `namespace` runs under `jit` for sample sets, which all have one size. It runs
on NumPy for targets, where each new size would otherwise have to be compiled.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

Values = TypeVar("Values")


def namespace(*arrays: Any) -> Any:
    """Returns `jax.numpy` if any array in these trees is JAX's, and otherwise NumPy."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(arrays)) else np


def repeated(times: int, step: Callable[[Values], Values], start: Values, xp: Any) -> Values:
    """Applies `step` so many times: in a compiled loop if the namespace `xp` is JAX's."""
    if xp is jnp:
        return jax.lax.fori_loop(0, times, lambda _, values: step(values), start)
    for _ in range(times):
        start = step(start)
    return start


def mapped(function: Callable[[Any], Any], rows: Any) -> Any:
    """Applies a function to one row after another, and stacks the results."""
    if namespace(rows) is jnp:
        return jax.lax.map(function, rows)
    return jax.tree.map(lambda *results: np.stack(results), *map(function, rows))


# Smaller probabilities would be subnormal numbers, with which a CPU computes slowly. XLA flushes those to 0.
_LOWEST_EXPONENT = -60


def softmax(logits: Any) -> Any:
    """Returns the probabilities along the last axis."""
    if namespace(logits) is jnp:
        return jax.nn.softmax(logits)
    weights = np.exp(np.maximum(logits - logits.max(axis=-1, keepdims=True), _LOWEST_EXPONENT))
    return weights / (weights @ np.ones(weights.shape[-1], weights.dtype))[..., None]


def log_softmax(logits: Any) -> Any:
    gaps = logits - logits.max(axis=-1, keepdims=True)
    return gaps - logsumexp(gaps)[..., None]


def logsumexp(values: Any) -> Any:
    """Works along the last axis."""
    xp, top = namespace(values), values.max(axis=-1, keepdims=True)
    return top[..., 0] + xp.log(xp.exp(values - top).sum(axis=-1))


def class_sums(
    rows: Float[Array, "n *d"], classes: Int[Array | np.ndarray, " n"], count: int
) -> Float[Array, "count *d"]:
    """Sums the rows of each class."""
    if namespace(rows, classes) is jnp:
        return jax.ops.segment_sum(rows, classes, count)
    return one_hot(classes, count).T.astype(rows.dtype) @ rows


def unit_length(rows: Any) -> Any:
    xp = namespace(rows)
    return rows / xp.maximum(xp.linalg.norm(rows, axis=1, keepdims=True), np.float32(1e-12))


def at_classes(values: Any, classes: Any) -> Any:
    """Picks from each row of N x K values the one at its class."""
    return values[np.arange(len(classes)), classes]


def one_hot(classes: Any, count: int) -> Any:
    return classes[:, None] == np.arange(count)


def placed_at(positions: Int[Array, " b"], rows: Any, kept: Any) -> Any:
    """Returns `kept` with the `rows` at those rising `positions` that it has. NumPy changes it in place."""
    if namespace(rows) is jnp:
        return kept.at[positions].set(rows, mode="drop")
    inside = positions < len(kept)
    kept[positions[inside]] = rows[inside]
    return kept
