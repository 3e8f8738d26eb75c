"""The classification task: a classifier's seed set and its default methods."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from autoeval.core import defaults
from autoeval.core.errors import InputError, Notice, listed, report_guess
from autoeval.core.storage import Arrays
from autoeval.data.images import Indices
from autoeval.data.labels import Labels, assumed_names, checked_names, class_indices, named_shares
from autoeval.data.preprocessing import Preprocessing, checked_masks
from autoeval.data.subjects import Subjects
from autoeval.io.class_names import parse_classes
from autoeval.io.datasets import OpenedDataSet, open_data_set, open_labelled
from autoeval.io.readers import ImageSet, hold_images, is_path, read_into_memory
from autoeval.io.sources import ImageSource
from autoeval.metaset.representation import Clean, Representation
from autoeval.methods.builtin import (
    DEFAULT,
    ESTIMATORS,
    REPRESENTATIONS,
    default_with_companion,
    default_with_encoder,
    direct,
    regression_on,
)
from autoeval.methods.confidence import AGREEMENT, COMPANION_AGREEMENT, INVARIANCE
from autoeval.methods.distances import ATC_DIST, SEMI_STRUCTURED
from autoeval.methods.ensemble import ensemble, set_scores
from autoeval.methods.estimator import Estimator
from autoeval.methods.label_shift import estimate_class_prior
from autoeval.methods.paper import UNSCALED, UNSCALED_STATISTICS, authors_network
from autoeval.methods.probe import ENCODER_AGREEMENT, ENCODER_SIGNALS, unknown_share
from autoeval.methods.signals import SIGNALS, signals_for
from autoeval.metrics.metric import ACCURACY, LabelledImages, Metric, Scorer, count_classes, is_right
from autoeval.models.inspection import GivenModel
from autoeval.models.model import COMPANION, ENCODER, Model
from autoeval.models.outputs import ClassScores, Outputs
from autoeval.shifts.sampler import Sampler, SeedImages
from autoeval.tasks.class_checks import (
    check_class_mix,
    check_collapse,
    check_seed_outputs,
    check_target_size,
    check_unknown_classes,
    check_unseen_classes,
    find_swaps,
)
from autoeval.tasks.segmentation import explain_missing_masks
from autoeval.tasks.task import (
    ClassShares,
    Composition,
    Findings,
    GivenData,
    ImageEstimates,
    Methods,
    SeedSet,
    Target,
    Task,
    plain_pictures,
)

DEFAULT_METHODS = Methods(REPRESENTATIONS, ESTIMATORS)

# These cost further forward passes or much time.
EXTRA_SCORES = {
    **{each.name: Methods((each,), (regression_on(each.name),)) for each in (INVARIANCE, SEMI_STRUCTURED)},
    ATC_DIST.name: Methods((ATC_DIST,), (direct(ATC_DIST.name, ATC_DIST.name),)),
    "authors_mlp": Methods(UNSCALED_STATISTICS, (authors_network("authors_mlp", UNSCALED),)),
}

# Evaluators for another metric than accuracy once had the estimators that are not fitted, too.
SUPERSEDED = Methods(
    estimators=(
        *(replace(DEFAULT, version=1), DEFAULT, ENCODER_AGREEMENT),
        *(each for each in ESTIMATORS if not each.fit),
        *(direct(each.name, each.name) for each in (COMPANION_AGREEMENT, AGREEMENT)),
    )
)


def with_other_models(
    methods: Methods, models: Collection[str], versions: Mapping[str, int], metric: Metric
) -> Methods:
    """Adds the signals of the other `models`, and their agreement with the main model as an estimator."""
    signals, default = signals_for(models, _signals_version(versions)), default_for(models, versions, metric)
    added = [each for each in (COMPANION_AGREEMENT, AGREEMENT) if set(each.requires) <= set(models)]
    agreements = [direct(each.name, each.name) for each in added]
    if ENCODER in models:
        added, agreements = [*added, ENCODER_SIGNALS], [*agreements, ENCODER_AGREEMENT]
    estimators = (*(default if each is DEFAULT else each for each in methods.estimators), *agreements)
    return Methods(
        (*(signals if each is SIGNALS else each for each in methods.representations), *added),
        # A score that is not fitted is an estimate of accuracy, whatever the metric.
        tuple(each for each in estimators if each.fit or metric is ACCURACY),
    )


def default_for(
    models: Collection[str], versions: Mapping[str, int], metric: Metric, joined: Representation | None = None
) -> Estimator:
    """Returns the default estimator for these models, perhaps with one more representation as an input."""
    if metric is not ACCURACY:  # The network and the agreement judge single predictions. Only trees learn it.
        columns = ["signals", *["encoder_signals"] * (ENCODER in models)]
        trees = ensemble(DEFAULT.name, tree_share=1, image_columns=columns, joined=joined)
        return replace(trees, by_image=None, version=default_for(models, versions, ACCURACY).version)
    if ENCODER in models:
        return default_with_encoder(joined)
    if COMPANION in models:
        other_signals = signals_for(set(models) - {COMPANION}, _signals_version(versions)).entries
        return default_with_companion(other_signals, joined)
    return ensemble(DEFAULT.name, joined=joined)


def _signals_version(versions: Mapping[str, int]) -> int:
    return min(versions.get(SIGNALS.name, SIGNALS.version), SIGNALS.version)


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
