"""From a model and labelled images to an evaluator."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from autoeval.data.images import checked_images
from autoeval.data.labels import checked_labels
from autoeval.data.masks import checked_masks
from autoeval.data.photographs import Backgrounds
from autoeval.data.preprocessing import Aspect, Preprocessing
from autoeval.data.readers import as_images
from autoeval.doubts import doubt_seed_accuracy
from autoeval.errors import checked_seed, whole_number
from autoeval.estimators.base import Estimator
from autoeval.estimators.selection import fit_estimators
from autoeval.evaluator import Evaluator
from autoeval.fitted import Facts, Fitted
from autoeval.metaset.generate import compile_rows, generate_table
from autoeval.metaset.table import select_rows
from autoeval.methods import with_built_ins
from autoeval.models.classifier import Model, classifier_for
from autoeval.models.fingerprint import take_fingerprint
from autoeval.representations.base import Clean, Representation
from autoeval.representations.streaming import fit_reducer
from autoeval.shifts.plan import VALIDATION_EVERY
from autoeval.shifts.recipe import Recipe, as_recipe
from autoeval.shifts.sampler import SampleSet, make_sampler
from autoeval.storage import PathLike

DEFAULT_SETS = 1000
DEFAULT_SET_SIZE = 500
DEFAULT_RECIPE = "paper"

_MOST_SETS = 100_000
_LARGEST_SET = 1_000_000

# Anchors are unshifted sets among the training rows. Without them, a clean target would be an extrapolation.
# They stay out of the validation sets and the reported meta-set, whose figures they would flatter.
_SETS_FOR_EACH_ANCHOR = 40
_FEWEST_ANCHORS = 4

_log = logging.getLogger("autoeval")


def fit(
    model: Model,
    images: Any,
    labels: Any,
    *,
    sets: int = DEFAULT_SETS,
    set_size: int = DEFAULT_SET_SIZE,
    recipe: Recipe | Mapping[str, Any] | PathLike = DEFAULT_RECIPE,
    seed: int = 0,
    train: Any = None,
    backgrounds: Backgrounds = None,
    masks: Any = None,
    aspect: Aspect | None = None,
    representations: Sequence[Representation] = (),
    estimators: Sequence[Estimator] = (),
) -> Evaluator:
    """Learn to estimate `model`'s accuracy from shifted copies of labelled images it was not trained on.

    model: a JAX callable from float32 N x H x W x C images in [0, 1] to logits or (logits, features).
    sets: the number of sample sets. Every fourth is a validation set.
    train: the model's training images, to measure distances to. Without them, `images` serve.
    backgrounds: a folder or a list of photographs. Without them, scikit-learn's two serve.
    masks: N x H x W foreground masks. Without them, they are derived for images on a plain ground.
    aspect: how targets of another aspect ratio are converted: "stretch", "crop" or "pad".
    representations, estimators: your own, in addition to the built-in ones.
    """
    sets = whole_number("sets", sets, VALIDATION_EVERY, _MOST_SETS)
    set_size = whole_number("set_size", set_size, 2, _LARGEST_SET)
    seed, recipe = checked_seed(seed), as_recipe(recipe)
    methods = with_built_ins(representations, estimators)
    images = checked_images(images)
    labels = checked_labels(labels, len(images))
    classifier = classifier_for(model, images, aspect)
    labels = classifier.class_indices(labels)
    masks = None if masks is None else checked_masks(masks, images, classifier.preprocessing)
    images = classifier.preprocessing(images)
    train = None if train is None else as_images(train, classifier.preprocessing, "training images")
    sampler = make_sampler(recipe, images, labels, masks, backgrounds, seed)

    outputs = classifier.outputs(images, "the labelled images")
    classes, accuracy = outputs.logits.shape[1], float(np.mean(outputs.logits.argmax(axis=1) == labels))
    notices = (*doubt_seed_accuracy(accuracy, classes), *sampler.notices)
    for notice in notices:
        _log.warning(notice.message)
    fingerprint = take_fingerprint(classifier, images, labels)

    train_outputs = outputs if train is None else classifier.outputs(train, "the training images")
    reducer = fit_reducer(methods.representations, Clean(outputs, labels, train_outputs))
    anchors = max(_FEWEST_ANCHORS, sets // _SETS_FOR_EACH_ANCHOR)
    table = generate_table(compile_rows(sampler, classifier, reducer, set_size), range(-anchors, sets))
    states, errors = fit_estimators(methods.estimators, table, jax.random.key(seed))

    class_mix = (np.bincount(labels, minlength=classes) / len(labels)).tolist()
    best = min(errors, key=errors.__getitem__)
    facts = Facts(recipe.to_dict(), seed, set_size, accuracy, class_mix, errors, best)
    table = replace(table, columns={name: v for name, v in table.columns.items() if name != "covariance"})
    table = select_rows(table, table.numbers >= 0)
    return Evaluator(Fitted(classifier, fingerprint, methods, reducer.states, states, table, facts, notices))


def draw_set(
    images: Any,
    labels: Any,
    number: int,
    *,
    set_size: int = DEFAULT_SET_SIZE,
    recipe: Recipe | Mapping[str, Any] | PathLike = DEFAULT_RECIPE,
    seed: int = 0,
    backgrounds: Backgrounds = None,
    masks: Any = None,
    model: Model | None = None,
) -> SampleSet:
    """Draw sample set `number` as `fit` does with the same arguments. A smaller set is a larger one's start.

    model: needed only for a model made by `train`, whose size or channels differ from those of `images`.
    """
    number = whole_number("number", number, 0, 2**31 - 1)
    set_size = whole_number("set_size", set_size, 1, _LARGEST_SET)
    images = checked_images(images)
    labels = checked_labels(labels, len(images))
    height, width, channels = images.shape[1:]
    convert = classifier_for(model, images).preprocessing if model else Preprocessing(height, width, channels)
    masks = None if masks is None else checked_masks(masks, images, convert)
    positions = np.arange(len(images))
    sampler = make_sampler(
        as_recipe(recipe), convert(images), positions, masks, backgrounds, checked_seed(seed)
    )
    drawn = sampler.draw(number, set_size)
    return replace(drawn, labels=labels[drawn.labels])
