"""ResNet (He et al., 2016), with batch normalisation folded into the convolutions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from autoeval.data.preprocessing import Preprocessing
from autoeval.models.imagenet import standardised_as_imagenet
from autoeval.models.network import Network

_BOTTLENECK_GROWTH = 4


class Layout(NamedTuple):
    """The number of blocks in each stage. ResNet-18 has plain blocks, and ResNet-50 bottlenecks."""

    blocks: tuple[int, ...]
    bottleneck: bool
    width: int = 64

    @property
    def features(self) -> int:
        return self.width * 2 ** (len(self.blocks) - 1) * (_BOTTLENECK_GROWTH if self.bottleneck else 1)


class ResNet(Network):
    """A ResNet. Its features are the global average of the last feature maps."""

    def __init__(
        self, preprocessing: Preprocessing, classes: tuple[str, ...], layout: Layout, rngs: nnx.Rngs
    ) -> None:
        self.preprocessing, self.classes, self.layout = preprocessing, classes, layout
        self.stem = _Convolution(3, layout.width, 7, 2, rngs)
        blocks, channels = {}, layout.width
        for stage, count in enumerate(layout.blocks):
            for index in range(count):
                stride = 2 if stage and not index else 1
                block = _Block(channels, layout.width << stage, stride, layout.bottleneck, rngs)
                blocks[f"layer{stage + 1}.{index}"], channels = block, block.channels
        self.order, self.blocks = tuple(blocks), nnx.Dict(blocks)
        self.head = nnx.Linear(channels, len(classes), rngs=rngs)

    def __call__(self, images: Float[Array, "n h w c"]) -> tuple[Float[Array, "n k"], Float[Array, "n d"]]:
        maps = nnx.relu(self.stem(standardised_as_imagenet(jnp.asarray(images))))
        maps = nnx.max_pool(maps, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for name in self.order:
            maps = self.blocks[name](maps)
        features = maps.mean(axis=(1, 2))
        return self.head(features), features


class _Block(nnx.Module):
    """A residual block. A bottleneck strides in its 3 x 3 convolution, as the published weights expect."""

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool, rngs: nnx.Rngs) -> None:
        self.channels = width * _BOTTLENECK_GROWTH if bottleneck else width
        self.conv1 = _Convolution(inputs, width, *((1, 1) if bottleneck else (3, stride)), rngs)
        self.conv2 = _Convolution(width, width, 3, stride if bottleneck else 1, rngs)
        self.conv3 = _Convolution(width, self.channels, 1, 1, rngs) if bottleneck else None
        changes = stride > 1 or inputs != self.channels
        self.shortcut = _Convolution(inputs, self.channels, 1, stride, rngs) if changes else None

    def __call__(self, maps: Float[Array, "n h w c"]) -> Float[Array, "n down across channels"]:
        change = self.conv2(nnx.relu(self.conv1(maps)))
        if self.conv3 is not None:
            change = self.conv3(nnx.relu(change))
        return nnx.relu(change + (maps if self.shortcut is None else self.shortcut(maps)))


class _Convolution(nnx.Module):
    def __init__(self, inputs: int, outputs: int, side: int, stride: int, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(nnx.initializers.he_normal()(rngs.params(), (side, side, inputs, outputs)))
        self.bias, self.stride = nnx.Param(jnp.zeros(outputs)), stride

    def __call__(self, maps: Float[Array, "n h w c"]) -> Float[Array, "n down across outputs"]:
        kernel, (_, height, width, _), step = self.kernel[...], maps.shape, self.stride
        padding = [(len(kernel) // 2,) * 2] * 2
        if min(height, width) >= len(kernel):
            layouts = ("NHWC", "HWIO", "NHWC")
            return (
                jax.lax.conv_general_dilated(maps, kernel, (step, step), padding, None, None, layouts)
                + self.bias[...]
            )
        # If the maps are smaller than the kernel, XLA swaps the two, which is thirty times slower on a CPU.
        padded = jnp.pad(maps, [(0, 0), *padding, (0, 0)])
        windows = [
            padded[:, y : y + height : step, x : x + width : step] for y, x in np.ndindex(kernel.shape[:2])
        ]
        return jnp.concatenate(windows, axis=3) @ kernel.reshape(-1, kernel.shape[3]) + self.bias[...]
