"""The classification task: a classifier's seed set and its default methods."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from jaxtyping import Float, Int

from autoeval.core import defaults
from autoeval.core.defaults import with_default
from autoeval.core.errors import InputError, Notice, listed, report_guess
from autoeval.core.storage import Arrays
from autoeval.data.labels import Labels, assumed_names, checked_names, class_indices, named_shares
from autoeval.data.preprocessing import Preprocessing, checked_masks
from autoeval.io.class_names import parse_classes
from autoeval.io.dataset import Dataset, hold
from autoeval.io.label_tables import NO_SUBJECTS
from autoeval.io.labelled import open_dataset
from autoeval.io.readers import is_path
from autoeval.metaset.representation import Clean, Representation
from autoeval.metaset.summarise import RealSet
from autoeval.methods.builtin import EXTRA_SCORES, REPRESENTATIONS, Methods, baselines, joined, regression_on
from autoeval.methods.confusion import Breakdown, break_down
from autoeval.methods.ensemble import ENSEMBLE, SET_COLUMNS, ensemble, set_scores
from autoeval.methods.estimator import Estimator, ImageEstimates
from autoeval.methods.signals import SIGNALS, signals_for
from autoeval.methods.tuning import Tuning
from autoeval.metrics.metric import ACCURACY, Scorer, count_classes, is_right
from autoeval.models.inspection import GivenModel
from autoeval.models.model import Model
from autoeval.models.outputs import ClassScores
from autoeval.opinions.companion import Companion
from autoeval.opinions.encoder import Encoder
from autoeval.opinions.opinion import among, best_probabilities
from autoeval.opinions.probe import ENCODER_SIGNALS, unknown_share
from autoeval.opinions.second_model import SecondModel
from autoeval.opinions.views import INVARIANCE, Views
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
    FOR_CLASSIFIERS,
    Assessment,
    ClassShares,
    Findings,
    GivenData,
    SeedSet,
    Target,
    Task,
    plain_pictures,
)


def read_class_seed_set(given: GivenModel, data: GivenData) -> SeedSet:
    if is_path(data.masks):
        raise InputError(
            "Masks in files are for a segmenter, but the model does not return a map for an image."
        )
    read, convert = _read(given, data, quiet=False)
    model = given.checked_on(read.images, convert, ClassScores(), parse_classes(data.classes))
    model, names_assumed = with_class_names(model, read.labels)
    labels = model.class_indices(read.labels)
    images = SeedImages(convert(read.images), labels, read.masks, read.subject_ids, model.class_indices)
    return SeedSet(model, images, read, names_assumed)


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
    read, convert = _read(given, data, quiet=True)
    present, labels = np.unique(np.asarray(read.labels), return_inverse=True)
    classes = parse_classes(data.classes)
    names = given.known_classes(None) if classes is None else checked_names(classes, len(classes))

    def indices_of(named: Labels) -> Int[np.ndarray, " n"]:
        known = present.astype(str)
        if isinstance(names, tuple):
            known, named = (
                np.array(names)[class_indices(labels, len(names), names)] for labels in (known, named)
            )
        return class_indices(named, len(known), known.tolist())

    return SeedImages(convert(read.images), labels, read.masks, read.subject_ids, indices_of), present


def _read(given: GivenModel, data: GivenData, quiet: bool) -> tuple[Dataset, Preprocessing]:
    """Reads the images, and finds their preprocessing. Masks are converted to the model's size."""
    opened = open_dataset(
        data.images, data.labels, data.groups, given.known_classes(parse_classes(data.classes))
    )
    if not quiet:
        report_guess(opened.summary)
    convert = given.preprocessing_for(opened.source)
    read = hold(opened, convert, with_masks=data.masks is None, may_round=data.masks is None)
    masks = with_default(data.masks, read.masks)
    return replace(read, masks=None if masks is None else checked_masks(masks, read.images, convert)), convert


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

    def open_labelled(self, model: Model, data: GivenData) -> Dataset:
        opened = open_dataset(data.images, data.labels, NO_SUBJECTS, model.class_names)
        return replace(opened, labels=model.class_indices(opened.labels))

    def scorer(self, model: Model) -> Scorer:
        return Scorer(self.metric, count_classes, is_right)

    def methods(self, models: Collection[str], tuning: Tuning) -> Methods:
        default = self._default(models, tuning, None)
        own = Methods((*REPRESENTATIONS, self._signals(models, tuning)), (default, *baselines(tuning)))
        representations, estimators = joined(
            [own, *(opinion.methods(tuning) for opinion in among(self.opinions, models))]
        )
        # A score that is not fitted is an estimate of accuracy, whatever the metric.
        return Methods(
            representations,
            tuple(estimator for estimator in estimators if estimator.fit or self.metric is ACCURACY),
        )

    def default_with(self, joined: Representation, models: Collection[str], tuning: Tuning) -> Estimator:
        return replace(self._default(models, tuning, joined), name=f"{ENSEMBLE}+{joined.name}")

    def _signals(self, models: Collection[str], tuning: Tuning) -> Representation:
        return signals_for(
            {opinion.name: opinion.signals for opinion in among(self.opinions, models) if opinion.signals},
            tuning,
        )

    def _default(self, models: Collection[str], tuning: Tuning, joined: Representation | None) -> Estimator:
        opinions = among(self.opinions, models)
        columns = [SIGNALS, *(name for opinion in opinions for name in opinion.image_columns)]
        if (
            self.metric is not ACCURACY
        ):  # The network and the opinions judge single predictions. Trees learn any metric.
            return replace(ensemble(columns, replace(tuning, tree_share=1), joined), by_image=None)
        make, signals = partial(ensemble, tuning=tuning, joined=joined), self._signals(models, tuning).entries
        weighed = (opinion.weigh(make(columns), make, signals, tuning) for opinion in reversed(opinions))
        return next(filter(None, weighed), None) or make(columns)

    def novelty_scores(self, columns: Arrays) -> Float[np.ndarray, "sets scores"] | None:
        return set_scores(columns) if {SIGNALS, *SET_COLUMNS} <= set(columns) else None

    def check_seed_set(self, seed_set: SeedSet, clean: Clean) -> Iterable[Notice]:
        return check_seed_outputs(clean, seed_set.model.class_names, seed_set.names_assumed)

    def label_swaps(self, sampler: Sampler, model: Model, images: int) -> dict[str, str]:
        return find_swaps(sampler, model, images)

    def assess(self, target: Target) -> Assessment:
        class_mix = named_shares(target.prior, target.model.class_names)
        return Assessment(list(self._warnings(target)), class_mix, unknown_share(target.row), [])

    def breakdown(
        self,
        states: dict[str, Arrays],
        tuning: Tuning,
        real: RealSet,
        by_image: ImageEstimates | None,
        value: float,
    ) -> Breakdown | None:
        if self.metric is not ACCURACY or real.sample is None or real.class_prior is None:
            return None
        best = best_probabilities(self.opinions, states, real.sample, tuning)
        return break_down(best, real, by_image, value, real.class_prior, tuning)

    def _warnings(self, target: Target) -> Iterator[Notice]:
        yield from check_target_size(target.images, target.prior)
        if target.seed_recall:  # Without it, a class that was always rare in predictions would seem new.
            names = self.label_names(target.model)
            yield from check_collapse(target.row, target.images, target.prior, target.seed_recall, names)
        yield from check_unseen_classes(target.row, target.seed_class_mix)
        yield from check_unknown_classes(unknown_share(target.row))
        yield from target.distance_warnings
        is_helped = any(opinion.withstands_shifts for opinion in among(self.opinions, target.models))
        yield from check_class_mix(
            target.row,
            target.images,
            target.prior,
            target.seed_class_mix,
            target.prior_is_estimated,
            is_helped,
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
    method=ENSEMBLE,
    # A fit with an encoder has a companion only if the probe is weak, or if the user needs one.
    opinions=(Companion(), SecondModel(), Encoder(), Views()),
    extra_scores={INVARIANCE.name: Methods((INVARIANCE,), (regression_on(INVARIANCE.name),)), **EXTRA_SCORES},
    takes=FOR_CLASSIFIERS,
    calibration_set_size=200,
    essential_columns=("fd", "class_mix", "transport", ENCODER_SIGNALS),
)
