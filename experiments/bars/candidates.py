"""The three candidates and their training. Each maps its weights and images to the logit of "vertical"."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from experiments.bars.data import Bars

EPOCHS, STEP = 600, 0.5
_FILTERS = 4

Weights = dict[str, Array]
Images = Float[Array, "n 6 6 1"]
Network = Callable[[Weights, Images], Float[Array, " n"]]
Examples = tuple[Images, Int[Array, " n"]]


class Trained(NamedTuple):
    """A trained candidate, with the weights of the epoch that had the lowest validation cross-entropy."""

    network: Network
    weights: Weights
    frozen: Weights
    epoch: int
    curve: Float[Array, " epochs"]

    def __call__(self, images: Images) -> Float[Array, "n 2"]:
        logit = self.network(self.frozen | self.weights, images)
        return jnp.stack([jnp.zeros_like(logit), logit], axis=1)

    @property
    def parameters(self) -> int:
        return sum(each.size for each in self.weights.values())


def brightness(weights: Weights, images: Images) -> Float[Array, " n"]:
    return images.mean(axis=(1, 2)) @ weights["head"] + weights["bias"]


def cnn(weights: Weights, images: Images) -> Float[Array, " n"]:
    side = images.shape[1] - 2
    windows = jnp.concatenate(
        [images[:, y : y + side, x : x + side] for y in range(3) for x in range(3)], axis=3
    )
    maps = jax.nn.relu(windows @ weights["filters"] + weights["offsets"])
    return maps.mean(axis=(1, 2)) @ weights["head"] + weights["bias"]


def train_candidates(
    training: Bars, validation: Bars, extra: tuple[Bars, Bars], seed: int
) -> dict[str, Trained]:
    """Trains all three. `extra` is the training and validation data of the frozen convolution."""
    keys = jax.random.split(jax.random.key(seed), 6)
    source = _train(cnn, _convolution(keys[0]) | _head(keys[1], _FILTERS), {}, *extra).weights
    frozen = {name: source[name] for name in ("filters", "offsets")}
    return {
        "Mean brightness": _train(brightness, _head(keys[2], 1), {}, training, validation),
        "CNN": _train(cnn, _convolution(keys[3]) | _head(keys[4], _FILTERS), {}, training, validation),
        "New head": _train(cnn, _head(keys[5], _FILTERS), frozen, training, validation),
    }


def _convolution(key: PRNGKeyArray) -> Weights:
    return {"filters": jax.random.normal(key, (9, _FILTERS)) * (2 / 9) ** 0.5, "offsets": jnp.zeros(_FILTERS)}


def _head(key: PRNGKeyArray, inputs: int) -> Weights:
    return {"head": jax.random.normal(key, (inputs,)) / inputs**0.5, "bias": jnp.zeros(())}


def _train(network: Network, weights: Weights, frozen: Weights, training: Bars, validation: Bars) -> Trained:
    history, curve = _descend(network, weights, frozen, training[:2], validation[:2])
    best = int(curve.argmin())
    return Trained(network, {name: each[best] for name, each in history.items()}, frozen, best + 1, curve)


@partial(jax.jit, static_argnums=0)
def _descend(
    network: Network, weights: Weights, frozen: Weights, training: Examples, validation: Examples
) -> tuple[Weights, Float[Array, " epochs"]]:
    """The weights and the validation cross-entropy after each full-batch step."""

    def loss(weights: Weights, examples: Examples) -> Float[Array, ""]:
        return optax.sigmoid_binary_cross_entropy(network(frozen | weights, examples[0]), examples[1]).mean()

    def epoch(weights: Weights, _: None) -> tuple[Weights, tuple[Weights, Array]]:
        weights = jax.tree.map(lambda w, slope: w - STEP * slope, weights, jax.grad(loss)(weights, training))
        return weights, (weights, loss(weights, validation))

    return jax.lax.scan(epoch, weights, length=EPOCHS)[1]
