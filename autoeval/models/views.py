"""Slightly changed copies of images, on which a sound prediction stays the same."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# How far two of the views move the image, and how much the third cuts from each edge.
_SHARE_OF_THE_SIDE = 1 / 14


def views_of(images: Float[Array, "n h w c"]) -> Float[Array, "4 n h w c"]:
    """Moved up and left, moved down and right, enlarged, and stretched to full contrast."""
    _, height, width, _ = images.shape
    down, across = (max(1, round(side * _SHARE_OF_THE_SIDE)) for side in (height, width))
    padded = jnp.pad(images, ((0, 0), (down, down), (across, across), (0, 0)), mode="edge")
    enlarged = jax.image.resize(images[:, down:-down, across:-across], images.shape, "linear")
    low, high = images.min(axis=(1, 2, 3), keepdims=True), images.max(axis=(1, 2, 3), keepdims=True)
    stretched = jnp.where(high > low, (images - low) / jnp.maximum(high - low, 1e-12), images)
    return jnp.stack([padded[:, 2 * down :, 2 * across :], padded[:, :height, :width], enlarged, stretched])
