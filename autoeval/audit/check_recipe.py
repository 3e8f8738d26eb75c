"""`check_recipe`: tries each op of a recipe alone, to find those that change labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autoeval.core.defaults import DEFAULT_RECIPE, Aspect, Returns
from autoeval.core.errors import InputError, checked_seed, logged
from autoeval.core.storage import PathLike
from autoeval.io.photographs import Backgrounds
from autoeval.models.inspection import GivenModel, Size
from autoeval.shifts.recipe import Recipe, as_recipe
from autoeval.shifts.sampler import make_sampler
from autoeval.tasks.classification.label_rules import (
    FEWEST_MOVED,
    FEWEST_TRIED,
    MOST_TRIED,
    TRIED_FOR_A_CLASS,
    Move,
    find_moves,
)
from autoeval.tasks.classification.seed_set import read_class_seed_set
from autoeval.tasks.inputs import GivenData


def check_recipe(
    model: Any,
    images: Any,
    labels: Any = None,
    *,
    recipe: Recipe | Mapping[str, Any] | PathLike = DEFAULT_RECIPE,
    rules: Mapping[str, Any] | None = None,
    seed: int = 0,
    backgrounds: Backgrounds = None,
    masks: Any = None,
    classes: Any = None,
    size: Size = None,
    channels: int | None = None,
    aspect: Aspect | None = None,
    on_host: bool | None = None,
    returns: Returns | None = None,
    bit_depth: int | None = None,
    batch_size: int | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
) -> list[Move]:
    """Finds the ops of a recipe that may change a classifier's labels.

    Each op is tried alone, at both ends of its range, on 500 to 5,000 images, or on all if there are fewer.
    Only images that the model gets right with 80% confidence count. A class is flagged if at least 60% of its
    images, and at least eight, move as confidently to one other class, to which at most 15% of the remaining
    classes' images go.

    A move means either that the op changes the label or that the model fails under it. Look at the images to
    tell which.

    Args:
        model: The classifier, as in `fit`.
        images: Labelled images, as an array or a path.
        labels: Their labels. By default they are read from the path in `images`.
        recipe: The recipe to check: a built-in recipe's name, a `Recipe`, its dict or a JSON file.
        rules: What each op does to labels, as in `fit`. A move that a rule predicts is not flagged.
        seed: The random seed for picking and shifting the images.
        backgrounds: A folder or a list of photographs, as in `fit`.
        masks: N x H x W foreground masks, as in `fit`.
        classes: The class names in the order of the model's outputs, as in `fit`.
        size: The side, or the (height, width), of the model's input, as in `fit`.
        channels: The 1 or 3 channels that the model takes, as in `fit`.
        aspect: How images of another aspect ratio are converted, as in `fit`.
        on_host: True never traces the model, and False compiles it even if it has state, as in `fit`.
        returns: Whether the model's scores are "logits" or "probabilities". By default, this is inferred.
        bit_depth: How many bits of 16-bit image files are in use, as in `fit`.
        batch_size: How many images the model gets at once, as in `fit`.
        mean: The mean that the model's input is normalised by, as in `fit`.
        std: The standard deviation that goes with it.

    Returns:
        The strongest move for each op and pair of classes. The list is empty if nothing is flagged.
    """
    recipe = replace(as_recipe(recipe, rules), balanced=False)
    given = GivenModel(
        model,
        size,
        channels,
        aspect,
        on_host,
        returns,
        bit_depth=bit_depth,
        batch_size=batch_size,
        mean=mean,
        std=std,
    )
    seed_set = read_class_seed_set(given, GivenData(images, labels, masks, classes=classes))
    logged(*seed_set.as_read.notices)
    sampler = make_sampler(
        recipe, seed_set.images._replace(subject_ids=None), backgrounds, checked_seed(seed)
    )
    tried = int(np.clip(TRIED_FOR_A_CLASS * seed_set.model.classes, FEWEST_TRIED, MOST_TRIED))
    if (moves := find_moves(sampler, seed_set.model, tried)) is None:
        raise InputError(
            f"The check needs {FEWEST_MOVED} images of a class that the model gets confidently right."
        )
    return moves
