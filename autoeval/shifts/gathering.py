"""Reading pixels by index, in the forms that XLA compiles to fast loops."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from autoeval.core.devices import on_cpu


@jax.custom_batching.custom_vmap
def take(pixels: Float[Array, "n c"], index: Int[Array, "*shape"]) -> Float[Array, "*shape c"]:
    """Returns `pixels[index]`. The indices must be in bounds."""
    return pixels.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


@take.def_vmap
def _take_from_many(size: int, batched: list[bool], pixels: Array, index: Array) -> tuple[Array, bool]:
    """Batches `take` with one flat index. JAX's own rule would store and read a second, for the image."""
    if not batched[1]:
        index = jnp.broadcast_to(index, (size, *index.shape))
    if batched[0]:
        index += pixels.shape[1] * jax.lax.broadcasted_iota(index.dtype, index.shape, 0)
    return take(pixels.reshape(-1, pixels.shape[-1]), index), True


def call_unfused(function: Callable[..., Array], *arguments: Any) -> Array:
    """Calls `function(*arguments)`, and makes XLA compute the arguments once beforehand.

    XLA would otherwise fuse their computation into the function, and repeat it for each neighbour and
    channel, at several times the cost. It cannot fuse across a condition, even one that always holds. An
    accelerator has arithmetic to spare, and would wait for the host at the condition.
    """
    if not on_cpu():
        return function(*arguments)
    shape = jax.eval_shape(function, *arguments)
    always = jax.lax.optimization_barrier(jnp.array(True))
    return jax.lax.cond(always, function, lambda *_: jnp.zeros(shape.shape, shape.dtype), *arguments)
