"""`train`: trains LeNet-5 from scratch, or a pretrained ResNet on new classes."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from autoeval.core.defaults import Aspect
from autoeval.core.devices import tuned_jit
from autoeval.core.errors import InputError, check_int, checked_seed, listed, logged
from autoeval.core.loops import track
from autoeval.core.storage import PathLike
from autoeval.data.images import to_float
from autoeval.data.labels import class_indices, class_names
from autoeval.data.preprocessing import Preprocessing, derive_masks
from autoeval.data.sampling import class_by_class, sample_order
from autoeval.io.class_names import parse_classes
from autoeval.io.dataset import Dataset, hold
from autoeval.io.label_tables import NO_SUBJECTS
from autoeval.io.labelled import open_dataset
from autoeval.io.readers import collected
from autoeval.io.sources import Backgrounds
from autoeval.models.model import MAIN, batches_for, run
from autoeval.models.networks.descent import Trainer
from autoeval.models.networks.lenet import LeNet5
from autoeval.models.networks.network import (
    Module,
    Network,
    network_model,
    weights_of,
    with_record,
    with_weights,
)
from autoeval.models.networks.resnet import SIDE, ResNet, read_resnet
from autoeval.shifts.engine import draw_batch
from autoeval.shifts.plan import Source, plan_set
from autoeval.shifts.recipe import WIDE, Recipe, as_recipe
from autoeval.shifts.sampler import SeedImages, make_sampler

BATCH_SIZE = 128
_PEAK_LEARNING_RATE = 3e-3

Example = tuple[Float[np.ndarray, "b ..."], Int[np.ndarray, " b"]]
Augment = Callable[[Example, int], Example]


def shuffled_batches(
    labels: Int[np.ndarray, " n"], epochs: int, batch_size: int, key: PRNGKeyArray, balanced: bool
) -> Int[np.ndarray, "steps b"]:
    orders = np.asarray(
        jax.vmap(jax.random.permutation, (0, None))(jax.random.split(key, epochs), len(labels))
    )
    if balanced:
        orders = np.stack([np.resize(class_by_class(order, labels), len(labels)) for order in orders])
    batch_size = min(batch_size, len(labels))
    return orders.ravel()[: orders.size // batch_size * batch_size].reshape(-1, batch_size)


def schedule(peak: float, steps: int) -> optax.Schedule:
    return optax.warmup_cosine_decay_schedule(0, peak, steps // 10, steps)


def train_network(
    model: Module,
    inputs: np.ndarray,
    labels: Int[np.ndarray, " n"],
    epochs: int,
    key: PRNGKeyArray,
    balanced: bool = False,
    augment: Augment | None = None,
) -> Module:
    batches = shuffled_batches(labels, epochs, BATCH_SIZE, key, balanced)
    examples = ((to_float(inputs[batch]), labels[batch]) for batch in batches)
    optimiser = optax.adamw(schedule(_PEAK_LEARNING_RATE, len(batches)))
    return run_optimiser(model, optimiser, examples, len(batches), augment)


def run_optimiser(
    model: Module,
    optimiser: optax.GradientTransformation,
    examples: Iterable[Example],
    steps: int,
    augment: Augment | None = None,
) -> Module:
    structure, weights = nnx.split(model)

    def loss(weights: nnx.State, example: Example) -> Float[Array, ""]:
        logits, _ = nnx.merge(structure, weights)(example[0])
        return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, example[1]))

    batches = map(augment, examples, range(steps)) if augment else examples
    return nnx.merge(structure, Trainer(loss, optimiser).stream(weights, track(batches, "Training", steps)))


# All images of a set share their ops, so a batch is cut into small sets for variety.
_SET_SIZE = 8


@dataclass(frozen=True, eq=False)
class Augmentation:
    """Shifts training batches by a recipe. Each batch replaces the images and labels in `source`."""

    recipe: Recipe
    source: Source

    def shifted(self, example: Example, number: int) -> Example:
        """Returns a shifted copy of each image, with its label. Each `number` gives different shifts."""
        images, labels = example
        masks = None if self.source.masks is None else derive_masks(images, plain=True)
        batch = {"images": images, "labels": labels, "classes": labels, "masks": masks}
        source = self.source._replace(order=np.arange(len(labels), dtype=np.int32), **batch)  # type: ignore[arg-type]
        return jax.device_get(_shift(self.recipe, source, np.int32(number)))

    def half_shifted(self, example: Example, number: int) -> Example:
        half = len(example[1]) // 2
        images, labels = self.shifted((example[0][half:], example[1][half:]), number)
        return np.concatenate([example[0][:half], images]), np.concatenate([example[1][:half], labels])


def augmentation_for(
    recipe: Recipe,
    sample: Float[np.ndarray, "n h w c"],
    classes: tuple[str, ...],
    backgrounds: Backgrounds,
    seed: int,
) -> Augmentation:
    """Prepares a recipe for training. `sample` shows whether the images have a plain background."""
    recipe = replace(recipe, imbalanced=0, small=0, companion_images=0, validation_images=0, balanced=False)
    indices_of = partial(class_indices, classes=len(classes), names=classes)
    # These labels only tell the sampler how many classes there are.
    labels = np.full(len(sample), len(classes) - 1)
    sampler = make_sampler(recipe, SeedImages(sample, labels, indices_of=indices_of), backgrounds, seed)
    logged(*sampler.notices)
    return Augmentation(recipe, sampler.source)


def record_of(recipe: Recipe) -> dict[str, Any]:
    """Describes the augmentation, for the model file."""
    steps = [
        {
            "op": step.operation.name,
            "family": step.family or step.operation.name,
            "probability": step.probability,
            "range": [step.low, step.high],
            "rule": recipe.rule_for(step.operation.name),
        }
        for step in recipe.steps
        if step.probability
    ]
    order = "shuffled" if recipe.shuffle else "as listed"
    return {"share": 0.5, "order": order, "steps": steps, "recipe": recipe.to_dict()}


@partial(tuned_jit, work="pixels", static_argnums=0)
def _shift(recipe: Recipe, source: Source, number: Int[Array, ""]) -> tuple[Array, Array]:
    count = len(source.order)
    sets, whole = -(-count // _SET_SIZE), jnp.array([0, count], jnp.int32)

    def draw_set(index: Int[Array, ""]) -> tuple[Array, Array]:
        plan = plan_set(recipe, source, number * sets + index)._replace(pool=whole, offset=index * _SET_SIZE)
        return draw_batch(recipe, source, plan, jnp.arange(_SET_SIZE, dtype=jnp.int32))[:2]

    drawn = jax.lax.map(draw_set, jnp.arange(sets, dtype=jnp.int32))
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:count], drawn)


FINE_TUNING_BATCH_SIZE = 32

# The learning rate, relative to the size of each filter's weights.
_FINE_TUNING_RATE = 3e-3


class _Head(nnx.Module):
    def __init__(self, features: int, classes: int) -> None:
        self.kernel, self.bias = nnx.Param(jnp.zeros((features, classes))), nnx.Param(jnp.zeros(classes))

    def __call__(self, features: Float[Array, "n d"]) -> tuple[Float[Array, "n k"], Float[Array, "n d"]]:
        return features @ self.kernel[...] + self.bias[...], features


def extract_features(model: ResNet, data: Dataset) -> tuple[Dataset, Float[np.ndarray, "n d"]]:
    """Returns the images that can be read, and their features."""
    batches = run({MAIN: network_model(model)}, data.source, data.indices, "the images")
    parts = [(batch.indices, batch.on_host().features) for batch in batches]
    read, features = (
        map(np.concatenate, zip(*parts, strict=True)) if parts else (data.indices[:0], np.zeros((0, 0)))
    )
    return data.only(np.isin(data.indices, read)), features


def features_of_copies(
    model: ResNet, data: Dataset, shift: Augment
) -> tuple[Float[np.ndarray, "n d"], Int[np.ndarray, " n"]]:
    """Returns the features and label of one shifted copy of each image."""
    classifier, parts = network_model(model), []
    # Shuffle, because neighbouring images share their shifts and files are often sorted by class.
    order = data.indices[sample_order(len(data.indices))]
    for number, (read, batch) in enumerate(batches_for(classifier, data.source, order)):
        images, labels = shift((batch, np.resize(data.labels_of(read), len(batch))), number)
        parts.append((classifier.run(images).features[: len(read)], labels[: len(read)]))
    features, labels = map(np.concatenate, zip(*parts, strict=True))
    return features, labels


def with_new_head(
    model: ResNet,
    classes: tuple[str, ...],
    features: Float[np.ndarray, "n d"],
    labels: Int[np.ndarray, " n"],
    epochs: int,
    key: PRNGKeyArray,
    balanced: bool,
) -> ResNet:
    """Trains a new head on standardised features, and folds the standardisation into its weights."""
    centre, scale = features.mean(axis=0), max(float(features.var(axis=0).mean()), 1e-12) ** 0.5
    head = train_network(
        _Head(len(centre), len(classes)), (features - centre) / scale, labels, epochs, key, balanced
    )
    kernel = np.asarray(head.kernel[...]) / scale
    weights = weights_of(model) | {"head/kernel": kernel, "head/bias": head.bias[...] - centre @ kernel}
    blank = nnx.eval_shape(lambda: ResNet(model.preprocessing, classes, model.layout, nnx.Rngs(0)))
    return with_weights(blank, weights)


def fine_tuned(
    model: ResNet,
    data: Dataset,
    epochs: int,
    key: PRNGKeyArray,
    balanced: bool,
    augment: Augment | None,
) -> ResNet:
    """Trains every layer. Batch normalisation's statistics stay frozen."""
    batches = shuffled_batches(data.labels, epochs, FINE_TUNING_BATCH_SIZE, key, balanced)
    blocks = data.source.batches(data.indices[batches.ravel()], model.preprocessing, batches.shape[1])
    examples = ((images, np.resize(data.labels_of(read), len(images))) for read, images in blocks)
    optimiser = optax.chain(optax.adam(schedule(_FINE_TUNING_RATE, len(batches))), _relative_to_filters())
    return run_optimiser(model, optimiser, examples, len(batches), augment)


def _relative_to_filters() -> optax.GradientTransformation:
    """Scales each update by the size of its filter's weights.

    Folding batch normalisation leaves filters that differ by orders of magnitude, but Adam's steps do not.
    """

    def scaled(update: Array, weight: Array) -> Array:
        others = tuple(range(weight.ndim - 1)) or None
        return update * jnp.sqrt(jnp.mean(weight**2, axis=others, keepdims=True))

    return optax.stateless(lambda updates, weights: jax.tree.map(scaled, updates, weights))


_LENET_SIDE = 28
_DEFAULT_EPOCHS = 6
_FEWEST_DEFAULT_STEPS = 400
_FINE_TUNING_EPOCHS = 3


def train(
    images: Any,
    labels: Any = None,
    *,
    seed: int = 0,
    epochs: int | None = None,
    size: int | None = None,
    channels: int | None = None,
    aspect: Aspect = "stretch",
    pretrained: PathLike | None = None,
    fine_tune: bool = False,
    balanced: bool = False,
    recipe: Recipe | Mapping[str, Any] | PathLike | None = None,
    rules: Mapping[str, Any] | None = None,
    backgrounds: Backgrounds = None,
    bit_depth: int | None = None,
    classes: Any = None,
) -> Network:
    """Trains LeNet-5 from scratch, or a pretrained ResNet on your classes.

    Args:
        images: The training images, as in `fit`.
        labels: Their labels, as in `fit`. The model's classes are the labels that occur, sorted unless
            the data set numbers them.
        seed: The random seed for the initial weights, the order of the images and the augmentation.
        epochs: From 1 to 10,000. By default 6, or enough for 400 steps if that is longer. With `fine_tune`,
            it counts the epochs of fine-tuning, and is 3 by default.
        size: The side that images are converted to. LeNet-5 takes a multiple of 4 from 12 to 128, by default
            28. A ResNet takes 32 to 1,024, by default 224.
        channels: 1 or 3 for LeNet-5, by default as in the images. A ResNet always takes 3.
        aspect: How images that are not square are converted: "stretch", "crop" or "pad".
        pretrained: A ResNet's weights, in any form that `load_resnet` takes. The ResNet gets a new head,
            which is trained on frozen features. Without this argument, LeNet-5 is trained.
        fine_tune: After the head, train every layer of the ResNet. Batch normalisation's statistics stay
            frozen.
        balanced: Draw the images class by class, so that a rare class weighs as much as a common one.
        recipe: A recipe to augment with, in any form that `fit` takes. Half of the training images are then
            shifted, and the model's `augmentation` records how. By default there is no augmentation.
        rules: What each op does to labels, as in `fit`. Without a recipe, the only augmentations are the
            mirrors and turns that the rules allow.
        backgrounds: Photographs for the recipe's ops, as in `fit`.
        bit_depth: How many bits of 16-bit image files are in use, as in `fit`. The model records it.
        classes: The class names, if the labels alone leave them unclear, as with a label "unknown".

    Returns:
        The trained model, with its class names and its preprocessing.
    """
    recipe, backgrounds = _recipe_for(recipe, rules, backgrounds), collected(backgrounds, "backgrounds")
    record = None if recipe is None else record_of(recipe)
    model_key, order_key = jax.random.split(jax.random.key(checked_seed(seed)))
    epochs = None if epochs is None else check_int("epochs", epochs, 1, 10_000)
    if pretrained is None:
        if fine_tune:
            raise InputError("Fine-tuning needs pretrained weights, such as resnet18.")
        convert = _lenet_preprocessing(size, 3 if channels is None else channels, aspect, bit_depth)
        data = hold(_labelled(images, labels, classes), convert, may_round=False)
        logged(*data.source.notices)
        convert = _lenet_preprocessing(size, channels or data.images.shape[-1], aspect, bit_depth)
        classes, numbers = _classes_of(data)
        _log.info(f"Training on {len(numbers):,} images.")
        lenet, epochs = (
            nnx.merge(*_new_lenet(convert, classes, model_key)),
            epochs or _default_epochs(len(numbers)),
        )
        inputs, augment = convert(data.images), None
        if recipe is not None:
            sample = to_float(inputs[sample_order(len(inputs))[:BATCH_SIZE]])
            augment = augmentation_for(recipe, sample, classes, backgrounds, seed).half_shifted
        return with_record(
            train_network(lenet, inputs, numbers, epochs, order_key, balanced, augment), record
        )

    if channels not in (None, 3):
        raise InputError(
            f"A ResNet takes 3 channels, and grey images are converted to those; got {channels!r}."
        )
    data = _labelled(images, labels, classes)
    source, indices, named = data.source, data.indices, _classes_of(data)[0]
    model = read_resnet(pretrained, SIDE if size is None else size, aspect, bit_depth, with_head=False)
    augmentation = None
    if recipe is not None:  # early, so that a rule with an unknown class fails at once
        sample = source.read(indices[sample_order(len(indices))[:BATCH_SIZE]], model.preprocessing).images
        augmentation = augmentation_for(recipe, sample, named, backgrounds, seed)
    data, features = extract_features(model, data)
    logged(*source.notices)
    classes, numbers = _classes_of(data)
    _log.info(f"Training on {len(numbers):,} images.")
    data, for_head = replace(data, labels=numbers), (features, numbers)
    if augmentation is not None:
        if lost := sorted(set(named) - set(classes)):
            raise InputError(f"No image of some classes can be read: {listed(lost)}.")
        copies = features_of_copies(model, data, augmentation.shifted)
        for_head = np.concatenate([features, copies[0]]), np.concatenate([numbers, copies[1]])
    head_epochs = (None if fine_tune else epochs) or _default_epochs(len(numbers))
    model = with_new_head(model, classes, *for_head, head_epochs, model_key, balanced)
    if fine_tune:
        epochs, augment = epochs or _FINE_TUNING_EPOCHS, augmentation.half_shifted if augmentation else None
        model = fine_tuned(model, data, epochs, order_key, balanced, augment)
    return with_record(model, record)


_log = logging.getLogger("autoeval")


def _recipe_for(recipe: Any, rules: Mapping[str, Any] | None, backgrounds: Backgrounds) -> Recipe | None:
    if recipe is not None:
        return as_recipe(recipe, rules)
    if backgrounds is not None:
        raise InputError("Backgrounds serve a recipe's ops, and no recipe is given.")
    if not rules:
        return None
    turns = [step for step in WIDE.with_rules(rules).steps if step._is_turn]
    if not turns:
        raise InputError("Without a recipe, the rules must allow mirror, flip or quarter_turn.")
    steps = [replace(step, probability=1, spread=1) for step in turns]
    return Recipe("turns", steps, rules={step.op: rules[str(step.op)] for step in steps})


def _labelled(images: Any, labels: Any, classes: Any) -> Dataset:
    return open_dataset(images, labels, NO_SUBJECTS, parse_classes(classes)).with_named_labels()


def _classes_of(data: Dataset) -> tuple[tuple[str, ...], Int[np.ndarray, " n"]]:
    """The classes keep the data set's own order, if it has one."""
    classes = class_names(labels := np.asarray(data.labels))
    classes = tuple(sorted(classes, key=list(data.class_names or classes).index))
    if len(classes) < 2:
        found = f"every label is {classes[0]}" if classes else "no labelled image can be read"
        raise InputError(f"Training needs at least two classes; {found}.")
    return classes, class_indices(labels, len(classes), classes)


def _default_epochs(count: int) -> int:
    return max(_DEFAULT_EPOCHS, math.ceil(_FEWEST_DEFAULT_STEPS * min(BATCH_SIZE, count) / count))


@partial(tuned_jit, static_argnums=(0, 1))
def _new_lenet(convert: Preprocessing, classes: tuple[str, ...], key: PRNGKeyArray) -> tuple[Any, nnx.State]:
    """As one program, the initialisation compiles in a third of the time."""
    return nnx.split(LeNet5(convert, classes, nnx.Rngs(key)))


def _lenet_preprocessing(
    size: int | None, channels: int, aspect: Aspect, bit_depth: int | None
) -> Preprocessing:
    side = check_int("size", _LENET_SIDE if size is None else size, 12, 128)
    if side % 4:
        raise InputError(f"LeNet-5 pools twice, so size must be a multiple of 4; got {side}.")
    if channels not in (1, 3):
        raise InputError(f"channels must be 1 or 3; got {channels!r}.")
    return Preprocessing(side, side, int(channels), aspect, bit_depth)
