"""`check_recipe`: tries each op of a recipe alone, to find those that change labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from autoeval.core.defaults import DEFAULT_RECIPE, Aspect
from autoeval.core.errors import InputError, announced, checked_seed
from autoeval.core.storage import PathLike
from autoeval.io.photographs import Backgrounds
from autoeval.models.inspection import Size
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
from autoeval.tasks.classification.seed_set import read_seed_set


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
) -> list[Move]:
    """Try each op alone, at both ends of its range, on images that the model gets confidently right.

    A move means that the op changes the label, or that the model fails under it: look at the images to tell.
    The arguments are those of `fit`.
    """
    recipe = replace(as_recipe(recipe, rules), balanced=False)
    given = read_seed_set(model, images, labels, masks, classes, size, channels, aspect)
    announced(*given.notices)
    sampler = make_sampler(
        recipe,
        given.images,
        given.labels,
        given.masks,
        backgrounds,
        checked_seed(seed),
        indices_of=given.classifier.class_indices,
    )
    tried = int(np.clip(TRIED_FOR_A_CLASS * given.classifier.classes, FEWEST_TRIED, MOST_TRIED))
    if (moves := find_moves(sampler, given.classifier, tried)) is None:
        raise InputError(
            f"The check needs {FEWEST_MOVED} images of a class that the model gets confidently right."
        )
    return moves
