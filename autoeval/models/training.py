"""`train`: trains LeNet-5 from scratch, or a pretrained ResNet on new classes."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Int

from autoeval.core.defaults import Aspect
from autoeval.core.errors import InputError, checked_seed, listed, logged, whole_number
from autoeval.core.storage import PathLike
from autoeval.data.images import to_float
from autoeval.data.labels import Labels, class_indices, class_names
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.sampling import sample_order
from autoeval.io.class_lists import parse_classes
from autoeval.io.labelled import open_labelled
from autoeval.io.photographs import Backgrounds
from autoeval.io.readers import read_into_memory
from autoeval.models import transfer
from autoeval.models.augmentation import augmentation_for, record_of
from autoeval.models.lenet import LeNet5
from autoeval.models.network import Network, with_record
from autoeval.models.optimisation import BATCH_SIZE, train_network
from autoeval.models.pretrained import SIDE, read_resnet
from autoeval.shifts.built_in import WIDE
from autoeval.shifts.recipe import Recipe, as_recipe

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
        images: The training images, as an array or a path, as in `fit`.
        labels: Their labels, as in `fit`. The model's classes are the labels that occur, sorted.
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
    recipe = _recipe_for(recipe, rules, backgrounds)
    record = None if recipe is None else record_of(recipe)
    model_key, order_key = jax.random.split(jax.random.key(checked_seed(seed)))
    epochs = None if epochs is None else whole_number("epochs", epochs, 1, 10_000)
    if pretrained is None:
        if fine_tune:
            raise InputError("Fine-tuning needs pretrained weights, such as resnet18.")
        convert = _lenet_preprocessing(size, 3 if channels is None else channels, aspect, bit_depth)
        data = read_into_memory(images, *open_labelled(images, labels, parse_classes(classes)), convert)
        logged(*data.notices)
        convert = _lenet_preprocessing(size, channels or data.images.shape[-1], aspect, bit_depth)
        classes, numbers = _classes_of(np.asarray(data.labels))
        lenet, epochs = LeNet5(convert, classes, nnx.Rngs(model_key)), epochs or _default_epochs(len(numbers))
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
    source, indices, labels = open_labelled(images, labels, parse_classes(classes))
    named = class_names(labels)
    if len(named) < 2:
        _classes_of(labels)  # raises now, before the slow feature extraction
    model = read_resnet(pretrained, SIDE if size is None else size, aspect, bit_depth, with_head=False)
    augmentation = None
    if recipe is not None:  # early, so that a rule with an unknown class fails at once
        sample = source.read(indices[sample_order(len(indices))[:BATCH_SIZE]], model.preprocessing).images
        augmentation = augmentation_for(recipe, sample, named, backgrounds, seed)
    indices, labels, features = transfer.extract_features(model, source, indices, labels)
    logged(*source.notices)
    classes, numbers = _classes_of(labels)
    for_head = features, numbers
    if augmentation is not None:
        if lost := sorted(set(named) - set(classes)):
            raise InputError(f"No image of some classes can be read: {listed(lost)}.")
        copies = transfer.features_of_copies(model, source, indices, numbers, augmentation.shifted)
        for_head = np.concatenate([features, copies[0]]), np.concatenate([numbers, copies[1]])
    head_epochs = (None if fine_tune else epochs) or _default_epochs(len(numbers))
    model = transfer.with_new_head(model, classes, *for_head, head_epochs, model_key, balanced)
    if fine_tune:
        epochs, augment = epochs or _FINE_TUNING_EPOCHS, augmentation.half_shifted if augmentation else None
        model = transfer.fine_tuned(model, source, indices, numbers, epochs, order_key, balanced, augment)
    return with_record(model, record)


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


def _classes_of(labels: Labels) -> tuple[tuple[str, ...], Int[np.ndarray, " n"]]:
    classes = class_names(labels)
    if len(classes) < 2:
        found = f"every label is {classes[0]}" if classes else "no labelled image can be read"
        raise InputError(f"Training needs at least two classes; {found}.")
    logging.getLogger("autoeval").info(f"Training on {len(labels):,} images.")
    return classes, class_indices(labels, len(classes), classes)


def _default_epochs(count: int) -> int:
    return max(_DEFAULT_EPOCHS, math.ceil(_FEWEST_DEFAULT_STEPS * min(BATCH_SIZE, count) / count))


def _lenet_preprocessing(
    size: int | None, channels: int, aspect: Aspect, bit_depth: int | None
) -> Preprocessing:
    side = whole_number("size", _LENET_SIDE if size is None else size, 12, 128)
    if side % 4:
        raise InputError(f"LeNet-5 pools twice, so size must be a multiple of 4; got {side}.")
    if channels not in (1, 3):
        raise InputError(f"channels must be 1 or 3; got {channels!r}.")
    return Preprocessing(side, side, int(channels), aspect, bit_depth)
