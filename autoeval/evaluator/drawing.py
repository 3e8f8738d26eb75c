"""Draws a sample set again, to look at."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from autoeval.core.defaults import Aspect, given_or
from autoeval.core.errors import checked_seed, whole_number
from autoeval.core.storage import PathLike
from autoeval.evaluator.settings import LARGEST_SET
from autoeval.io.photographs import Backgrounds
from autoeval.models.inspection import GivenModel, Size
from autoeval.shifts.recipe import Recipe, as_recipe
from autoeval.shifts.sampler import SampleSet, make_sampler
from autoeval.tasks.base import Task
from autoeval.tasks.choice import choose_task
from autoeval.tasks.inputs import GivenData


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
    size: Size = None,
    channels: int | None = None,
    aspect: Aspect | None = None,
    groups: Any = None,
    classes: Any = None,
    ignore: Any = None,
    task: str | Task | None = None,
) -> SampleSet:
    """Draws sample set `number` as `fit` did. Pass it `**evaluator.settings`.

    The arguments are those of `fit`. A smaller set is the start of a larger one. Pass `groups` if `fit` had
    them, and `classes` if label rules name classes in another way than the labels do. `model`, `size`,
    `channels` and `aspect` are needed only where `fit` converted the images.

    Returns:
        The set's `images`, `labels`, foreground `masks` and `ops`. A segmenter's `labels` are masks of the
            model's classes.
    """
    number = whole_number("number", number, 0, 2**31 - 1)
    given, labelled = (
        GivenModel(model, size, channels, aspect),
        GivenData(images, labels, masks, groups, classes, ignore),
    )
    task = choose_task(task, given, labelled, quiet=True)
    set_size = whole_number("set_size", given_or(set_size, task.set_size), 1, LARGEST_SET)
    recipe, seed = as_recipe(given_or(recipe, task.recipe)), checked_seed(seed)
    seed_images, label_values = task.read_for_drawing(given, labelled)
    drawn = make_sampler(recipe, seed_images, backgrounds, seed).draw(number, set_size)
    return drawn if label_values is None else replace(drawn, labels=label_values[drawn.labels])
