"""The labelled seed set, read in the form that its model takes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Int

from autoeval.data.images import Images
from autoeval.data.labels import assumed_names
from autoeval.data.masks import Masks, checked_masks
from autoeval.data.readers import in_memory, open_labelled
from autoeval.data.subject_files import read_subjects
from autoeval.data.subjects import Subjects
from autoeval.defaults import Aspect
from autoeval.errors import Notice
from autoeval.models.classifier import Classifier
from autoeval.models.inspection import Size, classifier_for, preprocessing_for


@dataclass(frozen=True, eq=False)
class SeedSet:
    """`images` are the `given` ones, converted. With `names_assumed`, only sorting ordered the classes."""

    classifier: Classifier
    given: Images
    images: Images
    labels: Int[np.ndarray, " n"]
    masks: Masks | None
    subjects: Subjects | None
    names_assumed: bool
    notices: tuple[Notice, ...]


def read_seed_set(
    model: Any,
    images: Any,
    labels: Any,
    masks: Any,
    classes: Any,
    size: Size,
    channels: int | None,
    aspect: Aspect | None,
    groups: Any = None,
) -> SeedSet:
    source, indices, found = open_labelled(images, labels, classes)
    subjects = read_subjects(images, source, groups, labels)
    convert = preprocessing_for(model, source, size, channels, aspect)
    read = in_memory(images, source, indices, found, convert, with_masks=masks is None)
    assert read.labels is not None
    classifier = classifier_for(model, read.images, convert, classes)
    assumed = None if classifier.class_names else assumed_names(read.labels, classifier.classes)
    if assumed:
        classifier = replace(classifier, class_names=assumed)
    masks = read.masks if masks is None else masks
    return SeedSet(
        classifier,
        read.images,
        convert(read.images),
        classifier.class_indices(read.labels),
        None if masks is None else checked_masks(masks, read.images, convert),
        subjects and subjects[read.indices],
        assumed is not None,
        read.notices,
    )
