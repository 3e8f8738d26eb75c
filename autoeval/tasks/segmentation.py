"""The segmentation task: a segmenter's annotated images, its warnings and its default methods."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from jaxtyping import Float

from autoeval.core import defaults
from autoeval.core.defaults import with_default
from autoeval.core.errors import InputError, Notice, listed, report_guess
from autoeval.core.loops import track
from autoeval.core.paths import as_path, is_path
from autoeval.core.storage import Arrays
from autoeval.data.labels import background_of, class_indices, is_background
from autoeval.data.preprocessing import Annotations
from autoeval.data.thumbnails import LABEL_COLOURS, prediction_picture
from autoeval.io.class_names import parse_label_names
from autoeval.io.dataset import Dataset, HeldImages, hold
from autoeval.io.labelled import read_subjects, summary
from autoeval.io.masks.pairs import images_in, masks_for, open_annotated
from autoeval.io.readers import open_images
from autoeval.io.sources import ArrayImages, ImageSource
from autoeval.metaset.representation import Clean
from autoeval.metaset.table import Table
from autoeval.methods.builtin import Methods
from autoeval.methods.dice import (
    CALIBRATED_SOFT_DICE,
    EXPECTED_COUNTS,
    MASK_SIGNALS,
    PREDICTED_AREA,
    SOFT_DICE,
    CleanMasks,
    dice_estimators,
    image_scatter,
    mask_set_scores,
)
from autoeval.methods.estimator import ImageEstimates
from autoeval.methods.paper import FRECHET_DISTANCE
from autoeval.methods.tuning import Tuning
from autoeval.metrics.metric import DICE, Scorer, count_mask_pixels, measure
from autoeval.models.inspection import GivenModel
from autoeval.models.model import MAIN, Model, outputs_of, run
from autoeval.models.outputs import ClassMaps, Outputs
from autoeval.shifts.sampler import SeedImages
from autoeval.tasks.task import (
    FOR_SEGMENTERS,
    Assessment,
    Findings,
    GivenData,
    LikelyError,
    RankedImage,
    SeedSet,
    Target,
    Task,
)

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
    if is_path(data.labels) and not as_path(data.labels).exists():
        raise InputError(f"There is no file or folder at {data.labels}.")
    raise InputError(
        "The model returns a map for each image, and a segmenter needs masks. Give the images, "
        "and as `labels` or --masks a folder of masks, a COCO file or an N x H x W array."
    )


def scored_classes(model: Model) -> dict[str, int]:
    """Maps the name of each class but the background to its index."""
    return {name: index for index, name in enumerate(model.class_names or ()) if not is_background(name)}


def read_mask_seed_set(given: GivenModel, data: GivenData) -> SeedSet:
    images, model, read = read_annotated(given, data)
    assert model is not None
    report_guess(
        summary(data.images, len(read.images), list(scored_classes(model)), _origin(data), read.subjects)
    )
    if len(read.images) < _FEWEST_IMAGES:
        raise InputError(f"A segmenter needs at least {_FEWEST_IMAGES} annotated images; got one.")
    if not np.isin(images.labels, list(scored_classes(model).values())).any():
        raise InputError("The masks are empty: at the model's size, no pixel has a label.")
    return SeedSet(model, images, read)


def read_annotated(given: GivenModel, data: GivenData) -> tuple[SeedImages, Model | None, Dataset]:
    """Reads the images and their masks. The model is optional, since `draw_set` may have none."""
    annotated = open_annotated(data.images, masks_for(data.images, data.labels, data.masks))
    source = annotated.source
    subjects = read_subjects(data.images, source, data.groups)
    convert = given.preprocessing_for(source)
    read = hold(Dataset.of(source, subjects=subjects), convert, may_round=False)
    assert isinstance(read.source, HeldImages)
    model = None
    if given.model is not None:
        model = given.checked_on(read.images, convert, ClassMaps(layout=given.output_layout))
    # Without a background among them, a model's names do not say what the masks' value 0 is.
    recorded = model.class_names if model and any(map(is_background, model.class_names or ())) else None
    classes = with_default(_named_classes(data), recorded)
    masks_of, names = annotated.reader(convert, model.classes if model else None, classes, data.ignore)
    masks = np.concatenate(
        [masks_of(index) for index in track(read.source.original_indices[:, None], "Converting the masks")]
    )
    images = SeedImages(
        convert(read.images),
        masks,
        subject_ids=read.subject_ids,
        indices_of=partial(class_indices, classes=len(names), names=names),
        background=background_of(names),
    )
    return images, model and replace(model, class_names=names), read


def open_with_masks(model: Model, data: GivenData) -> Dataset:
    annotated = open_annotated(data.images, masks_for(data.images, data.labels, None))
    classes = with_default(_named_classes(data), model.class_names)
    masks_of, names = annotated.reader(model.preprocessing, model.classes, classes, data.ignore)
    if names != model.class_names:
        raise InputError(f"The classes must be the evaluator's: {listed(model.class_names or ())}.")
    return Dataset.of(annotated.source, masks_of)


def run_on_masks(seed_set: SeedSet, scorer: Scorer, train: Dataset | None) -> CleanMasks:
    model, (images, masks, *_) = seed_set.model, seed_set.images

    def coarse(maps: Any, count: int) -> Any:
        """Subsamples the pixels, so that the maps of `count` images fit in memory."""
        step = math.ceil(math.sqrt(count * maps.shape[1] * maps.shape[2] * model.classes / _MOST_VALUES))
        return maps[:, ::step, ::step].copy()

    def outputs_on(read: Dataset, what: str) -> Outputs:
        def thinned(batch: Outputs) -> Outputs:
            return replace(batch, pixels=coarse(batch.pixels, len(read.images)))

        return outputs_of({MAIN: model}, read.source, what, keep=thinned)

    outputs, labels = outputs_on(seed_set.as_read, "the labelled images"), coarse(masks, len(masks))
    pixel_shares = np.bincount(labels.ravel(), minlength=model.classes)[: model.classes] / labels.size
    return CleanMasks(
        outputs,
        labels,
        outputs if train is None else outputs_on(train, "the training images"),
        measure(model, scorer, Dataset.of(ArrayImages(images), masks)),
        pixel_shares.astype(np.float32),
        scored=np.array(list(scored_classes(model).values())),
    )


def _origin(data: GivenData) -> str:
    masks = masks_for(data.images, data.labels, data.masks)
    return f"the masks in {masks}" if is_path(masks) else "the masks"


def _named_classes(data: GivenData) -> Any:
    return parse_label_names("--classes", data.classes) if isinstance(data.classes, str) else data.classes


_LOW_DICE = 0.3
# Another order of the classes must add this much to their Dice, to count as the better one.
_LEAST_GAIN = 0.4

_SMALLEST_TARGET = 5
# A label's predicted area gets a warning if it is this many times more, or less, than the annotated one.
_AREA_FACTOR = 3


def check_seed_masks(clean: CleanMasks, names: Sequence[str]) -> Iterator[Notice]:
    _require_best_order(np.asarray(clean.seed.pixels).argmax(axis=3), clean.labels, names)
    dice_by_label = zip(clean.scored, clean.value, strict=True)
    if low := [f"{dice:.2f} for {names[label]}" for label, dice in dice_by_label if dice < _LOW_DICE]:
        yield Notice(
            "low_seed_accuracy",
            f"On the annotated images, the model's Dice is only {listed(low)}. Check the order of the "
            "classes, that each mask is its image's, and the preprocessing: the model gets RGB or grey "
            "images in 0..1, with channels last.",
        )


def check_mask_target(target: Target, scored: dict[str, int]) -> Iterator[Notice]:
    """Yields a target's warnings. `scored` maps each class but the background to its index."""
    if target.images < _SMALLEST_TARGET:
        yield Notice(
            "small_target",
            f"The target has only {target.images} of the {_SMALLEST_TARGET} or more images that an estimate "
            "needs: a label that is absent from them looks as if the model had missed it.",
        )
    if unknown := [name for label, name in enumerate(scored) if label not in target.learned]:
        yield Notice(
            "missing_classes",
            f"Too few annotated images have {listed(unknown)}, which the estimate leaves out.",
        )
    yield from target.distance_warnings
    predicted = target.row[MASK_SIGNALS.name][..., PREDICTED_AREA].mean(axis=0)
    annotated = target.seed_class_mix[list(scored.values())]
    if odd := [
        f"{name} on {area:.2%} of the pixels, against {usual:.2%}"
        for label, (name, area, usual) in enumerate(zip(scored, predicted, annotated, strict=True))
        if label in target.learned and not usual / _AREA_FACTOR <= area <= usual * _AREA_FACTOR
    ]:
        yield Notice(
            "class_mix",
            f"The model marks {'; '.join(odd[:5])} in the annotated images. If the target really has that "
            "much, the estimate may be too low.",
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


@dataclass(frozen=True, eq=False, kw_only=True)
class Segmentation(Task):
    def read_seed_set(self, model: GivenModel, data: GivenData) -> SeedSet:
        return read_mask_seed_set(model, data)

    def read_for_drawing(self, model: GivenModel, data: GivenData) -> tuple[SeedImages, np.ndarray | None]:
        return read_annotated(model, data)[0], None

    def open_images(self, given: Any, what: str = "images") -> ImageSource:
        return open_images(images_in(given), what)

    def open_labelled(self, model: Model, data: GivenData) -> Dataset:
        return open_with_masks(model, data)

    def scorer(self, model: Model) -> Scorer:
        return Scorer(self.metric, partial(count_mask_pixels, list(scored_classes(model).values())))

    def label_names(self, model: Model) -> Sequence[str]:
        return list(scored_classes(model))

    def run_clean(self, seed_set: SeedSet, train: Dataset | None, balanced: bool) -> Clean:
        return run_on_masks(seed_set, self.scorer(seed_set.model), train)

    def methods(self, models: Collection[str], tuning: Tuning) -> Methods:
        return Methods(
            (FRECHET_DISTANCE, SOFT_DICE, CALIBRATED_SOFT_DICE, MASK_SIGNALS), dice_estimators(tuning)
        )

    def novelty_scores(self, columns: Arrays) -> Float[np.ndarray, "sets scores"] | None:
        return mask_set_scores(columns)

    def image_scatter(self, table: Table, states: dict[str, Arrays]) -> float:
        return image_scatter(table, states[EXPECTED_COUNTS]) if EXPECTED_COUNTS in states else 1.0

    def check_seed_set(self, seed_set: SeedSet, clean: Clean) -> Iterable[Notice]:
        assert isinstance(clean, CleanMasks)
        return check_seed_masks(clean, seed_set.model.class_names or ())

    def assess(self, target: Target) -> Assessment:
        ranking = []
        if by_image := target.by_image:
            order = np.lexsort((by_image.indices, by_image.values))
            worst_first = zip(by_image.indices[order].tolist(), by_image.values[order].tolist(), strict=True)
            ranking = [RankedImage(target.source.name(index), index, value) for index, value in worst_first]
        return Assessment(list(check_mask_target(target, scored_classes(target.model))), None, ranking)

    def findings(self, target: Target, worst: ImageEstimates) -> Findings:
        model, scored = target.model, scored_classes(target.model)
        pictures = [
            prediction_picture(image, mask, list(scored.values()))
            for batch in run({MAIN: model}, target.source, worst.indices, "the target")
            for image, mask in zip(
                batch.images, np.asarray(batch.on_host().pixels).argmax(axis=3), strict=False
            )
        ]
        errors = [
            LikelyError(target.source.name(index), f"Estimated Dice {dice:.2f}", picture)
            for index, dice, picture in zip(worst.indices.tolist(), worst.values, pictures, strict=False)
        ]
        colours = list(zip(scored, cycle(LABEL_COLOURS)))
        return Findings(errors, "The model's predictions, over the images in grey.", colours)


SEGMENTATION: Task = Segmentation(
    name="segmentation",
    noun="segmenter",
    metric=DICE,
    recipe=defaults.SEGMENTER_RECIPE,
    sets=defaults.SEGMENTER_SETS,
    set_size=defaults.SEGMENTER_SET_SIZE,
    method=EXPECTED_COUNTS,
    output=ClassMaps,
    takes=FOR_SEGMENTERS,
    essential_columns=(FRECHET_DISTANCE.name, MASK_SIGNALS.name),
    patterns=2,
)
