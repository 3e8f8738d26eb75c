"""A segmenter's seed set, and how the model does on it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from autoeval.core.compilation import tuned_jit
from autoeval.core.errors import InputError, Notice, listed
from autoeval.data.images import Images, Indices
from autoeval.data.masks import Annotations
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.subjects import Subjects
from autoeval.io.masks.annotated import images_in, masks_for, open_annotated
from autoeval.io.readers import ImageSet, in_memory, is_path, open_images
from autoeval.io.sources import ImageSource
from autoeval.io.subject_files import read_subjects
from autoeval.models.classifier import Classifier, is_finite, require_finite
from autoeval.models.inspection import classifier_for, preprocessing_for
from autoeval.models.segmenter import Segmenter, returns_maps
from autoeval.representations.masks import CleanMasks
from autoeval.tasks.classification.seed_set import SeedSet
from autoeval.tasks.request import Request

_FEWEST_IMAGES = 2
_LOW_DICE = 0.3

# What another order of the classes must add to their Dice.
_LEAST_GAIN = 0.4


class AnnotatedSet(NamedTuple):
    """`masks` index `names`, and have the size that `convert` gives. `draw_set` may have no model."""

    read: ImageSet
    convert: Preprocessing
    segmenter: Classifier | None
    masks: Annotations
    names: tuple[str, ...]
    subjects: Subjects | None


def is_for_a_segmenter(request: Request) -> bool:
    """A classifier can have masks too, so the model decides."""
    return masks_for(request.images, request.labels, request.masks) is not None and _returns_maps(request)


def explain_missing_masks(request: Request) -> None:
    """For labels that could not be read as a classifier's."""
    try:
        lacking = _returns_maps(request)
    except InputError:
        return
    if lacking:
        typo = is_path(request.labels) and not Path(request.labels).exists()
        raise InputError(
            f"There is no file or folder at {request.labels}."
            if typo
            else "The model returns a map for each image, and a segmenter needs masks. Give the images, "
            "and as `labels` or --masks a folder of masks, a COCO file or an N x H x W array."
        )


def _returns_maps(request: Request) -> bool:
    source = open_images(images_in(request.images))
    convert = preprocessing_for(request.model, source, request.size, request.channels, request.aspect)
    return returns_maps(request.model, convert)


def read_seed_masks(request: Request) -> SeedSet:
    unused = {"second_model": request.second_model is not None, "balanced": request.balanced}
    for name, given in (unused | {"extra_scores": request.extra_scores}).items():
        if given:
            raise InputError(f"`{name}` is for classifiers, and the model is a segmenter.")
    read, convert, segmenter, masks, names, subjects = read_annotated(request)
    assert isinstance(segmenter, Segmenter)
    if len(read.images) < _FEWEST_IMAGES:
        raise InputError(f"A segmenter needs at least {_FEWEST_IMAGES} annotated images; got one.")
    segmenter = replace(segmenter, class_names=names)
    if not any((masks == label).any() for label in segmenter.scored.values()):
        raise InputError("The masks are empty: at the model's size, no pixel has a label.")
    return SeedSet(segmenter, read.images, convert(read.images), masks, None, subjects, False, read.notices)


def read_annotated(request: Request) -> AnnotatedSet:
    annotated = open_annotated(request.images, masks_for(request.images, request.labels, request.masks))
    source, model = annotated.source, request.model
    subjects = read_subjects(request.images, source, request.groups)
    convert = preprocessing_for(model, source, request.size, request.channels, request.aspect)
    read = in_memory(request.images, source, np.arange(len(source)), None, convert)
    assert read.indices is not None
    segmenter = None if model is None else classifier_for(model, read.images, convert, kind=Segmenter)
    outputs = None if segmenter is None else segmenter.classes
    masks, names = annotated.read(read.indices, convert, outputs, request.classes, request.ignore)
    return AnnotatedSet(read, convert, segmenter, masks, names, subjects and subjects[read.indices])


def outcomes_by_image(
    segmenter: Segmenter, source: ImageSource, indices: Indices, masks: Annotations
) -> Float[np.ndarray, "n labels 3"]:
    """Each image's `outcomes`. `masks` are those of the `indices`, which can all be read."""
    count, outcomes, failures = tuned_jit(segmenter.outcomes), [], 0
    for number, (read, batch) in enumerate(segmenter.batches(source, indices)):
        outputs, places = segmenter.run(batch), number * len(batch) + np.arange(len(batch))
        failures += int(np.sum(~is_finite(outputs)[: len(read)]))
        outcomes.append(np.asarray(count(outputs, masks[places.clip(max=len(masks) - 1)]))[: len(read)])
    require_finite(failures, "the images")
    return np.concatenate(outcomes)


def clean_masks(
    segmenter: Any, images: Images, masks: Annotations, train: Images | None, _: bool
) -> CleanMasks:
    outputs = segmenter.outputs(images, "the labelled images")
    return CleanMasks(
        outputs,
        segmenter.thinned(masks, len(masks)),
        outputs if train is None else segmenter.outputs(train, "the training images"),
        scored=np.array(list(segmenter.scored.values())),
        dice=segmenter.measure(
            outcomes_by_image(segmenter, open_images(images), np.arange(len(images)), masks)
        ),
    )


def doubt_seed_masks(clean: Any, names: Any, _: bool) -> Iterator[Notice]:
    _require_best_order(np.asarray(clean.seed.pixels).argmax(axis=3), clean.labels, names)
    found = zip(clean.scored, clean.dice, strict=True)
    if low := [f"{dice:.2f} for {names[label]}" for label, dice in found if dice < _LOW_DICE]:
        yield Notice(
            "low_seed_accuracy",
            f"On the annotated images, the model's Dice is only {listed(low)}. Check the order of the "
            "classes, that each mask is its image's, and the preprocessing: the model gets RGB or grey "
            "images in 0..1, with channels last.",
        )


def _require_best_order(predicted: Annotations, masks: Annotations, names: Sequence[str]) -> None:
    from scipy.optimize import linear_sum_assignment  # slow to import, and only `fit` needs it

    count = len(names)
    pairs = (predicted * count + masks)[masks < count]
    shared = np.bincount(pairs, minlength=count**2).reshape(count, count)
    dice = 2 * shared / np.maximum(shared.sum(axis=0) + shared.sum(axis=1, keepdims=True), 1)
    order = linear_sum_assignment(dice + _LEAST_GAIN * np.eye(count), maximize=True)[1]
    moved = np.flatnonzero(order != np.arange(count))
    if len(moved) and dice[moved, order[moved]].min() > _LOW_DICE:
        better = listed([names[index] for index in order], 100)
        raise InputError(
            f"The model fits the masks much better if its outputs stand for {better}. Give `classes` or "
            "--classes in the outputs' order, each with its value in the masks, as in 2=vein,1=artery."
        )
