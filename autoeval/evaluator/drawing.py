"""`draw_set`: draws a sample set again, so that the user can look at it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from autoeval.core.defaults import Aspect, Layout, Returns
from autoeval.core.errors import whole_number
from autoeval.core.storage import PathLike
from autoeval.evaluator.settings import LARGEST_SET, GivenSettings
from autoeval.io.photographs import Backgrounds
from autoeval.models.inspection import GivenModel, Size
from autoeval.shifts.recipe import Recipe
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
    bit_depth: int | None = None,
    on_host: bool | None = None,
    returns: Returns | None = None,
    output_layout: Layout | None = None,
    batch_size: int | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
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
        size: The size that `fit` converted the images to.
        channels: The number of channels that `fit` converted the images to.
        aspect: How `fit` converted images of another aspect ratio.
        groups: Each image's subject. Subjects decide which seed images a set draws from.
        classes: The class names. A classifier needs them only if label rules name the classes differently
            from the labels.
        ignore: Values or colours in a segmenter's masks whose pixels are not counted.
        task: "classification" or "segmentation". By default it is inferred.
        bit_depth: How many bits of 16-bit image files are in use, as in `fit`.
        on_host: Whether the model is never traced, as in `fit`.
        returns: Whether the model's scores are "logits" or "probabilities", as in `fit`.
        output_layout: Where a segmenter's maps have their channels, as in `fit`.
        batch_size: How many images the model gets at once, as in `fit`.
        mean: The mean that the model's input is normalised by, as in `fit`.
        std: The standard deviation that goes with it.

    Returns:
        The set's `images`, `labels` and foreground `masks`, and the names of its `ops` in the order applied.
            A segmenter's `labels` are masks of the model's classes.
    """
    number = whole_number("number", number, 0, 2**31 - 1)
    given, labelled = (
        GivenModel(
            model,
            size,
            channels,
            aspect,
            on_host,
            returns,
            output_layout,
            bit_depth=bit_depth,
            batch_size=batch_size,
            mean=mean,
            std=std,
        ),
        GivenData(images, labels, masks, groups, classes, ignore),
    )
    task = choose_task(task, given, labelled, quiet=True)
    count = None if set_size is None else whole_number("set_size", set_size, 1, LARGEST_SET)
    asked = GivenSettings(None, count and max(count, 2), recipe, seed)
    seed_images, label_values = task.read_for_drawing(given, labelled)
    settings = asked.with_defaults(task, seed_images, {})
    sampler = make_sampler(settings.recipe, seed_images, backgrounds, settings.seed)
    drawn = sampler.draw(number, count or settings.set_size)
    return drawn if label_values is None else replace(drawn, labels=label_values[drawn.labels])
