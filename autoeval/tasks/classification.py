"""The classification task: a classifier's seed set and its default methods."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from autoeval.core import defaults
from autoeval.core.defaults import with_default
from autoeval.core.errors import InputError, Notice, listed, report_guess
from autoeval.core.paths import is_path
from autoeval.core.storage import Arrays
from autoeval.data.labels import Labels, assumed_names, checked_names, class_indices
from autoeval.data.preprocessing import Preprocessing, checked_masks
from autoeval.io.class_names import parse_classes
from autoeval.io.dataset import Dataset, hold
from autoeval.io.label_tables import NO_SUBJECTS
from autoeval.io.labelled import open_dataset
from autoeval.io.multilabel import suggesting_multilabel
from autoeval.metaset.reducer import fit_reducer
from autoeval.metaset.representation import Clean, Representation
from autoeval.metaset.targets import RealSet
from autoeval.methods.builtin import EXTRA_SCORES, REPRESENTATIONS, Methods, baselines, joined, regression_on
from autoeval.methods.class_mix import Shares
from autoeval.methods.confusion import CLASS_SCORES, MEANS_OVER_CLASSES
from autoeval.methods.ensemble import (
    ENSEMBLE,
    JOINT,
    SET_COLUMNS,
    correctness_network,
    ensemble,
    forest,
    set_scores,
    with_gain,
)
from autoeval.methods.estimator import Estimator, ImageEstimates
from autoeval.methods.joint import JointTable
from autoeval.methods.measured import figures_of_classes
from autoeval.methods.missing_classes import missing_mass
from autoeval.methods.signals import SIGNALS, signals_for
from autoeval.methods.tuning import Tuning, suited_to
from autoeval.metrics.figures import Measured, figure_name
from autoeval.metrics.metric import ACCURACY, Scorer, count_classes, is_right
from autoeval.metrics.ranking import ranking_names
from autoeval.models.inspection import GivenModel
from autoeval.models.model import Model
from autoeval.models.outputs import ClassScores, OutputFormat, Outputs
from autoeval.opinions.companion import Companion
from autoeval.opinions.encoder import Encoder
from autoeval.opinions.opinion import among
from autoeval.opinions.panel import (
    believed_mix,
    joint_representation,
    seed_counts,
    table_for,
    table_with_doubt,
)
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
    joined_logits,
    plain_pictures,
)

_IMAGES_TO_TRY = 128


def read_class_seed_set(given: GivenModel, data: GivenData) -> SeedSet:
    if is_path(data.masks):
        raise InputError(
            "Masks in files are for a segmenter, but the model does not return a map for an image."
        )
    read, convert = read_held(given, data, quiet=False)
    model = given.checked_on(read.images, convert, ClassScores(), parse_classes(data.classes))
    model, names_assumed = with_class_names(model, read)
    model = restricted_to(model, read.labels) if given.restrict else model
    model = model.deciding_at(given.threshold)
    labels = model.class_indices(read.labels)
    images = SeedImages(convert(read.images), labels, read.masks, read.subject_ids, model.class_indices)
    return SeedSet(model, images, read, names_assumed)


def with_class_names(model: Model, data: Dataset) -> tuple[Model, bool]:
    """Gives a model without class names the data set's own, or else the labels' sorted names if they fit.

    Also says whether the order of its outputs is a guess. It is one too for folders that are named by
    numbers, which torchvision sorts as text.
    """
    if data.class_names and not model.class_names:
        return replace(model, class_names=checked_names(data.class_names, model.classes)), False
    labels = data.labels
    assumed = None if model.class_names else assumed_names(labels, model.classes)
    if not assumed:
        return model, not model.class_names and labels.dtype.kind == "U"
    report_guess(
        f"The model's outputs are taken to be in sorted order: {listed(assumed)}. "
        "To override that, give `classes` or --classes."
    )
    return replace(model, class_names=assumed), True


def restricted_to(model: Model, labels: Labels) -> Model:
    """Lets a model predict only the classes that occur among the labels."""
    classes = model.label_space.restricted_to(labels)
    report_guess(
        f"Only the labels' {len(classes.predicted):,} classes can be predicted, of the model's "
        f"{classes.outputs:,}."
    )
    return model.restricted(classes)


def classifier_for(given: GivenModel, data: Dataset, classes: Any) -> tuple[Model, bool]:
    """Tries a classifier on a few images of a set that stays on disk. The results are `with_class_names`'."""
    return with_class_names(tried_on(given, data, ClassScores(), classes), data)


def tried_on(given: GivenModel, data: Dataset, output: OutputFormat, classes: Any) -> Model:
    source, convert = data.source, given.preprocessing_for(data.source)
    tried = source.read(data.indices[:: max(1, len(data.indices) // _IMAGES_TO_TRY)], convert).images
    if not len(tried):
        raise InputError(source.notices[0].message)
    return given.checked_on(tried, convert, output, classes)


def read_without_model(given: GivenModel, data: GivenData) -> tuple[SeedImages, Labels]:
    """Reads the seed images without running a model.

    Their labels are indices into the second result, which lists the classes that occur.
    """
    read, convert = read_held(given, data, quiet=True)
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


def read_held(given: GivenModel, data: GivenData, quiet: bool) -> tuple[Dataset, Preprocessing]:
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
            with suggesting_multilabel(
                data.images, data.labels, model.known_classes(parse_classes(data.classes))
            ):
                return read_class_seed_set(model, data)
        except InputError:
            explain_missing_masks(model, data)
            raise

    def read_for_drawing(self, model: GivenModel, data: GivenData) -> tuple[SeedImages, np.ndarray | None]:
        return read_without_model(model, data)

    def open_labelled(self, model: Model, data: GivenData) -> Dataset:
        opened = open_dataset(data.images, data.labels, NO_SUBJECTS, model.label_space.names)
        return replace(opened, labels=model.class_indices(opened.labels))

    def scorer(self, model: Model) -> Scorer:
        return Scorer(self.metric, count_classes, is_right)

    def figure_names(self, classes: Sequence[str]) -> list[str]:
        by_class = (figure_name(score, name) for score in CLASS_SCORES for name in classes)
        if self.metric is not ACCURACY:
            return [self.metric.name]
        return [self.metric.name, *MEANS_OVER_CLASSES, *ranking_names(len(classes)), *by_class]

    def figures(self, model: Model, batches: Iterable[tuple[Outputs, np.ndarray]]) -> dict[str, Measured]:
        if self.metric is not ACCURACY:
            return super().figures(model, batches)
        return figures_of_classes(*joined_logits(batches), self.label_names(model))

    def methods(self, models: Collection[str], tuning: Tuning) -> Methods:
        default = self._default(models, tuning)
        own = Methods(
            (*REPRESENTATIONS, *self._for_the_default(models, tuning)), (default, *baselines(tuning))
        )
        representations, estimators = joined(
            [own, *(opinion.methods(tuning) for opinion in among(self.opinions, models))]
        )
        # A score that is not fitted is an estimate of accuracy, whatever the metric.
        return Methods(
            representations,
            tuple(estimator for estimator in estimators if estimator.fit or self.metric is ACCURACY),
        )

    def tuning_for(self, seed_set: SeedSet) -> Mapping[str, float]:
        counts = np.bincount(seed_set.images.labels, minlength=seed_set.model.classes)
        return suited_to(counts.tolist(), bool(seed_set.model.thresholds))

    def default_with(self, joined: Representation, models: Collection[str], tuning: Tuning) -> Estimator:
        columns = self._image_columns(models)
        by_image, by_set = (
            ([*columns, joined.name], SET_COLUMNS)
            if joined.by_image
            else (columns, [*SET_COLUMNS, joined.name])
        )
        richer, plain = forest(by_image, by_set, tuning), forest(columns, SET_COLUMNS, tuning)
        if self.metric is ACCURACY:
            if joined.by_image:
                richer, plain = correctness_network(by_image, tuning), correctness_network(columns, tuning)
            richer = with_gain(self._default(models, tuning), richer, plain)
        return replace(richer, name=f"{ENSEMBLE}+{joined.name}")

    def states_for_targets(
        self, states: dict[str, Arrays], models: Collection[str], clean: Clean, tuning: Tuning
    ) -> dict[str, Arrays]:
        """Every evaluator gets a panel, since scores by class need one whatever the estimator."""
        opinions, states = among(self.opinions, models), dict(states)
        for opinion in opinions:
            clean = opinion.for_targets(clean)
            fitted = [method for method in opinion.methods(tuning).representations if method.name in states]
            states |= fit_reducer(fitted, clean).states
        return states | fit_reducer([joint_representation(opinions, tuning)], clean).states

    def _for_the_default(self, models: Collection[str], tuning: Tuning) -> tuple[Representation, ...]:
        opinions = among(self.opinions, models)
        signals = signals_for(
            {opinion.name: opinion.signals for opinion in opinions if opinion.signals}, tuning
        )
        return signals, joint_representation(opinions, tuning)

    def _image_columns(self, models: Collection[str]) -> list[str]:
        return [
            SIGNALS,
            *(name for opinion in among(self.opinions, models) for name in opinion.image_columns),
        ]

    def _default(self, models: Collection[str], tuning: Tuning) -> Estimator:
        opinions, columns = among(self.opinions, models), self._image_columns(models)
        if self.metric is not ACCURACY:  # The joint table judges single predictions. Trees learn any metric.
            return forest(columns, SET_COLUMNS, tuning)
        default = ensemble(columns, tuning, learns=any(opinion.is_trained for opinion in opinions))
        for opinion in opinions:
            default = opinion.overrule(default)
        return default

    def novelty_scores(self, columns: Arrays) -> Float[np.ndarray, "sets scores"] | None:
        return set_scores(columns) if {SIGNALS, *SET_COLUMNS} <= set(columns) else None

    def check_seed_set(self, seed_set: SeedSet, clean: Clean) -> Iterable[Notice]:
        return check_seed_outputs(clean, seed_set.model.class_names, seed_set.names_assumed)

    def label_swaps(self, sampler: Sampler, model: Model, images: int) -> dict[str, str]:
        return find_swaps(sampler, model, images)

    def assess(self, target: Target) -> Assessment:
        return Assessment(list(self._warnings(target)), unknown_share(target.row), [])

    def panel(self, states: dict[str, Arrays]) -> Arrays:
        return states.get(JOINT, {})

    def joint_table(
        self, states: dict[str, Arrays], tuning: Tuning, real: RealSet, p_correct: Float[np.ndarray, " n"]
    ) -> JointTable | None:
        table, learned = (
            table_with_doubt(self.opinions, tuning, states[JOINT], real),
            float(real.row[JOINT][0, 1]),
        )
        assert table.doubt is not None
        doubt = table.doubt._replace(
            unknown=unknown_share(real.row) or 0,
            learned=learned,
            corrected=float(np.mean(p_correct) - table.accuracy) if learned else 0,
        )
        return replace(table, doubt=doubt).with_p_correct(p_correct)

    def spread(
        self,
        states: dict[str, Arrays],
        tuning: Tuning,
        real: RealSet,
        by_image: ImageEstimates | None,
        value: float,
    ) -> JointTable | None:
        if self.metric is not ACCURACY or real.sample is None:
            return None
        counts = seed_counts(states[JOINT])
        mix = with_default(real.class_prior, counts / counts.sum())
        table = table_for(self.opinions, tuning, states[JOINT], real, mix)
        if by_image is not None and len(by_image.values) == len(table.indices):
            table = table.with_p_correct(by_image.values.clip(0, 1))
        return replace(table.with_accuracy(value), mix_source=real.prior_source, doubt=None)

    def estimate_mix(self, states: dict[str, Arrays], tuning: Tuning, sample: Outputs) -> Shares:
        return believed_mix(self.opinions, tuning, states[JOINT], sample)

    def _warnings(self, target: Target) -> Iterator[Notice]:
        yield from check_target_size(target.images, None if target.is_from_table else target.prior)
        if target.seed_recall:  # Without it, a class that was always rare in predictions would seem new.
            names = self.label_names(target.model)
            yield from check_collapse(target.row, target.images, target.prior, target.seed_recall, names)
        panel = self.panel(target.states)
        usual = panel.get("outside", 0) + (
            missing_mass(seed_counts(panel)) if panel and target.is_from_table else 0
        )
        yield from check_unseen_classes(target.row, target.seed_class_mix, usual)
        yield from check_unknown_classes(unknown_share(target.row))
        yield from target.distance_warnings
        is_helped = any(opinion.learns for opinion in among(self.opinions, target.models))
        yield from check_class_mix(
            target.row,
            target.images,
            target.prior,
            target.seed_class_mix,
            target.prior_source,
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
