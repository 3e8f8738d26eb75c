"""The networks that `autoeval.train` lacks: the authors' digit classifier, CIFAR's ResNets and a U-Net."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int
from safetensors.numpy import load_file

from experiments.datasets import DIGIT_SIDE, Labelled, converted, to_float


def _optimised(
    network: Any,
    loss: Callable[[Array, Array], Array],
    optimiser: optax.GradientTransformation,
    batches: Iterable[tuple[np.ndarray, np.ndarray]],
) -> Any:
    structure, weights = nnx.split(network)

    @jax.jit
    def step(weights: nnx.State, state: Any, images: Array, labels: Array) -> tuple[nnx.State, Any]:
        gradient = jax.grad(lambda tried: loss(nnx.merge(structure, tried)(images)[0], labels).mean())(
            weights
        )
        updates, state = optimiser.update(gradient, state, weights)
        return optax.apply_updates(weights, updates), state

    state = optimiser.init(weights)
    for batch in batches:
        weights, state = step(weights, state, *batch)
    return nnx.merge(structure, weights)


def _adamw(peak: float, steps: int) -> optax.GradientTransformation:
    return optax.adamw(optax.warmup_cosine_decay_schedule(0, peak, steps // 10, steps))


class ConvNet(nnx.Module):
    """32 and 64 filters and a 128-wide layer. Its features are the values before the last ReLU."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.conv1 = nnx.Conv(3, 32, (5, 5), padding=0, rngs=rngs)
        self.conv2 = nnx.Conv(32, 64, (5, 5), padding=0, rngs=rngs)
        self.dense = nnx.Linear(4 * 4 * 64, 128, rngs=rngs)
        self.head = nnx.Linear(128, 10, rngs=rngs)

    def __call__(self, maps: Float[Array, "n 28 28 3"]) -> tuple[Float[Array, "n 10"], Float[Array, "n 128"]]:
        for convolution in (self.conv1, self.conv2):
            maps = nnx.relu(_blocks(convolution(maps)).max(axis=(2, 4)))
        features = self.dense(maps.reshape(len(maps), -1))
        return self.head(nnx.relu(features)), features

    @staticmethod
    def trained(training: Labelled, epochs: int, seed: int) -> "ConvNet":
        weight_key, order_key = jax.random.split(jax.random.key(seed))
        images, size = converted(training.images, DIGIT_SIDE), min(128, len(training.labels))
        order = np.concatenate(
            [jax.random.permutation(key, len(images)) for key in jax.random.split(order_key, epochs)]
        )
        chosen = order[: len(order) // size * size].reshape(-1, size)
        batches = ((to_float(images[rows]), training.labels[rows]) for rows in chosen)
        loss = optax.softmax_cross_entropy_with_integer_labels
        return _optimised(ConvNet(nnx.Rngs(weight_key)), loss, _adamw(3e-3, len(chosen)), batches)


_IMAGENET_MEAN, _IMAGENET_STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


class CifarResNet(nnx.Module):
    """He and others' ResNet for CIFAR-10, from Idelbayev's weights, with batch normalisation folded in."""

    def __init__(self, path: Path) -> None:
        stored = load_file(path)
        blocks = sorted(name.removesuffix(".bn1.bias") for name in stored if name.endswith(".bn1.bias"))
        self.stem = nnx.data(_folded(stored, "conv1", "bn1"))
        self.blocks = nnx.data(
            [[_folded(stored, f"{block}.conv{k}", f"{block}.bn{k}") for k in (1, 2)] for block in blocks]
        )
        self.head = nnx.data((nnx.Param(stored["linear.weight"].T), nnx.Param(stored["linear.bias"])))

    def __call__(
        self, images: Float[Array, "n 32 32 3"]
    ) -> tuple[Float[Array, "n 10"], Float[Array, "n 64"]]:
        maps = nnx.relu(_convolved((images - _IMAGENET_MEAN) / _IMAGENET_STD, *self.stem))
        for first, second in self.blocks:
            # A wider block takes every second pixel, and its shortcut gets channels of zeros on both sides.
            added = first[1].shape[0] - maps.shape[3]
            stride = 2 if added else 1
            shortcut = jnp.pad(maps[:, ::stride, ::stride], [(0, 0)] * 3 + [(added // 2,) * 2])
            maps = nnx.relu(_convolved(nnx.relu(_convolved(maps, *first, stride)), *second) + shortcut)
        features = maps.mean(axis=(1, 2))
        return features @ self.head[0][...] + self.head[1][...], features


def _folded(stored: dict[str, np.ndarray], convolution: str, norm: str) -> tuple[nnx.Param, nnx.Param]:
    gain = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + 1e-5)
    bias = stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * gain
    return nnx.Param(stored[f"{convolution}.weight"].transpose(2, 3, 1, 0) * gain), nnx.Param(bias)


def _convolved(maps: Float[Array, "n h w c"], kernel: nnx.Param, bias: nnx.Param, stride: int = 1) -> Array:
    padding, layouts = [(1, 1)] * 2, ("NHWC", "HWIO", "NHWC")
    convolved = jax.lax.conv_general_dilated(maps, kernel[...], (stride,) * 2, padding, None, None, layouts)
    return convolved + bias[...]


_WIDTHS = (8, 16, 32)
_PATCH, _BATCH_SIZE = 48, 8

# Vessels differ from their background by a few grey levels. Amplifying that difference speeds up learning.
_GAIN, _WINDOW = 8, 9


class _Block(nnx.Module):
    def __init__(self, inputs: int, width: int, rngs: nnx.Rngs) -> None:
        self.first, self.second = (
            nnx.Conv(channels, width, (3, 3), kernel_init=nnx.initializers.he_normal(), rngs=rngs)
            for channels in (inputs, width)
        )

    def __call__(self, values: Float[Array, "n h w c"]) -> Float[Array, "n h w width"]:
        return nnx.leaky_relu(self.second(nnx.leaky_relu(self.first(values))))


class UNet(nnx.Module):
    """It takes RGB images whose sides are multiples of 4, and gives logits and the deepest features."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        fine, middle, coarse = _WIDTHS
        self.fine, self.middle = _Block(3, fine, rngs), _Block(fine, middle, rngs)
        self.coarse = _Block(middle, coarse, rngs)
        self.middle_up, self.fine_up = (
            _Block(coarse + middle, middle, rngs),
            _Block(middle + fine, fine, rngs),
        )
        self.head = nnx.Linear(fine, 1, bias_init=nnx.initializers.constant(-2), rngs=rngs)

    def __call__(
        self, images: Float[Array, "n h w 3"]
    ) -> tuple[Float[Array, "n h w 1"], Float[Array, "n quarter_h quarter_w 32"]]:
        background = _local_means(images)
        fine = self.fine(_GAIN * (images - background) + background - 0.5)
        middle = self.middle(_blocks(fine).mean(axis=(2, 4)))
        coarse = self.coarse(_blocks(middle).mean(axis=(2, 4)))
        middle = self.middle_up(jnp.concatenate([_doubled(coarse), middle], axis=3))
        return self.head(self.fine_up(jnp.concatenate([_doubled(middle), fine], axis=3))), coarse

    @staticmethod
    def trained(training: Labelled, steps: int, seed: int) -> "UNet":
        """Trains on random patches, which are mirrored and flipped but keep their colours."""
        images, masks = to_float(training.images), training.labels[..., None].astype(np.float32)
        rng = np.random.default_rng(seed)
        patches = (_random_patches(images.shape, rng) for _ in range(steps))
        optimiser = optax.chain(optax.clip_by_global_norm(1), _adamw(6e-3, steps))
        batches = ((images[patch], masks[patch]) for patch in patches)
        return _optimised(UNet(nnx.Rngs(seed)), optax.sigmoid_binary_cross_entropy, optimiser, batches)


def _local_means(images: Float[Array, "n h w c"]) -> Float[Array, "n h w c"]:
    """`count_include_pad=False` would do, but takes seconds to compile."""
    for window in ((_WINDOW, 1), (1, _WINDOW)):
        images = nnx.avg_pool(images, window, padding="SAME")
    rows, columns = (
        np.convolve(np.ones(side), np.ones(_WINDOW), "same") / _WINDOW for side in images.shape[1:3]
    )
    return images / np.outer(rows, columns)[..., None].astype(np.float32)


def _blocks(maps: Float[Array, "n h w c"]) -> Float[Array, "n half_h 2 half_w 2 c"]:
    count, height, width, channels = maps.shape
    return maps.reshape(count, height // 2, 2, width // 2, 2, channels)


def _doubled(values: Float[Array, "n h w c"]) -> Float[Array, "n double_h double_w c"]:
    return values.repeat(2, axis=1).repeat(2, axis=2)


def _random_patches(shape: tuple[int, ...], rng: np.random.Generator) -> tuple[Int[np.ndarray, "b ..."], ...]:
    def run(side: int) -> Int[np.ndarray, "b side"]:
        places = rng.integers(side - _PATCH + 1, size=(_BATCH_SIZE, 1)) + np.arange(_PATCH)
        return np.where(rng.random((_BATCH_SIZE, 1)) < 0.5, places, places[:, ::-1])

    return rng.integers(shape[0], size=(_BATCH_SIZE, 1, 1)), run(shape[1])[:, :, None], run(shape[2])[:, None]
