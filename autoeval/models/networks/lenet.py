"""LeNet-5, with ReLU and max pooling."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from autoeval.data.preprocessing import Preprocessing
from autoeval.models.networks.network import Network


class LeNet5(Network):
    """LeNet-5. Its features are the 84 values after the last ReLU."""

    def __init__(self, preprocessing: Preprocessing, classes: tuple[str, ...], rngs: nnx.Rngs) -> None:
        self.preprocessing = preprocessing
        self.classes = classes
        pooled = (preprocessing.height // 4 - 2) * (preprocessing.width // 4 - 2)
        self.conv1 = nnx.Conv(preprocessing.channels, 6, (5, 5), padding=2, rngs=rngs)
        self.conv2 = nnx.Conv(6, 16, (5, 5), padding=0, rngs=rngs)
        self.dense1 = nnx.Linear(16 * pooled, 120, rngs=rngs)
        self.dense2 = nnx.Linear(120, 84, rngs=rngs)
        self.head = nnx.Linear(84, len(classes), rngs=rngs)

    def __call__(self, images: Float[Array, "n h w c"]) -> tuple[Float[Array, "n k"], Float[Array, "n 84"]]:
        features = nnx.relu(self.before_last_relu(images))
        return self.head(features), features

    def before_last_relu(self, images: Float[Array, "n h w c"]) -> Float[Array, "n 84"]:
        maps = nnx.relu(convolve_and_pool(self.conv1, jnp.pad(images, ((0, 0), (2, 2), (2, 2), (0, 0)))))
        maps = nnx.relu(convolve_and_pool(self.conv2, maps))
        return self.dense2(nnx.relu(self.dense1(maps.reshape(len(maps), -1))))


def convolve_and_pool(layer: nnx.Conv, maps: Float[Array, "n h w c"]) -> Float[Array, "n h/2-2 w/2-2 out"]:
    """An unpadded 5 x 5 convolution and 2 x 2 max pooling, as one 3 x 3 convolution over 2 x 2 blocks.

    Each of a pooling window's four positions becomes a group of output channels. With four times the
    channels on both sides, vector units are filled, which makes this several times faster on a CPU.
    """
    assert layer.bias is not None
    kernel = layer.kernel[...]
    placed = [jnp.pad(kernel, ((y, 1 - y), (x, 1 - x), (0, 0), (0, 0))) for y in (0, 1) for x in (0, 1)]
    blocks = as_blocks(jnp.concatenate(placed, axis=-1).transpose(3, 0, 1, 2)).transpose(1, 2, 3, 0)
    convolved = jax.lax.conv_general_dilated(
        as_blocks(maps.astype(kernel.dtype)), blocks, (1, 1), "VALID", None, None, ("NHWC", "HWIO", "NHWC")
    )
    a, b, c, d = jnp.split(convolved, 4, axis=-1)
    return jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d)) + layer.bias[...]


def as_blocks(maps: Float[Array, "n h w c"]) -> Float[Array, "n h/2 w/2 4*c"]:
    count, height, width, channels = maps.shape
    rows = maps.reshape(count, height // 2, 2, width // 2, 2 * channels)
    return rows.transpose(0, 1, 3, 2, 4).reshape(count, height // 2, width // 2, 4 * channels)
