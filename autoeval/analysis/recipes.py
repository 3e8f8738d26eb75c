"""Shows what a recipe does: `draw_set` draws a set, and `check_recipe` finds ops that change labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from autoeval.core.defaults import DEFAULT_RECIPE
from autoeval.core.errors import InputError, check_int, checked_seed, logged
from autoeval.core.options import ModelOptions, with_keywords
from autoeval.core.storage import PathLike
from autoeval.evaluator.config import LARGEST_SET, Options
from autoeval.io.readers import collected
from autoeval.io.sources import Backgrounds
from autoeval.models.inspection import GivenModel
from autoeval.shifts.recipe import Recipe, as_recipe
from autoeval.shifts.sampler import SampleSet, make_sampler
from autoeval.tasks.choice import choose_task
from autoeval.tasks.class_checks import (
    FEWEST_MOVED,
    FEWEST_TRIED,
    MOST_TRIED,
    TRIED_FOR_A_CLASS,
    Move,
    find_moves,
)
from autoeval.tasks.classification import read_class_seed_set
from autoeval.tasks.task import GivenData, Task


@with_keywords(ModelOptions)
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
    **options: Any,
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
        images: Labelled images, as in `fit`.
        labels: Their labels. By default they are read from `images`.
        recipe: The recipe to check: a built-in recipe's name, a `Recipe`, its dict or a JSON file.
        rules: What each op does to labels, as in `fit`. A move that a rule predicts is not flagged.
        seed: The random seed for picking and shifting the images.
        backgrounds: A folder or a list of photographs, as in `fit`.
        masks: N x H x W foreground masks, as in `fit`.
        classes: The class names in the order of the model's outputs, as in `fit`.
        **options: The keywords that describe the model, as in `fit`.

    Returns:
        The strongest move for each op and pair of classes. The list is empty if nothing is flagged.
    """
    recipe = replace(as_recipe(recipe, rules), balanced=False)
    given = GivenModel.of(model, options)
    seed_set = read_class_seed_set(given, GivenData(collected(images), labels, masks, classes=classes))
    logged(*seed_set.as_read.source.notices)
    sampler = make_sampler(
        recipe,
        seed_set.images._replace(subject_ids=None),
        collected(backgrounds, "backgrounds"),
        checked_seed(seed),
    )
    tried = int(np.clip(TRIED_FOR_A_CLASS * seed_set.model.classes, FEWEST_TRIED, MOST_TRIED))
    if (moves := find_moves(sampler, seed_set.model, tried)) is None:
        raise InputError(
            f"The check needs {FEWEST_MOVED} images of a class that the model gets confidently right."
        )
    return moves


@with_keywords(ModelOptions)
def draw_set(
    images: Any,
    labels: Any,
    number: int,
    *,
    set_size: int | None = None,
    recipe: Recipe | Mapping[str, Any] | PathLike | None = None,
    seed: int = 0,
    backgrounds: Backgrounds = None,
    masks: Any = None,
    model: Any = None,
    groups: Any = None,
    classes: Any = None,
    ignore: Any = None,
    task: str | Task | None = None,
    **options: Any,
) -> SampleSet:
    """Draws one sample set again, exactly as `fit` made it.

    Call it as `draw_set(images, labels, number, **evaluator.settings)`. The other arguments mean what they do
    in `fit`, so pass those that you passed there. For photographs the settings are needed, since the default
    recipe depends on `sets`.

    Args:
        images: The seed set.
        labels: The seed set's labels, or a segmenter's masks.
        number: Which sample set to draw, counted from 0.
        set_size: How many images to draw. A smaller set is the start of a larger one, unless it is a remix.
        recipe: How the sets are shifted.
        seed: The random seed of the sample sets.
        backgrounds: A folder or a list of photographs.
        masks: N x H x W foreground masks.
        model: The model. It is needed only if `fit` converted the images to the model's format.
        groups: Each image's subject. Subjects decide which seed images a set draws from.
        classes: The class names. A classifier needs them only if label rules name the classes differently
            from the labels.
        ignore: Values or colours in a segmenter's masks whose pixels are not counted.
        task: "classification" or "segmentation". By default it is inferred.
        **options: The keywords that describe the model, as in `fit`.

    Returns:
        The set's `images`, `labels` and foreground `masks`, and the names of its `ops` in the order applied.
            A segmenter's `labels` are masks of the model's classes.
    """
    number = check_int("number", number, 0, 2**31 - 1)
    given, labelled = (
        GivenModel.of(model, options),
        GivenData(collected(images), labels, masks, groups, classes, ignore),
    )
    task = choose_task(task, given, labelled, quiet=True)
    count = None if set_size is None else check_int("set_size", set_size, 1, LARGEST_SET)
    asked = Options(set_size=count and max(count, 2), recipe=recipe, seed=seed)
    seed_images, label_values = task.read_for_drawing(given, labelled)
    settings = asked.with_defaults(task, seed_images)
    sampler = make_sampler(settings.recipe, seed_images, collected(backgrounds, "backgrounds"), settings.seed)
    drawn = sampler.draw(number, count or settings.set_size)
    return drawn if label_values is None else replace(drawn, labels=label_values[drawn.labels])
