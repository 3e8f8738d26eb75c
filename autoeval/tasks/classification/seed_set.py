"""The labelled seed set, read in the form that its model takes."""

from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from autoeval.core.defaults import Aspect
from autoeval.core.errors import InputError, Notice
from autoeval.data.balance import class_by_class
from autoeval.data.images import Images
from autoeval.data.labels import assumed_names
from autoeval.data.masks import Masks, checked_masks
from autoeval.data.sampling import sample_order
from autoeval.data.subjects import Subjects
from autoeval.io.readers import in_memory, is_path, open_labelled
from autoeval.io.subject_files import read_subjects
from autoeval.models.classifier import Classifier
from autoeval.models.inspection import Size, classifier_for, preprocessing_for
from autoeval.representations.base import Clean
from autoeval.tasks.request import Request


@dataclass(frozen=True, eq=False)
class SeedSet:
    """`images` are the `given` ones, converted. With `names_assumed`, only sorting ordered the classes."""

    classifier: Classifier
    given: Images
    images: Images
    labels: Int[np.ndarray, " n *pixels"]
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


def read_seed_labels(request: Request) -> SeedSet:
    if request.ignore is not None:
        raise InputError("`ignore` or --ignore names values in a segmenter's masks, and there are none.")
    if is_path(request.masks):
        raise InputError(
            "Masks in files are for a segmenter, but the model does not return a map for an image."
        )
    given = (request.model, request.images, request.labels, request.masks, request.classes)
    return read_seed_set(*given, request.size, request.channels, request.aspect, request.groups)


def clean_outputs(
    classifier: Classifier,
    images: Images,
    labels: Int[np.ndarray, " n"],
    train: Images | None,
    balanced: bool,
) -> Clean:
    outputs, copies = classifier.outputs(images, "the labelled images"), np.ones(len(labels), int)
    if balanced:
        rows = class_by_class(sample_order(len(labels)), labels)
        outputs, labels, copies = (
            jax.tree.map(itemgetter(rows), outputs),
            labels[rows],
            np.bincount(rows)[rows],
        )
    reference = outputs if train is None else classifier.outputs(train, "the training images")
    return Clean(outputs, labels, reference, copies)
