"""A small U-Net for one label, and its training."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int

from autoeval.core.devices import tuned_jit
from autoeval.core.loops import track
from autoeval.data.images import to_float
from autoeval.io.readers import ImageSet
from autoeval.models.networks.training import schedule

_WIDTHS = (8, 16, 32)
_PATCH, _BATCH_SIZE = 48, 8
_PEAK_LEARNING_RATE = 6e-3

# Vessels differ from their background by a few grey levels. Amplifying that difference speeds up learning.
_GAIN, _WINDOW = 8, 9


class _Block(nnx.Module):
    def __init__(self, inputs: int, width: int, rngs: nnx.Rngs) -> None:
        self.first, self.second = (
            nnx.Conv(each, width, (3, 3), kernel_init=nnx.initializers.he_normal(), rngs=rngs)
            for each in (inputs, width)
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
        middle = self.middle(_halved(fine))
        coarse = self.coarse(_halved(middle))
        middle = self.middle_up(jnp.concatenate([_doubled(coarse), middle], axis=3))
        return self.head(self.fine_up(jnp.concatenate([_doubled(middle), fine], axis=3))), coarse


def _local_means(images: Float[Array, "n h w c"]) -> Float[Array, "n h w c"]:
    """`count_include_pad=False` would do, but takes seconds to compile."""
    for window in ((_WINDOW, 1), (1, _WINDOW)):
        images = nnx.avg_pool(images, window, padding="SAME")
    rows, columns = (
        np.convolve(np.ones(side), np.ones(_WINDOW), "same") / _WINDOW for side in images.shape[1:3]
    )
    return images / np.outer(rows, columns)[..., None].astype(np.float32)


def _halved(values: Float[Array, "n h w c"]) -> Float[Array, "n half_h half_w c"]:
    count, height, width, channels = values.shape
    return values.reshape(count, height // 2, 2, width // 2, 2, channels).mean(axis=(2, 4))


def _doubled(values: Float[Array, "n h w c"]) -> Float[Array, "n double_h double_w c"]:
    return values.repeat(2, axis=1).repeat(2, axis=2)


def untrained_unet(seed: int = 0) -> UNet:
    return UNet(nnx.Rngs(seed))


def train_unet(train: ImageSet, steps: int, seed: int) -> UNet:
    """Trains by cross-entropy on random patches, which are mirrored and flipped but keep their colours."""
    structure, weights = nnx.split(untrained_unet(seed))
    optimiser = optax.chain(optax.clip_by_global_norm(1), optax.adamw(schedule(_PEAK_LEARNING_RATE, steps)))
    layers = np.concatenate([to_float(train.images), np.asarray(train.labels, np.float32)[..., None]], axis=3)

    def loss(weights: nnx.State, patches: Float[Array, "b side side 4"]) -> Float[Array, ""]:
        logits, _ = nnx.merge(structure, weights)(patches[..., :3])
        return optax.sigmoid_binary_cross_entropy(logits, patches[..., 3:]).mean()

    @tuned_jit
    def step(weights: nnx.State, state: Any, patches: Float[Array, "b side side 4"]) -> tuple[nnx.State, Any]:
        updates, state = optimiser.update(jax.grad(loss)(weights, patches), state, weights)
        return optax.apply_updates(weights, updates), state

    state, rng = optimiser.init(weights), np.random.default_rng(seed)
    for _ in track(range(steps), "Training"):
        weights, state = step(weights, state, layers[_random_patches(layers.shape, rng)])
    return nnx.merge(structure, weights)


def _random_patches(shape: tuple[int, ...], rng: np.random.Generator) -> tuple[Int[np.ndarray, "b ..."], ...]:
    def run(side: int) -> Int[np.ndarray, "b side"]:
        places = rng.integers(side - _PATCH + 1, size=(_BATCH_SIZE, 1)) + np.arange(_PATCH)
        return np.where(rng.random((_BATCH_SIZE, 1)) < 0.5, places, places[:, ::-1])

    return rng.integers(shape[0], size=(_BATCH_SIZE, 1, 1)), run(shape[1])[:, :, None], run(shape[2])[:, None]
