"""The segmentation task."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from jaxtyping import Float

from autoeval.core import defaults
from autoeval.core.defaults import Layout
from autoeval.core.errors import Notice
from autoeval.core.storage import Arrays
from autoeval.data.mask_pictures import LABEL_COLOURS, prediction_picture
from autoeval.estimators.expected_counts import (
    DEFAULT_FOR_DICE,
    DICE_ESTIMATORS,
    image_scatter,
    mask_set_scores,
)
from autoeval.io.masks.annotated import images_in
from autoeval.io.readers import ImageSet, open_images
from autoeval.io.sources import ImageSource
from autoeval.metaset.table import Table
from autoeval.metrics.base import Scorer
from autoeval.metrics.builtin import DICE
from autoeval.metrics.counting import LabelledImages, count_mask_pixels
from autoeval.models.inspection import GivenModel
from autoeval.models.maps import ClassMaps
from autoeval.models.model import Model
from autoeval.models.outputs import OutputFormat
from autoeval.representations.base import Clean
from autoeval.representations.features import FRECHET_DISTANCE
from autoeval.representations.masks import CALIBRATED_SOFT_DICE, MASK_SIGNALS, SOFT_DICE, CleanMasks
from autoeval.shifts.sampler import SeedImages
from autoeval.tasks.base import Task
from autoeval.tasks.inputs import Findings, GivenData, ImageEstimates, LikelyError, SeedSet, Target
from autoeval.tasks.methods import Methods
from autoeval.tasks.segmentation.seed_set import (
    open_with_masks,
    read_annotated,
    read_mask_seed_set,
    run_on_masks,
    scored_classes,
)
from autoeval.tasks.segmentation.warnings import check_mask_target, check_seed_masks


@dataclass(frozen=True, eq=False, kw_only=True)
class Segmentation(Task):
    def read_seed_set(self, model: GivenModel, data: GivenData) -> SeedSet:
        return read_mask_seed_set(model, data)

    def read_for_drawing(self, model: GivenModel, data: GivenData) -> tuple[SeedImages, np.ndarray | None]:
        return read_annotated(model, data)[0], None

    def open_images(self, given: Any, what: str = "images") -> ImageSource:
        return open_images(images_in(given), what)

    def open_labelled(self, model: Model, data: GivenData) -> LabelledImages:
        return open_with_masks(model, data)

    def output_format(self, probabilities: bool = False, layout: Layout | None = None) -> OutputFormat:
        return ClassMaps(probabilities, layout)

    def scorer(self, model: Model) -> Scorer:
        return Scorer(self.metric, partial(count_mask_pixels, list(scored_classes(model).values())))

    def label_names(self, model: Model) -> Sequence[str]:
        return list(scored_classes(model))

    def run_clean(self, seed_set: SeedSet, train: ImageSet | None, balanced: bool) -> Clean:
        return run_on_masks(seed_set, self.scorer(seed_set.model), train)

    def novelty_scores(self, columns: Arrays) -> Float[np.ndarray, "sets scores"] | None:
        return mask_set_scores(columns)

    def image_scatter(self, table: Table, states: dict[str, Arrays]) -> float:
        return image_scatter(table, states[DEFAULT_FOR_DICE.name])

    def check_seed_set(self, seed_set: SeedSet, clean: Clean) -> Iterable[Notice]:
        assert isinstance(clean, CleanMasks)
        return check_seed_masks(clean, seed_set.model.class_names or ())

    def check_target(self, target: Target) -> Iterable[Notice]:
        return check_mask_target(target, scored_classes(target.model))

    def findings(self, target: Target, worst: ImageEstimates) -> Findings:
        model, scored = target.model, scored_classes(target.model)
        pictures = [
            prediction_picture(image, mask, list(scored.values()))
            for _, batch in target.source.batches(worst.indices, model.preprocessing, model.batch_size)
            for image, mask in zip(batch, np.asarray(model.run(batch).pixels).argmax(axis=3), strict=True)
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
    methods=Methods((FRECHET_DISTANCE, SOFT_DICE, CALIBRATED_SOFT_DICE, MASK_SIGNALS), DICE_ESTIMATORS),
    method=DEFAULT_FOR_DICE.name,
    options=("ignore", "output_layout"),
    probes=2,
)
