"""Draws a sample set again, to look at."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from autoeval.data.images import checked_images
from autoeval.data.labels import checked_labels
from autoeval.data.masks import checked_masks
from autoeval.data.photographs import Backgrounds
from autoeval.data.preprocessing import Preprocessing
from autoeval.errors import checked_seed, whole_number
from autoeval.models.classifier import Model, classifier_for
from autoeval.preparation import DEFAULT_RECIPE, DEFAULT_SET_SIZE, LARGEST_SET
from autoeval.shifts.recipe import Recipe, as_recipe
from autoeval.shifts.sampler import SampleSet, make_sampler
from autoeval.storage import PathLike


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
    """Draw sample set `number` as `fit` did with these `settings`. A smaller set is a larger one's start.

    model: needed only for a model made by `train`, whose size or channels differ from those of `images`.
    """
    number = whole_number("number", number, 0, 2**31 - 1)
    set_size = whole_number("set_size", set_size, 1, LARGEST_SET)
    images = checked_images(images)
    labels = checked_labels(labels, len(images))
    height, width, channels = images.shape[1:]
    convert = classifier_for(model, images).preprocessing if model else Preprocessing(height, width, channels)
    masks = None if masks is None else checked_masks(masks, images, convert)
    classes, indices = np.unique(labels, return_inverse=True)
    sampler = make_sampler(
        as_recipe(recipe), convert(images), indices, masks, backgrounds, checked_seed(seed)
    )
    drawn = sampler.draw(number, set_size)
    return replace(drawn, labels=classes[drawn.labels])
