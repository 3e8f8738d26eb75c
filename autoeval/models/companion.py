"""The companion: a small network whose answers are a second opinion on the model's.

It ignores size, colour, polarity and contrast by design, so it is often right where the model is not.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from autoeval.core.storage import Arrays
from autoeval.data.preprocessing import Preprocessing
from autoeval.models.model import Model
from autoeval.models.weights import initial_layers

SIDE = 28

# Each layer's kernel size, stride, padding and channels. Stored evaluators depend on this layout.
_CONVOLUTIONS = ((6, 2, 2, 16), (4, 2, 1, 32), (3, 2, 1, 64), (3, 1, 0, 96))
_LAST_SIDE = 2
_FEATURES = 128


def initial_weights(seed: int, classes: int) -> Arrays:
    """Draws the initial weights. Kernels are stored as matrices, which is how the optimiser treats them."""
    shapes, channels = [], 1
    for side, _, _, width in _CONVOLUTIONS:
        shapes.append((side**2 * channels, width))
        channels = width
    shapes += [(_LAST_SIDE**2 * channels, _FEATURES), (_FEATURES, classes)]
    return initial_layers(seed, shapes, gain=2)


def companion_model(weights: Arrays, preprocessing: Preprocessing) -> Model:
    return Model(run_companion, jax.device_put(weights), preprocessing)


def run_companion(
    weights: Any, images: Float[Array, "n h w c"]
) -> tuple[Float[Array, "n k"], Float[Array, "n 128"]]:
    """Returns the logits and the features."""
    values = one_channel(images)
    for layer, (side, stride, padding, width) in enumerate(_CONVOLUTIONS):
        kernel = weights[f"kernel{layer}"].reshape(side, side, -1, width)
        values = jax.lax.conv_general_dilated(
            values, kernel, (stride, stride), [(padding, padding)] * 2, None, None, ("NHWC", "HWIO", "NHWC")
        )
        # Absolute values in the first layer make an image and its negative give the same output.
        values = jax.nn.relu((jnp.abs(values) if layer == 0 else values) + weights[f"bias{layer}"])
    dense, head = len(_CONVOLUTIONS), len(_CONVOLUTIONS) + 1
    features = jax.nn.relu(
        values.reshape(len(values), -1) @ weights[f"kernel{dense}"] + weights[f"bias{dense}"]
    )
    return features @ weights[f"kernel{head}"] + weights[f"bias{head}"], features


def one_channel(images: Float[Array, "n h w c"]) -> Float[Array, "n side side 1"]:
    """Resizes each image, projects its colours onto their first principal axis, and standardises it."""
    count, _, _, channels = images.shape
    small = jax.image.resize(images, (count, SIDE, SIDE, channels), "linear")
    pixels = small.reshape(count, -1, channels).transpose(0, 2, 1)
    pixels -= pixels.mean(axis=2, keepdims=True)
    if channels > 1:
        scatter = jnp.sum(pixels[:, :, None] * pixels[:, None], axis=3)
        # Repeated squaring makes every row of the scatter matrix point along the principal axis.
        for _ in range(3):
            scatter /= jnp.trace(scatter, axis1=1, axis2=2)[:, None, None] + 1e-12
            scatter = scatter @ scatter
        longest = jnp.diagonal(scatter, axis1=1, axis2=2).argmax(axis=1)
        axis = scatter[jnp.arange(count), longest]
        axis /= jnp.linalg.norm(axis, axis=1, keepdims=True) + 1e-12
        pixels = jnp.sum(pixels * axis[..., None], axis=1, keepdims=True)
    # The floor, a quarter of a grey level, keeps a flat image flat.
    spread = jnp.sqrt(jnp.mean(pixels**2, axis=2, keepdims=True) + 1e-6)
    return (pixels / spread).reshape(count, SIDE, SIDE, 1)
