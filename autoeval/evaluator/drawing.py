"""Draws a sample set again, to look at."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Int

from autoeval.core.defaults import Aspect, given_or
from autoeval.core.errors import checked_seed, whole_number
from autoeval.core.storage import PathLike
from autoeval.data.labels import Labels, background_of, checked_names, class_indices
from autoeval.data.masks import checked_masks
from autoeval.evaluator.preparation import LARGEST_SET
from autoeval.io.masks.annotated import masks_for
from autoeval.io.photographs import Backgrounds
from autoeval.io.readers import in_memory, open_labelled
from autoeval.io.subject_files import read_subjects
from autoeval.models.inspection import Size, preprocessing_for
from autoeval.shifts.recipe import Recipe, as_recipe
from autoeval.shifts.sampler import Sampler, SampleSet, make_sampler
from autoeval.tasks.measures import ACCURACY, DICE, measure_for
from autoeval.tasks.request import Request
from autoeval.tasks.segmentation.seed_set import read_annotated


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
) -> SampleSet:
    """Draw sample set `number` as `fit` did with these `settings`. A smaller set is a larger one's start.

    groups: as in `fit`, where they decide which images a set draws on.
    classes: as in `fit`; needed only where label rules name classes that the labels number, or the reverse.
    model, size, channels, aspect: as in `fit`; needed only where `fit` converted the images.
    ignore: as in `fit`. With masks for `labels`, the set's `labels` are masks of the model's classes.
    """
    number = whole_number("number", number, 0, 2**31 - 1)
    given = Request(model, images, labels, masks=masks, groups=groups, classes=classes, ignore=ignore)
    given = replace(given, size=size, channels=channels, aspect=aspect)
    measure = DICE if model is None and masks_for(None, labels, None) is not None else ACCURACY
    measure = measure if model is None else measure_for(given)
    set_size = whole_number("set_size", given_or(set_size, measure.set_size), 1, LARGEST_SET)
    sampler_for = partial(
        make_sampler,
        as_recipe(given_or(recipe, measure.recipe)),
        backgrounds=backgrounds,
        seed=checked_seed(seed),
    )
    return (_draw_with_masks if measure is DICE else _draw_with_labels)(given, sampler_for, number, set_size)


def _draw_with_masks(
    given: Request, sampler_for: Callable[..., Sampler], number: int, count: int
) -> SampleSet:
    read, convert, _, masks, names, subjects = read_annotated(given)
    sampler = sampler_for(
        convert(read.images),
        masks,
        None,
        units=subjects.units if subjects else None,
        indices_of=partial(class_indices, classes=len(names), names=names),
        background=background_of(names),
    )
    return sampler.draw(number, count)


def _draw_with_labels(
    request: Request, sampler_for: Callable[..., Sampler], number: int, set_size: int
) -> SampleSet:
    images, labels, masks, groups = request.images, request.labels, request.masks, request.groups
    model, classes = request.model, request.classes
    given, (source, indices, labels) = labels, open_labelled(images, labels)
    subjects = read_subjects(images, source, groups, given)
    convert = preprocessing_for(model, source, request.size, request.channels, request.aspect)
    read = in_memory(images, source, indices, labels, convert, with_masks=masks is None)
    masks = read.masks if masks is None else masks
    masks = None if masks is None else checked_masks(masks, read.images, convert)
    present, indices = np.unique(np.asarray(read.labels), return_inverse=True)
    names = getattr(model, "classes", None) if classes is None else checked_names(classes, len(classes))

    def indices_of(named: Labels) -> Int[np.ndarray, " n"]:
        known = present.astype(str)
        if isinstance(names, tuple):
            known, named = (
                np.array(names)[class_indices(each, len(names), names)] for each in (known, named)
            )
        return class_indices(named, len(known), known.tolist())

    units = subjects[read.indices].units if subjects else None
    sampler = sampler_for(convert(read.images), indices, masks, units=units, indices_of=indices_of)
    drawn = sampler.draw(number, set_size)
    return replace(drawn, labels=present[drawn.labels])
