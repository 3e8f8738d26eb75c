"""The companion: a small network that learns from shifted copies of reserved seed images.

It ignores size, colour, polarity and contrast by design, so it is often right where the model is not.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from autoeval.core.loops import track
from autoeval.core.storage import Arrays
from autoeval.data.images import to_float
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.sampling import class_by_class
from autoeval.models.model import Model
from autoeval.models.networks.network import initial_layers
from autoeval.shifts.engine import draw_batch
from autoeval.shifts.plan import Source, plan_set
from autoeval.shifts.recipe import Recipe
from autoeval.shifts.sampler import Sampler
from autoeval.shifts.steps import Step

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


# Milder than `wide`, and without several of its families. The sample sets then include shifts on which
# the companion fails, as real targets do, and the estimator learns when not to trust it.
_RECIPE = Recipe(
    "companion",
    [
        Step(op, low, high, probability=probability)
        for op, low, high, probability in [
            ("thickness", -0.7, 2.0, 0.6),
            ("elastic", 0.02, 0.11, 0.6),
            ("shear", -0.45, 0.45, 0.5),
            ("crop", 0.3, 1.05, 0.45),
            ("aspect", -0.6, 0.6, 0.4),
            ("scale", -1.0, 0.3, 0.45),
            ("shift", 0.0, 0.2, 0.55),
            ("neighbours", 0.35, 0.65, 0.25),
            ("lines", 0.3, 1.0, 0.3),
            ("binarise", 0.25, 0.6, 0.1),
            ("overlay", 0.1, 0.7, 0.2),
            ("difference", 0.3, 1.0, 0.1),
            ("shading", 0.1, 0.6, 0.2),
            ("blur", 0.01, 0.06, 0.4),
            ("noise", 0.01, 0.2, 0.2),
        ]
    ],
)

_BATCH_SIZE = 256
_PEAK_LEARNING_RATE = 0.025

# All images of a set share their ops, so each round draws many small sets and shuffles their images.
_SETS_IN_A_ROUND = 128
_SET_SIZE = 32
_ROUND = _SETS_IN_A_ROUND * _SET_SIZE

_MOST_IMAGES = 2**18
_MOST_COPIES = 200

_OPTIMISER = optax.contrib.muon(1.0, ns_steps=4, beta=0.9, weight_decay=0.03)

Examples = tuple[Float[Array | np.ndarray, "... side side 1"], Int[Array | np.ndarray, "..."]]


def train_companion(sampler: Sampler, classes: int, budget: int) -> Arrays:
    """Trains on about `budget` shifted images, and returns the weights.

    The budget is capped, to limit the time and how often each seed image is repeated.
    """
    rounds = max(1, min(budget, _MOST_IMAGES, _MOST_COPIES * len(sampler.reserved)) // _ROUND)
    source = _small_grey_source(sampler)
    steps = rounds * _ROUND // _BATCH_SIZE
    rates = np.interp(np.arange(1, steps + 1), [0, steps / 20, steps + 1], [0, _PEAK_LEARNING_RATE, 0])
    weights = initial_weights(int(jax.random.key_data(source.key)[0]), classes)
    state = _OPTIMISER.init(weights)
    # The steps are not in a compiled loop, where XLA's CPU backend runs their gradients ten times slower.
    for rate, batch in track(
        zip(rates, _batches(companion_recipe(sampler.recipe), source, rounds), strict=True),
        "Training the companion",
        steps,
    ):
        weights, state = _step(weights, state, np.float32(rate), batch)
    return jax.device_get(weights)


def companion_recipe(recipe: Recipe) -> Recipe:
    return recipe._restrict(_RECIPE)


def _batches(recipe: Recipe, source: Source, rounds: int) -> Iterator[Examples]:
    """Yields training batches. A thread draws the next round while the current one is trained on."""

    def draw(index: int) -> Examples:
        return jax.device_get(_draw_round(recipe, source, np.int32(index)))

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(draw, 0)
        for index in range(1, rounds + 1):
            images, labels = coming.result()
            if index < rounds:
                coming = pool.submit(draw, index)
            yield from zip(images, labels, strict=True)


def _small_grey_source(sampler: Sampler) -> Source:
    """Converts the reserved images to the companion's format, so its cost is independent of the model's."""
    source, chosen, convert = sampler.source, sampler.reserved, Preprocessing(SIDE, SIDE, 1)
    assert source.photographs is not None
    photographs = Preprocessing(4 * SIDE, 4 * SIDE, 1)(np.asarray(source.photographs))
    masks = None if sampler.masks is None else convert(sampler.masks, chosen) > 0.5
    order = np.arange(len(chosen), dtype=np.int32)
    if sampler.recipe.balanced:
        order = class_by_class(order, np.asarray(source.classes)[chosen])
    return source._replace(
        key=jax.random.fold_in(source.key, 2**31),
        order=jnp.asarray(order),
        pools=jnp.array([[0, len(order)]] * 2, jnp.int32),
        images=jnp.asarray(to_float(convert(sampler.images, chosen))),
        labels=source.labels[chosen],
        classes=source.classes[chosen],
        masks=None if masks is None else jnp.asarray(masks),
        photographs=jnp.asarray(np.rint(255 * to_float(photographs)), jnp.uint8),
        label_maps=_label_maps(sampler),
    )


def _label_maps(sampler: Sampler) -> Int[Array, "steps times k"] | None:
    """Returns the label maps for the companion's recipe: the sampler's turns, then steps that keep labels."""
    if (maps := sampler.source.label_maps) is None:
        return None
    turns = np.flatnonzero([step._is_turn for step in sampler.recipe.steps])
    kept = jnp.broadcast_to(
        jnp.arange(maps.shape[2], dtype=maps.dtype), (len(_RECIPE.steps), *maps.shape[1:])
    )
    return jnp.concatenate([maps[turns], kept])


@partial(jax.jit, static_argnums=0)
def _draw_round(recipe: Recipe, source: Source, index: Int[Array, ""]) -> Examples:
    def draw_set(number: Int[Array, ""]) -> Examples:
        positions = jnp.arange(_SET_SIZE, dtype=jnp.int32)
        return draw_batch(recipe, source, plan_set(recipe, source, number), positions)[:2]

    drawn = jax.lax.map(draw_set, index * _SETS_IN_A_ROUND + jnp.arange(_SETS_IN_A_ROUND, dtype=jnp.int32))
    # Sets are in random order already, so reading across them mixes every set into every batch.
    return jax.tree.map(lambda a: a.swapaxes(0, 1).reshape(-1, _BATCH_SIZE, *a.shape[2:]), drawn)


@jax.jit
def _step(weights: Any, state: Any, rate: Float[Array, ""], batch: Examples) -> tuple[Any, Any]:
    def loss(weights: Any) -> Float[Array, ""]:
        logits, _ = run_companion(weights, jnp.asarray(batch[0]))
        return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, batch[1]))

    updates, state = _OPTIMISER.update(jax.grad(loss)(weights), state, weights)
    return jax.tree.map(lambda weight, update: weight + rate * update, weights, updates), state
