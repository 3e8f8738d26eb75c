"""The classification task."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from autoeval.core import defaults
from autoeval.core.errors import InputError, Notice
from autoeval.core.storage import Arrays
from autoeval.data.priors import named_shares
from autoeval.estimators.builtin import DEFAULT
from autoeval.estimators.ensemble import set_scores
from autoeval.metrics.base import Scorer
from autoeval.metrics.builtin import ACCURACY
from autoeval.metrics.counting import LabelledImages, count_classes, is_right
from autoeval.models.inspection import GivenModel
from autoeval.models.model import Model
from autoeval.models.outputs import Outputs
from autoeval.representations.base import Clean, Representation
from autoeval.representations.class_prior import estimate_class_prior
from autoeval.representations.encoder_signals import unknown_share
from autoeval.shifts.sampler import Sampler, SeedImages
from autoeval.tasks.base import Task, plain_pictures
from autoeval.tasks.classification.label_rules import find_swaps
from autoeval.tasks.classification.methods import (
    DEFAULT_METHODS,
    EXTRA_SCORES,
    SUPERSEDED,
    default_for,
    with_other_models,
)
from autoeval.tasks.classification.seed_set import (
    open_with_classes,
    read_class_seed_set,
    read_without_model,
)
from autoeval.tasks.classification.seed_warnings import check_seed_outputs
from autoeval.tasks.classification.target_warnings import (
    check_class_mix,
    check_collapse,
    check_target_size,
    check_unknown_classes,
    check_unseen_classes,
)
from autoeval.tasks.inputs import (
    ClassShares,
    Composition,
    Findings,
    GivenData,
    ImageEstimates,
    SeedSet,
    Target,
)
from autoeval.tasks.methods import Methods
from autoeval.tasks.segmentation.seed_set import explain_missing_masks


@dataclass(frozen=True, eq=False, kw_only=True)
class Classification(Task):
    def read_seed_set(self, model: GivenModel, data: GivenData) -> SeedSet:
        try:
            return read_class_seed_set(model, data)
        except InputError:
            explain_missing_masks(model, data)
            raise

    def read_for_drawing(self, model: GivenModel, data: GivenData) -> tuple[SeedImages, np.ndarray | None]:
        return read_without_model(model, data)

    def open_labelled(self, model: Model, data: GivenData) -> LabelledImages:
        return open_with_classes(model, data.images, data.labels)

    def scorer(self, model: Model) -> Scorer:
        return Scorer(self.metric, count_classes, is_right)

    def methods_for(self, models: Collection[str], versions: Mapping[str, int]) -> Methods:
        return with_other_models(self.methods, models, versions, self.metric)

    def defaults_joined_by(
        self, representations: Sequence[Representation], models: Collection[str], versions: Mapping[str, int]
    ) -> Methods:
        estimators = (
            replace(default_for(models, versions, self.metric, each), name=f"{DEFAULT.name}+{each.name}")
            for each in representations
            if each.joins_default and DEFAULT in self.methods.estimators
        )
        return Methods(estimators=tuple(estimators))

    def novelty_scores(self, columns: Arrays) -> Float[np.ndarray, "sets scores"] | None:
        return set_scores(columns) if set(DEFAULT.requires) <= set(columns) else None

    def estimate_prior(self, states: dict[str, Arrays], sample: Outputs) -> Float[np.ndarray, " k"]:
        return estimate_class_prior(states, sample)

    def composition(self, target: Target) -> Composition:
        return Composition(named_shares(target.prior, target.model.class_names), unknown_share(target.row))

    def check_seed_set(self, seed_set: SeedSet, clean: Clean) -> Iterable[Notice]:
        return check_seed_outputs(clean, seed_set.model.class_names, seed_set.names_assumed)

    def label_swaps(self, sampler: Sampler, model: Model, images: int) -> dict[str, str]:
        return find_swaps(sampler, model, images)

    def check_target(self, target: Target) -> Iterable[Notice]:
        yield from check_target_size(target.images, target.prior)
        if target.seed_recall:  # Without it, a class that was always rare in predictions would seem new.
            names = self.label_names(target.model)
            yield from check_collapse(target.row, target.images, target.prior, target.seed_recall, names)
        yield from check_unseen_classes(target.row, target.seed_class_mix)
        yield from check_unknown_classes(unknown_share(target.row))
        yield from target.distance_warnings
        yield from check_class_mix(
            target.row, target.images, target.prior, target.seed_class_mix, target.prior_is_estimated
        )

    def findings(self, target: Target, worst: ImageEstimates) -> Findings:
        names = target.model.class_names or [f"class {index}" for index in range(len(target.prior))]
        captions = [
            f"Predicted {names[predicted]}, {chance:.0%} likely"
            for predicted, chance in zip(worst.predicted, worst.values, strict=True)
        ]
        return Findings(
            plain_pictures(target, worst.indices, captions),
            "Images as the model gets them, with its prediction and the chance that it is right.",
            class_shares=ClassShares(names, target.row["class_mix"], target.prior),
        )


CLASSIFICATION: Task = Classification(
    name="classification",
    noun="classifier",
    metric=ACCURACY,
    recipe=defaults.DEFAULT_RECIPE,
    photograph_recipe=defaults.PHOTOGRAPH_RECIPE,
    sets=defaults.DEFAULT_SETS,
    set_size=defaults.DEFAULT_SET_SIZE,
    methods=DEFAULT_METHODS,
    method=DEFAULT.name,
    extra_scores=EXTRA_SCORES,
    superseded=SUPERSEDED,
    options=("companion", "encoder", "second_model", "extra_scores", "balanced", "class_prior", "labels"),
    calibration_set_size=200,
    essential_columns=("fd", "class_mix", "transport"),
)
