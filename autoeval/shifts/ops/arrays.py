"""Array helpers that the ops share. Images are H x W x C floats in [0, 1]."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from autoeval.core.devices import on_cpu
from autoeval.data.preprocessing import LUMA

Image = Float[Array, "h w c"]
Magnitude = Float[Array, ""] | float


def take(pixels: Float[Array, "n c"], index: Int[Array, "*shape"]) -> Float[Array, "*shape c"]:
    """Returns `pixels[index]`. The indices must be in bounds."""
    return (_take_with_one_index if on_cpu() else _take)(pixels, index)


def _take(pixels: Float[Array, "n c"], index: Int[Array, "*shape"]) -> Float[Array, "*shape c"]:
    return pixels.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


_take_with_one_index = jax.custom_batching.custom_vmap(_take)


@_take_with_one_index.def_vmap
def _take_from_many(size: int, batched: list[bool], pixels: Array, index: Array) -> tuple[Array, bool]:
    """Batches `take` with one flat index. JAX's own rule reads a second, but keeps shards apart."""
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
    traced = jax.jit(function)  # so that it is traced once
    result = traced.eval_shape(*arguments)
    always = jax.lax.optimization_barrier(jnp.array(True))
    return jax.lax.cond(always, traced, lambda *_: zeros_for(result, result.shape), *arguments)


def zeros_for(result: jax.ShapeDtypeStruct, shape: tuple[int, ...]) -> Array:
    """Returns zeros that can stand in for a result. Under `shard_map`, they must vary as that does."""
    return jax.lax.full_like(result, 0, shape=shape)


def direction(key: PRNGKeyArray) -> Float[Array, "2"]:
    angle = jax.random.uniform(key, (), jnp.float32, maxval=2 * jnp.pi)
    return jnp.stack([jnp.cos(angle), jnp.sin(angle)])


def grey(image: Image) -> Float[Array, "h w 1"]:
    if image.shape[-1] == 1:
        return image
    return LUMA[0] * image[..., :1] + LUMA[1] * image[..., 1:2] + LUMA[2] * image[..., 2:]


def coordinates(image: Image) -> tuple[Float[Array, "h 1"], Float[Array, "1 w"]]:
    """Returns the y and x of the pixel centres, from -0.5 to 0.5 across the image."""
    y, x = ((jnp.arange(side, dtype=jnp.float32) + 0.5) / side - 0.5 for side in image.shape[:2])
    return y[:, None], x[None, :]


def background_colour(image: Image) -> Float[Array, " c"]:
    return jnp.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]).mean(axis=0)


def smooth_field(image: Image, knots: Float[Array, "n n c"]) -> Float[Array, "h w c"]:
    """Interpolates a coarse grid of uniform draws to a smooth field of about -1 to 1 at the image's size."""
    return jax.image.resize(2 * knots - 1, (*image.shape[:2], knots.shape[2]), "cubic")


def mix(start: Array, end: Array, share: Array) -> Array:
    return start + share * (end - start)


def filtered(
    image: Image, rows: Float[Array | np.ndarray, "h h"], columns: Float[Array | np.ndarray, "w w"]
) -> Image:
    """Applies a separable linear filter, given as a matrix for each axis."""
    return jnp.einsum("ih,hwc,jw->ijc", rows, image, columns, precision="highest")


def channel_range(image: Image) -> tuple[Float[Array, " c"], Float[Array, " c"]]:
    """Returns each channel's minimum and maximum.

    Non-negative floats sort like their bits, so they are compared as integers and by whole rows, which
    vectorises on a CPU.
    """
    height, width, channels = image.shape
    rows = image.astype(jnp.float32).view(jnp.int32).reshape(height, -1)
    low, high = (f(f(rows, axis=0).reshape(width, channels), axis=0) for f in (jnp.min, jnp.max))
    return low.view(jnp.float32), high.view(jnp.float32)


def sample_bilinear(image: Image, y: Float[Array, "h w"], x: Float[Array, "h w"]) -> Image:
    """Reads the image at (y, x). Its edge extends for half a pixel, and everything beyond is black."""
    height, width, channels = image.shape
    inside = (y >= -0.5) & (y < height - 0.5) & (x >= -0.5) & (x < width - 0.5)
    y, x = jnp.clip(y, 0, height - 1), jnp.clip(x, 0, width - 1)
    top, left = jnp.minimum(y.astype(jnp.int32), height - 2), jnp.minimum(x.astype(jnp.int32), width - 2)

    def read(pixels: Array, index: Array, down: Array, right: Array) -> Image:
        a, b, c, d = (take(pixels, index + offset) for offset in (0, 1, width, width + 1))
        down, right = down[..., None], right[..., None]
        upper, lower = a + right * (b - a), c + right * (d - c)
        return jnp.where(down >= 0, upper + down * (lower - upper), 0)

    return call_unfused(
        read, image.reshape(-1, channels), top * width + left, jnp.where(inside, y - top, -1), x - left
    )
