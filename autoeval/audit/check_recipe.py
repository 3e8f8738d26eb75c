"""`check_recipe`: tries each op of a recipe alone, to find those that change labels."""

from collections.abc import Mapping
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
) -> list[Move]:
    """Try each op alone, at both ends of its range, on images that the model gets confidently right.

    A move means that the op changes the label, or that the model fails under it: look at the images to tell.
    The arguments are those of `fit`.
    """
    recipe = replace(as_recipe(recipe, rules), balanced=False)
    given = GivenModel(model, size, channels, aspect, on_host, returns)
    seed_set = read_class_seed_set(given, GivenData(images, labels, masks, classes=classes))
    logged(*seed_set.notices)
    sampler = make_sampler(
        recipe, seed_set.images._replace(subject_ids=None), backgrounds, checked_seed(seed)
    )
    tried = int(np.clip(TRIED_FOR_A_CLASS * seed_set.model.classes, FEWEST_TRIED, MOST_TRIED))
    if (moves := find_moves(sampler, seed_set.model, tried)) is None:
        raise InputError(
            f"The check needs {FEWEST_MOVED} images of a class that the model gets confidently right."
        )
    return moves
