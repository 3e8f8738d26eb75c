"""Reads a segmenter's annotated images, and runs the model on them."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from autoeval.core.defaults import given_or
from autoeval.core.errors import InputError, listed, report_guess
from autoeval.core.progress import track
from autoeval.data.labels import background_of, class_indices, is_background
from autoeval.data.subjects import Subjects
from autoeval.io.class_lists import parse_label_names
from autoeval.io.data_sets import summary
from autoeval.io.masks.annotated import images_in, masks_for, open_annotated
from autoeval.io.readers import ImageSet, is_path, open_images, read_into_memory
from autoeval.io.subject_files import read_subjects
from autoeval.metrics.base import Scorer
from autoeval.metrics.counting import LabelledImages, labelled_arrays, measure
from autoeval.models.inspection import GivenModel
from autoeval.models.maps import ClassMaps
from autoeval.models.model import Model
from autoeval.models.outputs import Outputs
from autoeval.representations.masks import CleanMasks
from autoeval.shifts.sampler import SeedImages
from autoeval.tasks.inputs import GivenData, SeedSet

_FEWEST_IMAGES = 2
# Of a whole set's maps, about this many values are kept in memory.
_MOST_VALUES = 2**24


def returns_maps(given: GivenModel, data: GivenData) -> bool:
    return given.returns_maps(given.preprocessing_for(open_images(images_in(data.images, quiet=True))))


def explain_missing_masks(given: GivenModel, data: GivenData) -> None:
    """Raises a clearer error if labels could not be read as classes because the model is a segmenter."""
    try:
        if not returns_maps(given, data):
            return
    except InputError:
        return
    if is_path(data.labels) and not Path(data.labels).exists():
        raise InputError(f"There is no file or folder at {data.labels}.")
    raise InputError(
        "The model returns a map for each image, and a segmenter needs masks. Give the images, "
        "and as `labels` or --masks a folder of masks, a COCO file or an N x H x W array."
    )


def scored_classes(model: Model) -> dict[str, int]:
    """Maps the name of each class but the background to its index."""
    return {name: index for index, name in enumerate(model.class_names or ()) if not is_background(name)}


def read_mask_seed_set(given: GivenModel, data: GivenData) -> SeedSet:
    images, model, read, subjects = read_annotated(given, data)
    assert model is not None
    report_guess(summary(data.images, len(read.images), list(scored_classes(model)), _origin(data), subjects))
    if len(read.images) < _FEWEST_IMAGES:
        raise InputError(f"A segmenter needs at least {_FEWEST_IMAGES} annotated images; got one.")
    if not np.isin(images.labels, list(scored_classes(model).values())).any():
        raise InputError("The masks are empty: at the model's size, no pixel has a label.")
    return SeedSet(model, images, read, subjects)


def read_annotated(
    given: GivenModel, data: GivenData
) -> tuple[SeedImages, Model | None, ImageSet, Subjects | None]:
    """Reads the images and their masks. The model is optional, since `draw_set` may have none."""
    annotated = open_annotated(data.images, masks_for(data.images, data.labels, data.masks))
    source = annotated.source
    subjects = read_subjects(data.images, source, data.groups)
    convert = given.preprocessing_for(source)
    read = read_into_memory(data.images, source, np.arange(len(source)), None, convert)
    assert read.indices is not None
    subjects = subjects and subjects[read.indices]
    model = None
    if given.model is not None:
        model = given.checked_on(read.images, convert, ClassMaps(layout=given.output_layout))
    # Without a background among them, a model's names do not say what the masks' value 0 is.
    recorded = model.class_names if model and any(map(is_background, model.class_names or ())) else None
    classes = given_or(_named_classes(data), recorded)
    masks_of, names = annotated.reader(convert, model.classes if model else None, classes, data.ignore)
    masks = np.concatenate(
        [masks_of(index) for index in track(read.indices[:, None], "Converting the masks")]
    )
    images = SeedImages(
        convert(read.images),
        masks,
        subject_ids=subjects.subject_ids if subjects else None,
        indices_of=partial(class_indices, classes=len(names), names=names),
        background=background_of(names),
    )
    return images, model and replace(model, class_names=names), read, subjects


def open_with_masks(model: Model, data: GivenData) -> LabelledImages:
    annotated = open_annotated(data.images, masks_for(data.images, data.labels, None))
    classes = given_or(_named_classes(data), model.class_names)
    masks_of, names = annotated.reader(model.preprocessing, model.classes, classes, data.ignore)
    if names != model.class_names:
        raise InputError(f"The classes must be the evaluator's: {listed(model.class_names or ())}.")
    return LabelledImages(annotated.source, np.arange(len(annotated.source)), masks_of)


def run_on_masks(seed_set: SeedSet, scorer: Scorer, train: ImageSet | None) -> CleanMasks:
    model, (images, masks, *_) = seed_set.model, seed_set.images

    def coarse(maps: Any, count: int) -> Any:
        """Subsamples the pixels, so that the maps of `count` images fit in memory."""
        step = math.ceil(math.sqrt(count * maps.shape[1] * maps.shape[2] * model.classes / _MOST_VALUES))
        return maps[:, ::step, ::step].copy()

    def outputs_on(read: ImageSet, what: str) -> Outputs:
        def thinned(batch: Outputs) -> Outputs:
            return replace(batch, pixels=coarse(batch.pixels, len(read.images)))

        return model.outputs(read.images, what, read.name_of, thinned)

    outputs, labels = outputs_on(seed_set.as_read, "the labelled images"), coarse(masks, len(masks))
    pixel_shares = np.bincount(labels.ravel(), minlength=model.classes)[: model.classes] / labels.size
    return CleanMasks(
        outputs,
        labels,
        outputs if train is None else outputs_on(train, "the training images"),
        measure(model, scorer, labelled_arrays(images, masks)),
        pixel_shares.astype(np.float32),
        scored=np.array(list(scored_classes(model).values())),
    )


def _origin(data: GivenData) -> str:
    masks = masks_for(data.images, data.labels, data.masks)
    return f"the masks in {masks}" if is_path(masks) else "the masks"


def _named_classes(data: GivenData) -> Any:
    return parse_label_names("--classes", data.classes) if isinstance(data.classes, str) else data.classes
