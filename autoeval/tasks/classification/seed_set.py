"""Reads a classifier's labelled images, and runs the model on them."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Int

from autoeval.core.errors import InputError, listed, report_guess
from autoeval.data.images import Indices
from autoeval.data.labels import Labels, assumed_names, checked_names, class_indices
from autoeval.data.masks import checked_masks
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.subjects import Subjects
from autoeval.io.class_lists import parse_classes
from autoeval.io.data_sets import OpenedDataSet, open_data_set
from autoeval.io.labelled import open_labelled
from autoeval.io.large_sets import hold_images
from autoeval.io.readers import ImageSet, is_path, read_into_memory
from autoeval.io.sources import ImageSource
from autoeval.metrics.counting import LabelledImages
from autoeval.models.inspection import GivenModel
from autoeval.models.logits import ClassScores
from autoeval.models.model import Model
from autoeval.shifts.sampler import SeedImages
from autoeval.tasks.inputs import GivenData, SeedSet


def read_class_seed_set(given: GivenModel, data: GivenData) -> SeedSet:
    if is_path(data.masks):
        raise InputError(
            "Masks in files are for a segmenter, but the model does not return a map for an image."
        )
    opened = _open(given, data)
    report_guess(opened.summary)
    read, convert, subjects = _read(opened, given, data)
    assert read.labels is not None
    model = given.checked_on(read.images, convert, ClassScores(), parse_classes(data.classes))
    model, names_assumed = with_class_names(model, read.labels)
    labels, subject_ids = model.class_indices(read.labels), subjects.subject_ids if subjects else None
    images = SeedImages(convert(read.images), labels, read.masks, subject_ids, model.class_indices)
    return SeedSet(model, images, read, subjects, names_assumed)


def with_class_names(model: Model, labels: Labels) -> tuple[Model, bool]:
    """Gives a model without class names the labels' sorted names, if they fit.

    Also says whether the order of its outputs is a guess. It is one too for folders that are named by
    numbers, which torchvision sorts as text.
    """
    assumed = None if model.class_names else assumed_names(labels, model.classes)
    if not assumed:
        return model, not model.class_names and labels.dtype.kind == "U"
    report_guess(
        f"The model's outputs are taken to be in sorted order: {listed(assumed)}. "
        "To override that, give `classes` or --classes."
    )
    return replace(model, class_names=assumed), True


def read_without_model(given: GivenModel, data: GivenData) -> tuple[SeedImages, Labels]:
    """Reads the seed images without running a model.

    Their labels are indices into the second result, which lists the classes that occur.
    """
    read, convert, subjects = _read(_open(given, data), given, data)
    present, labels = np.unique(np.asarray(read.labels), return_inverse=True)
    classes = parse_classes(data.classes)
    names = given.known_classes(None) if classes is None else checked_names(classes, len(classes))

    def indices_of(named: Labels) -> Int[np.ndarray, " n"]:
        known = present.astype(str)
        if isinstance(names, tuple):
            known, named = (
                np.array(names)[class_indices(each, len(names), names)] for each in (known, named)
            )
        return class_indices(named, len(known), known.tolist())

    subject_ids = subjects.subject_ids if subjects else None
    return SeedImages(convert(read.images), labels, read.masks, subject_ids, indices_of), present


def open_with_classes(model: Model, images: Any, labels: Any) -> LabelledImages:
    return with_class_indices(model, *open_labelled(images, labels, model.class_names))


def with_class_indices(model: Model, source: ImageSource, indices: Indices, labels: Labels) -> LabelledImages:
    """Converts labels to the model's class indices. `labels` line up with `indices`, which are sorted."""
    classes = model.class_indices(labels)
    return LabelledImages(source, indices, lambda read: classes[np.searchsorted(indices, read)])


def _open(given: GivenModel, data: GivenData) -> OpenedDataSet:
    return open_data_set(
        data.images, data.labels, data.groups, given.known_classes(parse_classes(data.classes))
    )


def _read(
    opened: OpenedDataSet, given: GivenModel, data: GivenData
) -> tuple[ImageSet, Preprocessing, Subjects | None]:
    """Reads the images, their preprocessing and their subjects. Masks are converted to the model's size."""
    source, indices, labels, subjects, *_ = opened
    convert = given.preprocessing_for(source)
    hold = hold_images if data.masks is None else read_into_memory
    read = hold(data.images, source, indices, labels, convert, with_masks=data.masks is None)
    masks = read.masks if data.masks is None else data.masks
    read = replace(read, masks=None if masks is None else checked_masks(masks, read.images, convert))
    return read, convert, subjects and subjects[read.indices]
