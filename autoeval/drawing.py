"""Draws a sample set again, to look at."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Int

from autoeval.data.labels import Labels, checked_names, class_indices
from autoeval.data.masks import checked_masks
from autoeval.data.photographs import Backgrounds
from autoeval.data.readers import in_memory, open_labelled
from autoeval.data.subject_files import read_subjects
from autoeval.defaults import DEFAULT_RECIPE, DEFAULT_SET_SIZE, Aspect
from autoeval.errors import checked_seed, whole_number
from autoeval.models.inspection import Size, preprocessing_for
from autoeval.preparation import LARGEST_SET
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
    model: Any = None,
    size: Size = None,
    channels: int | None = None,
    aspect: Aspect | None = None,
    groups: Any = None,
    classes: Any = None,
) -> SampleSet:
    """Draw sample set `number` as `fit` did with these `settings`. A smaller set is a larger one's start.

    groups: as in `fit`, where they decide which images a set draws on.
    classes: as in `fit`; needed only where label rules name classes that the labels number, or the reverse.
    model, size, channels, aspect: as in `fit`; needed only where `fit` converted the images.
    """
    number = whole_number("number", number, 0, 2**31 - 1)
    set_size = whole_number("set_size", set_size, 1, LARGEST_SET)
    given, (source, indices, labels) = labels, open_labelled(images, labels)
    subjects = read_subjects(images, source, groups, given)
    convert = preprocessing_for(model, source, size, channels, aspect)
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

    sampler = make_sampler(
        as_recipe(recipe),
        convert(read.images),
        indices,
        masks,
        backgrounds,
        checked_seed(seed),
        subjects[read.indices].units if subjects else None,
        indices_of,
    )
    drawn = sampler.draw(number, set_size)
    return replace(drawn, labels=present[drawn.labels])
