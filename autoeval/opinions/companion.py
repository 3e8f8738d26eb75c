"""The companion: a small network that learns from shifted copies of reserved seed images.

It ignores size, colour, polarity and contrast by design, so it is often right where the model is not.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from autoeval.core.arrays import at_classes, class_sums, namespace, softmax
from autoeval.core.devices import tuned_jit
from autoeval.core.errors import Notice
from autoeval.core.loops import prefetched, track
from autoeval.core.storage import Arrays, Content, PathLike, digest
from autoeval.data.images import to_float
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.sampling import class_by_class, sample_order
from autoeval.metaset.representation import Clean, Encoded
from autoeval.methods.builtin import Methods
from autoeval.methods.signals import SignalGroup, cosines_to_centroids, sinkhorn_normalise, soft_k_means
from autoeval.methods.tuning import Tuning
from autoeval.models.model import MAIN, Model, outputs_of
from autoeval.models.networks.descent import Trainer
from autoeval.models.networks.lenet import as_blocks
from autoeval.models.networks.network import initial_layers
from autoeval.models.outputs import Outputs
from autoeval.opinions.opinion import FitContext, Opinion, agreement_with, has_lead, unreserved
from autoeval.opinions.probe import probe_accuracy
from autoeval.shifts.engine import draw_batch
from autoeval.shifts.plan import Source, plan_set
from autoeval.shifts.recipe import Recipe
from autoeval.shifts.sampler import Sampler, SeedImages
from autoeval.shifts.steps import Step

COMPANION = "companion"
_TRIAL_IMAGES = 2000
_SIGNAL_NAMES = (
    *("companion", "companion top", "balanced companion", "balanced companion top"),
    *("clustered", "clustered top", "companion odds", "companion on the class", "companion room"),
)


def _signals(outputs: Outputs, predicted: Int[Array, " n"], state: Any, tuning: Tuning) -> dict[str, Array]:
    xp, prior = namespace(outputs), state["class_prior"]
    plain = softmax(outputs.others[COMPANION])
    balanced = sinkhorn_normalise(plain, prior, tuning)
    clustered = soft_k_means(
        balanced, outputs.others[f"{COMPANION}_features"], prior, tuning, cosines_to_centroids
    )
    signals: dict[str, Array] = {}
    for name, opinion in {"companion": plain, "balanced companion": balanced, "clustered": clustered}.items():
        signals |= {name: at_classes(opinion, predicted), f"{name} top": opinion.max(axis=1)}
    signals["companion odds"] = xp.log(signals["companion"] + 1e-3)
    totals, counts = (
        class_sums(rows, predicted, len(prior))
        for rows in (signals["companion"], xp.ones_like(signals["companion"]))
    )
    signals["companion on the class"] = totals[predicted] / counts[predicted]
    signals["companion room"] = xp.minimum(prior / plain.mean(axis=0).clip(1e-6), 1)[plain.argmax(axis=1)]
    return signals


class Companion(Opinion):
    name, title = COMPANION, "Companion network"
    learns = is_trained = True
    signals = SignalGroup(_signals, _SIGNAL_NAMES)

    def trial(self, model: Model, images: SeedImages, tuning: Tuning) -> float:
        """A probe on edges stands in for the network, which would take seconds even to compile."""
        chosen = sample_order(len(images.labels))[:_TRIAL_IMAGES]
        grey = to_float(Preprocessing(SIDE, SIDE, 1)(images.images, chosen))[..., 0]
        edges = [
            np.abs(grey - np.roll(grey, step, axis=(1, 2))) for step in ((0, 1), (1, 0), (1, 1), (1, -1))
        ]
        pooled = np.stack(edges, axis=1).reshape(len(chosen), -1, 4, SIDE // 4, 4).sum(axis=(2, 4))
        return probe_accuracy(
            Encoded(np.sqrt(pooled.reshape(len(chosen), -1)), images.labels[chosen]), model.classes, tuning
        )

    def open(self, given: Any, context: FitContext) -> Model | None:
        """Returns the untrained network, on which the user's representations can be tried."""
        if not (given and context.recipe.companion_images):
            return None
        return companion_model(initial_weights(0, context.model.classes), context.model.preprocessing)

    def train(self, sampler: Sampler, clean: Clean, context: FitContext) -> Arrays | Notice:
        tuning, classes, labels = context.tuning, len(clean.class_mix), np.asarray(sampler.source.labels)
        if len(sampler.reserved) < tuning.companion_fewest_images * np.count_nonzero(clean.class_mix):
            return _refusal(
                "There are too few labelled images for each class to train a companion network", clean
            )
        cache = {} if context.cache is None else context.cache
        # Models may take other image formats, and number their classes differently.
        examples = digest(
            "", {"images": sampler.images[sampler.reserved], "labels": labels[sampler.reserved]}
        )
        key = (
            COMPANION,
            examples,
            sampler.recipe,
            str(jax.random.key_data(sampler.source.key)),
            classes,
            context.set_size,
            tuning,
        )
        if key not in cache:
            cache[key] = train_companion(sampler, classes, context.set_size, tuning)
        unseen = unreserved(sampler)[: tuning.probe_images]
        trained = companion_model(cache[key], Preprocessing(*sampler.images.shape[1:]))
        predicted = outputs_of({MAIN: trained}, sampler.images, "the images", unseen).logits.argmax(axis=1)
        if has_lead(accuracy := np.mean(predicted == labels[unseen]), clean, tuning):
            return cache[key]
        return _refusal(
            f"The companion network reached only {accuracy:.0%} on the labelled images, and is not used",
            clean,
        )

    def methods(self, tuning: Tuning) -> Methods:
        return agreement_with(COMPANION, "companion_agreement")

    def pack(self, model: Model) -> Content:
        return Content({}, model.params)

    def unpack(self, content: Content, main: Model, given: Any, path: PathLike) -> Model:
        return companion_model(content.arrays, main.preprocessing)


def _refusal(cause: str, clean: Clean) -> Notice:
    basis = "the model's own outputs" if clean.encoded is None else "an encoder that is weak on these classes"
    return Notice("no_companion", f"{cause}. Estimates rest on {basis}, and are less exact.")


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
        values = _convolved(values, weights[f"kernel{layer}"].reshape(side, side, -1, width), stride, padding)
        # Absolute values in the first layer make an image and its negative give the same output.
        values = jax.nn.relu((jnp.abs(values) if layer == 0 else values) + weights[f"bias{layer}"])
    dense, head = len(_CONVOLUTIONS), len(_CONVOLUTIONS) + 1
    features = jax.nn.relu(
        values.reshape(len(values), -1) @ weights[f"kernel{dense}"] + weights[f"bias{dense}"]
    )
    return features @ weights[f"kernel{head}"] + weights[f"bias{head}"], features


def _convolved(
    values: Float[Array, "n h w c"], kernel: Float[Array, "side side c out"], stride: int, padding: int
) -> Float[Array, "n new_h new_w out"]:
    """Convolves, in forms that halve the time of training on a CPU."""
    side, _, channels, width = kernel.shape
    values = jnp.pad(values, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    if stride == 1:  # The last maps are so small that the gradient's convolution would be mostly padding.
        places = range(values.shape[1] - side + 1)
        windows = jnp.stack(
            [values[:, y : y + side, x : x + side].reshape(len(values), -1) for y in places for x in places],
            1,
        )
        return (windows @ kernel.reshape(-1, width)).reshape(len(values), len(places), len(places), width)
    if channels == 1:  # Blocks of 2 x 2 pixels fill more of a vector unit than one channel does.
        values, kernel, stride = (
            as_blocks(values),
            as_blocks(kernel.transpose(3, 0, 1, 2)).transpose(1, 2, 3, 0),
            1,
        )
    return jax.lax.conv_general_dilated(
        values, kernel, (stride, stride), "VALID", None, None, ("NHWC", "HWIO", "NHWC")
    )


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

# All images of a set share their ops, so each round draws many small sets and shuffles their images.
_SETS_IN_A_ROUND = 128
_SET_SIZE = 32
_ROUND = _SETS_IN_A_ROUND * _SET_SIZE


_OPTIMISER = optax.contrib.muon(1.0, ns_steps=4, beta=0.9, weight_decay=0.03)

Examples = tuple[Float[Array | np.ndarray, "... side side 1"], Int[Array | np.ndarray, "..."]]


def train_companion(sampler: Sampler, classes: int, set_size: int, tuning: Tuning) -> Arrays:
    """Trains on shifted copies of the reserved images, and returns the weights."""
    copies = tuning.companion_most_copies * len(sampler.reserved)
    rounds = max(1, min(tuning.companion_sets * set_size, tuning.companion_most_images, copies) // _ROUND)
    source, steps = _small_grey_source(sampler), rounds * _ROUND // _BATCH_SIZE
    weights = initial_weights(int(jax.random.key_data(source.key)[0]), classes)
    batches = track(
        _batches(companion_recipe(sampler.recipe), source, rounds), "Training the companion", steps
    )
    rates = np.interp(
        np.arange(1, steps + 1), [0, steps / 20, steps + 1], [0, tuning.companion_learning_rate, 0]
    )
    return jax.device_get(Trainer(_loss, _OPTIMISER).stream(weights, batches, list(rates.astype(np.float32))))


def _loss(weights: Any, batch: Examples) -> Float[Array, ""]:
    logits, _ = run_companion(weights, jnp.asarray(batch[0]))
    return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, batch[1]))


def companion_recipe(recipe: Recipe) -> Recipe:
    return recipe._restrict(_RECIPE)


def _batches(recipe: Recipe, source: Source, rounds: int) -> Iterator[Examples]:
    """Yields training batches. A thread draws the next rounds while the current one is trained on."""
    for images, labels in prefetched(
        lambda index: jax.device_get(_draw_round(recipe, source, np.int32(index))), range(rounds)
    ):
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
    arrays: dict[str, Any] = {
        "order": order.astype(np.int32),
        "pools": np.array([[0, len(order)]] * 2, np.int32),
        "images": to_float(convert(sampler.images, chosen)),
        "labels": np.asarray(source.labels)[chosen],
        "classes": np.asarray(source.classes)[chosen],
        "masks": masks,
        "photographs": np.rint(255 * to_float(photographs)).astype(np.uint8),
    }
    return source._replace(
        key=jax.random.fold_in(source.key, 2**31), label_maps=_label_maps(sampler), **jax.device_put(arrays)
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


@partial(tuned_jit, work="pixels", static_argnums=0)
def _draw_round(recipe: Recipe, source: Source, index: Int[Array, ""]) -> Examples:
    def draw_set(number: Int[Array, ""]) -> Examples:
        positions = jnp.arange(_SET_SIZE, dtype=jnp.int32)
        return draw_batch(recipe, source, plan_set(recipe, source, number), positions)[:2]

    drawn = jax.lax.map(draw_set, index * _SETS_IN_A_ROUND + jnp.arange(_SETS_IN_A_ROUND, dtype=jnp.int32))
    # Sets are in random order already, so reading across them mixes every set into every batch.
    return jax.tree.map(lambda a: a.swapaxes(0, 1).reshape(-1, _BATCH_SIZE, *a.shape[2:]), drawn)
