"""The second architecture: 32 and 64 filters and a 128-wide layer, as in the authors' digit code."""

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from autoeval.io.readers import ImageSet
from autoeval.models.networks.lenet import convolve_and_pool
from autoeval.models.networks.training import train_network
from experiments.digit_data import INPUT


class ConvNet(nnx.Module):
    """Its features are the values before the last ReLU."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.conv1 = nnx.Conv(INPUT.channels, 32, (5, 5), padding=0, rngs=rngs)
        self.conv2 = nnx.Conv(32, 64, (5, 5), padding=0, rngs=rngs)
        self.dense = nnx.Linear(4 * 4 * 64, 128, rngs=rngs)
        self.head = nnx.Linear(128, 10, rngs=rngs)

    def __call__(
        self, images: Float[Array, "n 28 28 3"]
    ) -> tuple[Float[Array, "n 10"], Float[Array, "n 128"]]:
        maps = nnx.relu(convolve_and_pool(self.conv2, nnx.relu(convolve_and_pool(self.conv1, images))))
        features = self.dense(maps.reshape(len(maps), -1))
        return self.head(nnx.relu(features)), features


def train_convnet(train: ImageSet, epochs: int, seed: int) -> ConvNet:
    model_key, order_key = jax.random.split(jax.random.key(seed))
    return train_network(
        ConvNet(nnx.Rngs(model_key)), INPUT(train.images), np.asarray(train.labels), epochs, order_key
    )
