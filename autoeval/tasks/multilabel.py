"""The multi-label task: a problem of two classes for each label, which share the models' outputs."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from autoeval.core import defaults
from autoeval.core.arrays import unit_length
from autoeval.core.errors import InputError, Notice, listed, report_guess
from autoeval.core.storage import Arrays, prefixed, under
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.class_names import parse_classes
from autoeval.io.dataset import Dataset
from autoeval.io.label_tables import NO_SUBJECTS
from autoeval.io.multilabel import LabelNames, open_multilabel, open_photographs
from autoeval.io.sources import ImageSource
from autoeval.metaset.reducer import fit_reducer
from autoeval.metaset.representation import Clean, Representation
from autoeval.metaset.targets import RealSet
from autoeval.methods.builtin import Methods
from autoeval.methods.class_mix import Shares
from autoeval.methods.ensemble import ENSEMBLE, JOINT
from autoeval.methods.estimator import Estimator, ImageEstimates
from autoeval.methods.joint import JointTable
from autoeval.methods.measured import figures_of_labels
from autoeval.methods.paper import FRECHET_DISTANCE, linear
from autoeval.methods.signals import MOST_JUDGED
from autoeval.methods.tuning import FOR_A_RARE_CLASS, Tuning
from autoeval.metrics.figures import Measured, figure_name
from autoeval.metrics.metric import Scorer
from autoeval.metrics.multilabel import LABEL_SCORES, MACRO_F1, MEANS_OVER_LABELS, count_labels
from autoeval.models.inspection import GivenModel
from autoeval.models.model import Model
from autoeval.models.outputs import LabelScores, Outputs, two_classes
from autoeval.opinions.encoder import Encoder
from autoeval.opinions.opinion import Opinion, among
from autoeval.opinions.panel import believed_mix, fit_panel, read_panel, seed_counts, table_with_doubt
from autoeval.shifts.sampler import SeedImages
from autoeval.tasks.class_checks import check_collapse, check_target_size
from autoeval.tasks.classification import read_held
from autoeval.tasks.task import (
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

# A label's estimate rests on a probe that learns from its positive images.
_FEWEST_POSITIVES = 10
# Another order of the outputs is suggested if it adds this much to their mean correlation with the labels.
_LEAST_GAIN = 0.1


class _EncoderOfLabels(Encoder):
    """The encoder as the only second opinion. Each label's panel fits a probe of its own."""

    def suffices(self, clean: Clean, tuning: Tuning) -> bool:
        return True

    def methods(self, tuning: Tuning) -> Methods:
        return Methods()


def _outputs_for(label: int, outputs: Outputs) -> Outputs:
    logits: Any = two_classes(np.asarray(outputs.logits)[:, label])
    return replace(outputs, logits=logits)


def _clean_for(label: int, clean: Clean) -> Clean:
    seed, encoded = _outputs_for(label, clean.seed), clean.encoded
    return replace(
        Clean.of_classes(seed, clean.labels[:, label], seed),
        encoded=encoded and encoded._replace(labels=encoded.labels[:, label]),
    )


def _mix_for(label: int, shares: Shares | None) -> Shares | None:
    """Returns a label's two classes' mix, unless its share is not given."""
    return None if shares is None or np.isnan(shares[label]) else np.array([1 - shares[label], shares[label]])


def _panel_for(label: int, state: Arrays) -> Arrays:
    return under(f"label/{label}", state)


def _fit_panels(opinions: Sequence[Opinion], tuning: Tuning, clean: Clean) -> Arrays:
    # The reducer puts a target's given shares here.
    state: Arrays = {"class_prior": np.full_like(clean.class_mix, -1)}
    for label in range(len(clean.class_mix)):
        state |= prefixed(f"label/{label}", fit_panel(opinions, tuning, _clean_for(label, clean)))
    return state


def _by_image(
    opinions: Sequence[Opinion], tuning: Tuning, sample: Outputs, state: Arrays
) -> Float[np.ndarray, "n k 2"]:
    shares = np.where(state["class_prior"] < 0, np.nan, state["class_prior"])
    readings = (
        read_panel(opinions, tuning, _panel_for(k, state), _outputs_for(k, sample), _mix_for(k, shares))
        for k in range(len(shares))
    )
    positive = np.stack([reading.probabilities[:, 1] for reading in readings], axis=1)
    return np.stack([positive, np.asarray(sample.logits) > 0], axis=2)


def _joint_representation(opinions: Sequence[Opinion], tuning: Tuning) -> Representation:
    """Makes each image's chance of having each label, beside the model's answer."""
    return Representation(
        JOINT,
        partial(_by_image, opinions, tuning),
        reduce="host",
        fit=partial(_fit_panels, opinions, tuning),
        cap=MOST_JUDGED,
        requires=[opinion.name for opinion in opinions],
        entries=("positive", "predicted"),
        by_image=True,
    )


def _expected_macro_f1(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
    """Each label counts by its chance of being in the set, as it does in the true value."""
    positive, predicted = np.moveaxis(columns[JOINT].astype(float), 3, 0)
    f1 = 2 * np.sum(positive * predicted, axis=1) / (np.sum(positive + predicted, axis=1) + 1e-9)
    return np.average(f1, axis=1, weights=1 + 1e-9 - np.prod(1 - positive, axis=1))


def _all_right(columns: Arrays, state: Arrays) -> Float[np.ndarray, "sets n"]:
    positive, predicted = np.moveaxis(columns[JOINT], 3, 0)
    return np.prod(np.where(predicted, positive, 1 - positive), axis=2)


_DEFAULT = Estimator(ENSEMBLE, _expected_macro_f1, requires=[JOINT], by_image=_all_right)


def with_label_names(model: Model, named: LabelNames) -> Model:
    """Gives a model without names those of the labels, if there is one for each output."""
    if not (assumed := named.assumed_for(model.label_space)):
        return model
    report_guess(
        f"The model's outputs are taken to be in this order: {listed(assumed)}. To override that, give "
        "`classes` or --classes."
    )
    return replace(model, class_names=assumed)


@dataclass(frozen=True, eq=False, kw_only=True)
class MultiLabel(Task):
    def read_seed_set(self, model: GivenModel, data: GivenData) -> SeedSet:
        read, named, convert = self._read(model, data, quiet=False)
        checked = model.checked_on(read.images, convert, self.output(), parse_classes(data.classes))
        checked = with_label_names(checked, named).deciding_at(model.threshold)
        marks = named.aligned(read.labels, checked.label_space)
        return SeedSet(checked, SeedImages(convert(read.images), marks, read.masks, read.subject_ids), read)

    def read_for_drawing(self, model: GivenModel, data: GivenData) -> tuple[SeedImages, np.ndarray | None]:
        if model.model is not None:
            return super().read_for_drawing(model, data)
        read, _, convert = self._read(model, data, quiet=True)
        return SeedImages(convert(read.images), read.labels, read.masks, read.subject_ids), None

    def _read(
        self, model: GivenModel, data: GivenData, quiet: bool
    ) -> tuple[Dataset, LabelNames, Preprocessing]:
        classes = model.known_classes(parse_classes(data.classes))
        opened, named = open_multilabel(data.images, data.labels, data.groups, classes)
        read, convert = read_held(model, replace(data, images=opened), quiet)
        return read, named, convert

    def open_images(self, given: Any, what: str = "images") -> ImageSource:
        return open_photographs(given, what)

    def open_labelled(self, model: Model, data: GivenData) -> Dataset:
        opened, named = open_multilabel(data.images, data.labels, NO_SUBJECTS, model.class_names)
        return replace(opened, labels=named.aligned(opened.labels, model.label_space))

    def scorer(self, model: Model) -> Scorer:
        return Scorer(self.metric, count_labels, lambda counts: ~counts[..., 1:].any(axis=(1, 2)))

    def figure_names(self, classes: Sequence[str]) -> list[str]:
        return [*MEANS_OVER_LABELS, *(figure_name(score, name) for score in LABEL_SCORES for name in classes)]

    def figures(self, model: Model, batches: Iterable[tuple[Outputs, np.ndarray]]) -> dict[str, Measured]:
        return figures_of_labels(*joined_logits(batches), self.label_names(model))

    def run_clean(self, seed_set: SeedSet, train: Dataset | None, balanced: bool) -> Clean:
        """Its `class_mix` is each label's share of the images."""
        if balanced:
            raise InputError(
                "A balanced recipe needs one class for each image, and the model is multi-label."
            )
        if not seed_set.images.labels.any():
            raise InputError("None of the labelled images has any label.")
        shares = seed_set.images.labels.mean(axis=0, dtype=np.float32)
        return replace(super().run_clean(seed_set, train, balanced), class_mix=shares)

    def methods(self, models: Collection[str], tuning: Tuning) -> Methods:
        joint = _joint_representation(among(self.opinions, models), tuning)
        return Methods((FRECHET_DISTANCE, joint), (_DEFAULT, linear("linear", FRECHET_DISTANCE.name)))

    def tuning_for(self, seed_set: SeedSet) -> Mapping[str, float]:
        return FOR_A_RARE_CLASS

    def states_for_targets(
        self, states: dict[str, Arrays], models: Collection[str], clean: Clean, tuning: Tuning
    ) -> dict[str, Arrays]:
        for opinion in (opinions := among(self.opinions, models)):
            clean = opinion.for_targets(clean)
        return states | fit_reducer([_joint_representation(opinions, tuning)], clean).states

    def check_seed_set(self, seed_set: SeedSet, clean: Clean) -> Iterator[Notice]:
        from scipy.optimize import linear_sum_assignment  # slow to import, and only `fit` needs it

        names, counts = self.label_names(seed_set.model), clean.labels.sum(axis=0)
        if rare := [f"{names[k]} ({counts[k]})" for k in np.flatnonzero(counts < _FEWEST_POSITIVES).tolist()]:
            yield Notice(
                "missing_classes",
                f"Under {_FEWEST_POSITIVES} of the labelled images have {listed(rare)}. The estimates for "
                "such a label are rough, and one that no image has gets none.",
            )
        logits, marks = (
            unit_length((part - part.mean(axis=0)).T)
            for part in (np.asarray(clean.seed.logits), clean.labels)
        )
        outputs, order = linear_sum_assignment(correlations := logits @ marks.T, maximize=True)
        if np.mean(correlations[outputs, order] - correlations.diagonal()) > _LEAST_GAIN:
            yield Notice(
                "low_seed_accuracy",
                f"The model fits the labels far better if its outputs stand for: "
                f"{listed([names[k] for k in order], 100)}. Give their order as `classes` or --classes.",
            )

    def panel(self, states: dict[str, Arrays]) -> Arrays:
        """All labels share the features, so the one with the most even classes serves."""
        panels = (_panel_for(k, states[JOINT]) for k in range(len(states[JOINT]["class_prior"])))
        return max(panels, key=lambda panel: seed_counts(panel).min())

    def tables_by_label(self, states: dict[str, Arrays], tuning: Tuning, real: RealSet) -> list[JointTable]:
        assert real.sample is not None
        tables = []
        for label, predicted in enumerate(real.row[JOINT][..., 1].T):
            own = real._replace(
                sample=_outputs_for(label, real.sample),
                predicted=predicted.astype(int),
                class_prior=_mix_for(label, real.class_prior),
            )
            tables.append(table_with_doubt(self.opinions, tuning, _panel_for(label, states[JOINT]), own))
        return tables

    def estimate_mix(self, states: dict[str, Arrays], tuning: Tuning, sample: Outputs) -> Shares:
        mixes = (
            believed_mix(self.opinions, tuning, _panel_for(k, states[JOINT]), _outputs_for(k, sample))
            for k in range(sample.logits.shape[1])
        )
        return np.array([mix[1] for mix in mixes])

    def assess(self, target: Target) -> Assessment:
        names, predicted, assumed = _shares_of(target, self.label_names(target.model))
        warnings = [
            *check_target_size(target.images, None),
            *check_collapse(
                {"class_mix": predicted}, target.images, assumed, target.seed_recall or (), names
            ),
            *target.distance_warnings,
        ]
        return Assessment(warnings, None, [])

    def findings(self, target: Target, worst: ImageEstimates) -> Findings:
        assert target.by_image is not None
        names, row_of = (
            self.label_names(target.model),
            dict(zip(target.by_image.indices, target.row[JOINT], strict=True)),
        )
        captions = []
        for index in worst.indices:
            positive, predicted = row_of[index].T
            label = int(np.abs(positive - predicted).argmax())
            answer = "Predicted" if predicted[label] else "Did not predict"
            captions.append(f"{answer} {names[label]}, which is {positive[label]:.0%} likely")
        return Findings(
            plain_pictures(target, worst.indices, captions),
            "Images as the model gets them, each with the label that it most likely has wrong.",
            class_shares=_shares_of(target, names),
        )


def _shares_of(target: Target, names: Sequence[str]) -> ClassShares:
    assumed = np.where(np.isnan(target.prior), target.seed_class_mix, target.prior)
    return ClassShares(names, target.row[JOINT][..., 1].mean(axis=0), assumed)


MULTILABEL: Task = MultiLabel(
    name="multilabel",
    noun="multi-label model",
    metric=MACRO_F1,
    recipe=defaults.DEFAULT_RECIPE,
    photograph_recipe=defaults.PHOTOGRAPH_RECIPE,
    sets=defaults.DEFAULT_SETS,
    set_size=defaults.DEFAULT_SET_SIZE,
    method=ENSEMBLE,
    output=LabelScores,
    opinions=(_EncoderOfLabels(),),
    takes=("encoder", "class_prior", "threshold"),
    calibration_set_size=200,
    essential_columns=(FRECHET_DISTANCE.name, JOINT),
)
