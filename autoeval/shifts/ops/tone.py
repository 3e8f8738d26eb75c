"""Ops on brightness and colour, and the noise and blur of lenses, sensors and codecs."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.shifts.ops.arrays import Image, filtered, mix
from autoeval.shifts.ops.op import Context, TwoSided, image_op


@image_op("inverted tones", 0, 1, kinds=("colour", "brightness"), may_swap=True)
def invert(image: Image, chance: Array, context: Context) -> Image:
    """Inverts an image with this chance."""
    return jnp.where(context.image_draws[0] < chance, 1 - image, image)


@image_op("low contrast", 0.2, 0.95, kinds=("brightness",))
def fade(image: Image, share: Array, context: Context) -> Image:
    """Removes this share of the contrast, as haze or dusk does. Each set fades to its own grey."""
    return mix(image, context.set_draws[0], share)


@image_op(TwoSided(0, "bright light", "dim light"), -1.5, 1.5, kinds=("brightness",))
def gamma(image: Image, doublings: Array, context: Context) -> Image:
    """Raises the values to a power: 2 to this magnitude."""
    return jnp.maximum(image, 1e-6) ** (2**doublings)


@image_op("other colours", 0.2, 1, kinds=("colour", "brightness"), may_swap=True)
def recolour(image: Image, share: Array, context: Context) -> Image:
    """Blends in this share of a copy whose channels are rotated and tinted. Each set has its own tint."""
    rotated = jnp.where(context.set_draws[0] < 0.5, jnp.roll(image, 1, axis=2), jnp.roll(image, -1, axis=2))
    return mix(image, rotated * (0.3 + context.set_draws[1 : 1 + image.shape[2]]), share)


BLOCK = 8


@image_op("blur", 0.01, 0.09)
def blur(image: Image, sigma: Array, context: Context) -> Image:
    """Blurs by a Gaussian of this share of the side. In a third of the sets, one axis gets more."""
    stretch = jnp.where(context.set_draws[0] < 1 / 3, 2 ** (2 * context.set_draws[1] - 1), 1)
    return blurred(image, sigma, stretch)


def blurred(image: Image, sigma: Array, stretch: Array | float = 1.0) -> Image:
    height, width, _ = image.shape
    return filtered(image, _gaussian(height, sigma * stretch), _gaussian(width, sigma / stretch))


@image_op("low resolution", 0.5, 2.4)
def resolution(image: Image, halvings: Array, context: Context) -> Image:
    """Halves the size so many times and enlarges again: into blocks in a third of the sets."""
    rows, columns = (_through_cells(side, halvings, context.set_draws[0] < 1 / 3) for side in image.shape[:2])
    return filtered(image, rows, columns)


@image_op("noise", 0.02, 0.45)
def noise(image: Image, sigma: Array, context: Context) -> Image:
    """Adds Gaussian noise of this share of the image's range. In half of the sets, it is grey."""
    values = jax.random.normal(context.key, image.shape, jnp.float32)
    return image + sigma * jnp.ptp(image) * jnp.where(context.set_draws[0] < 0.5, values[..., :1], values)


@image_op("noise", 0.01, 0.25)
def speckle(image: Image, share: Array, context: Context) -> Image:
    """Sets this share of the pixels to the image's darkest or brightest value."""
    draws = jax.random.uniform(context.key, (*image.shape[:2], 1), jnp.float32)
    return jnp.where(draws < share / 2, image.min(), jnp.where(draws > 1 - share / 2, image.max(), image))


@image_op("compression damage", 0.05, 1)
def compression(image: Image, step: Array, context: Context) -> Image:
    """Rounds the cosine transform of 8 x 8 blocks to this step, and higher frequencies more coarsely."""
    (rows, down), (columns, across) = (block_cosines(side) for side in image.shape[:2])
    steps = jnp.maximum(step * jnp.ptp(image), 1e-6) * (0.25 + (down[:, None] + across)[..., None] / 4)
    return filtered(jnp.round(filtered(image, rows, columns) / steps) * steps, rows.T, columns.T)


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


def block_cosines(side: int) -> tuple[Float[np.ndarray, "side side"], Float[np.ndarray, " side"]]:
    """Returns an orthonormal transform, and each coefficient's frequency. The last block may be shorter."""
    block, place = np.divmod(np.arange(side), BLOCK)
    length = np.minimum(BLOCK, side - block * BLOCK)
    basis = np.cos(np.pi * place[:, None] * (place + 0.5) / length) * (block[:, None] == block)
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    return basis.astype(np.float32), place.astype(np.float32)
