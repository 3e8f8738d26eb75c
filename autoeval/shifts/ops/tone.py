"""Ops on brightness and colour, and the noise and blur of lenses, sensors and codecs."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.shifts.ops.base import Context, Image, image_op, mix


def invert(image: Image, chance: Array, context: Context) -> Image:
    return jnp.where(context.image_draws[0] < chance, 1 - image, image)


def fade(image: Image, share: Array, context: Context) -> Image:
    """Removes this share of the contrast, as haze or dusk does. Each set fades to its own grey."""
    return mix(image, context.set_draws[0], share)


def gamma(image: Image, doublings: Array, context: Context) -> Image:
    return jnp.maximum(image, 1e-6) ** (2**doublings)


def recolour(image: Image, share: Array, context: Context) -> Image:
    """Blends the image with a copy whose channels are rotated and tinted. Each set has its own tint."""
    rotated = jnp.where(context.set_draws[0] < 0.5, jnp.roll(image, 1, axis=2), jnp.roll(image, -1, axis=2))
    return mix(image, rotated * (0.3 + context.set_draws[1 : 1 + image.shape[2]]), share)


TONE_OPS = tuple(map(image_op, (invert, fade, gamma, recolour)))


_BLOCK = 8


def blur(image: Image, sigma: Array, context: Context) -> Image:
    """Applies a Gaussian blur. In a third of the sets, it is stronger along one axis."""
    stretch = jnp.where(context.set_draws[0] < 1 / 3, 2 ** (2 * context.set_draws[1] - 1), 1)
    return blurred(image, sigma, stretch)


def blurred(image: Image, sigma: Array, stretch: Array | float = 1.0) -> Image:
    height, width, _ = image.shape
    return _filter(image, _gaussian(height, sigma * stretch), _gaussian(width, sigma / stretch))


def resolution(image: Image, halvings: Array, context: Context) -> Image:
    """Shrinks the image and enlarges it again: into blocks in a third of the sets, otherwise smoothly."""
    rows, columns = (_through_cells(side, halvings, context.set_draws[0] < 1 / 3) for side in image.shape[:2])
    return _filter(image, rows, columns)


def noise(image: Image, sigma: Array, context: Context) -> Image:
    """Adds Gaussian noise, relative to the image's range. In half of the sets, the channels share it."""
    values = jax.random.normal(context.key, image.shape, jnp.float32)
    return image + sigma * jnp.ptp(image) * jnp.where(context.set_draws[0] < 0.5, values[..., :1], values)


def speckle(image: Image, share: Array, context: Context) -> Image:
    """Sets this share of the pixels to the image's darkest or brightest value."""
    draws = jax.random.uniform(context.key, (*image.shape[:2], 1), jnp.float32)
    return jnp.where(draws < share / 2, image.min(), jnp.where(draws > 1 - share / 2, image.max(), image))


def compression(image: Image, step: Array, context: Context) -> Image:
    """Rounds the cosine transform of 8 x 8 blocks, as JPEG does: more coarsely at higher frequencies."""
    (rows, down), (columns, across) = (_block_cosines(side) for side in image.shape[:2])
    steps = jnp.maximum(step * jnp.ptp(image), 1e-6) * (0.25 + (down[:, None] + across)[..., None] / 4)
    return _filter(jnp.round(_filter(image, rows, columns) / steps) * steps, rows.T, columns.T)


def _filter(image: Image, rows: Float[Array, "h h"], columns: Float[Array, "w w"]) -> Image:
    return jnp.einsum("ih,hwc,jw->ijc", rows, image, columns, precision="highest")


def _gaussian(side: int, sigma: Array) -> Float[Array, "side side"]:
    positions = jnp.arange(side, dtype=jnp.float32) / side
    return jax.nn.softmax(-0.5 * ((positions[:, None] - positions) / jnp.maximum(sigma, 1e-6)) ** 2)


def _through_cells(side: int, halvings: Array, blocky: Array) -> Float[Array, "side side"]:
    """Returns a matrix that averages pixels into fewer cells, and enlarges the cells to the full size."""
    cells, index = jnp.maximum(jnp.round(side / 2**halvings), 1), jnp.arange(side, dtype=jnp.float32)
    width = cells / side
    offsets = (index[:, None] + 0.5) * width - (index + 0.5)
    overlap = jnp.clip((1 + width) / 2 - jnp.abs(offsets), 0, width) * (index < cells)
    back = jnp.where(blocky, overlap, jnp.maximum(1 - jnp.abs(offsets), 0) * (index < cells))
    return jnp.matmul(back / back.sum(axis=1, keepdims=True), overlap.T, precision="highest")


def _block_cosines(side: int) -> tuple[Float[Array, "side side"], Float[Array, " side"]]:
    """Returns an orthonormal transform, and each coefficient's frequency. The last block may be shorter."""
    block, place = np.divmod(np.arange(side), _BLOCK)
    length = np.minimum(_BLOCK, side - block * _BLOCK)
    basis = np.cos(np.pi * place[:, None] * (place + 0.5) / length) * (block[:, None] == block)
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    return jnp.asarray(basis, jnp.float32), jnp.asarray(place, jnp.float32)


DAMAGE_OPS = tuple(map(image_op, (blur, resolution, noise, speckle, compression)))
