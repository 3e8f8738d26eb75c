"""The `Task` type, and the data that passes between a task and the evaluator."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from autoeval.core.errors import InputError, Notice
from autoeval.core.storage import Arrays
from autoeval.data.images import Indices
from autoeval.data.sampling import class_by_class, sample_order
from autoeval.data.thumbnails import strip_of
from autoeval.io.dataset import Dataset
from autoeval.io.readers import open_images
from autoeval.io.sources import ImageSource
from autoeval.metaset.representation import Clean, Representation
from autoeval.metaset.table import Table
from autoeval.metaset.targets import RealSet
from autoeval.methods.builtin import Methods, joined
from autoeval.methods.estimator import Estimator, ImageEstimates
from autoeval.methods.joint import JointTable
from autoeval.methods.tuning import Tuning
from autoeval.metrics.figures import Measured, figure_name
from autoeval.metrics.metric import Metric, Scorer, recall, summed_counts
from autoeval.models.inspection import GivenModel
from autoeval.models.model import MAIN, Model, Models, outputs_of
from autoeval.models.outputs import ClassScores, OutputFormat, Outputs
from autoeval.opinions.opinion import Opinion
from autoeval.shifts.recipe import Recipe
from autoeval.shifts.sampler import Sampler, SeedImages


@dataclass(frozen=True, eq=False)
class GivenData:
    """Labelled images as the user passed them, before they are opened.

    Attributes:
        masks: N x H x W foreground masks. By default, they are derived if the images have a plain background.
        groups: Each image's subject or (collection, subject), in any form that `labels` takes. By default
            they are read from the path in `images`. It may also name a column of the table of labels. Images
            are then held out by subject.
        classes: The class names in the order of the model's outputs. By default, the model's own or else
            the labels' names, sorted. For masks, it may also be a dict from their values or colours to names.
        ignore: Values or colours in a segmenter's masks whose pixels are not counted.
    """

    images: Any
    labels: Any = None
    masks: Any = None
    groups: Any = None
    classes: Any = None
    ignore: Any = None


@dataclass(frozen=True, eq=False)
class SeedSet:
    """The labelled images, converted for the model, together with that model.

    Attributes:
        as_read: The images before they were converted to the model's size, with their names and subjects.
        names_assumed: Whether the order of the model's classes was guessed by sorting their names.
    """

    model: Model
    images: SeedImages
    as_read: Dataset
    names_assumed: bool = False


@dataclass(frozen=True, eq=False)
class Target:
    """An unlabelled set that the model has run on, and how it compares with the meta-set.

    Attributes:
        row: Its representations.
        images: How many of its images could be read.
        prior: The class mix that it is given, estimated or assumed to have.
        learned: The labels that the evaluator can estimate, if its metric is by class.
        distance_warnings: Any warnings that it lies outside the meta-set.
        by_image: The estimate for each image of a sample, if any estimator gives one.
        seed_recall: Each class's recall on the seed set, if that is known.
        prior_source: Whether the user has "given" a mix, has asked for an "estimated" one, or neither.
        states: The representations' states.
        is_from_table: Whether its estimate is that of its joint table.
    """

    models: Models
    source: ImageSource
    row: Arrays
    images: int
    prior: Float[np.ndarray, " k"]
    seed_class_mix: Float[np.ndarray, " k"]
    learned: Collection[int | None]
    distance_warnings: Sequence[Notice]
    by_image: ImageEstimates | None
    prior_source: str
    seed_recall: Sequence[float] | None
    states: dict[str, Arrays]
    is_from_table: bool

    @property
    def model(self) -> Model:
        return self.models[MAIN]


class RankedImage(NamedTuple):
    """One image in a segmenter's `Estimate.ranking`.

    Attributes:
        image: The image's name.
        number: The image's index in the target.
        dice: The estimated Dice of the image's worst label. An image with nothing to find counts as right.
    """

    image: str
    number: int
    dice: float


class Assessment(NamedTuple):
    """What a task says of a target. `Estimate` explains the fields."""

    warnings: list[Notice]
    unknown_share: float | None
    ranking: list[RankedImage]


class LikelyError(NamedTuple):
    name: str
    caption: str
    jpeg: bytes


class ClassShares(NamedTuple):
    names: Sequence[str]
    predicted: Float[np.ndarray, " k"]
    assumed: Float[np.ndarray, " k"]


class Findings(NamedTuple):
    """What a report shows of a target's predictions.

    Attributes:
        note: Says what the pictures of the likely errors show.
        colours: What each colour stands for, if predictions are painted over the pictures.
    """

    likely_errors: Sequence[LikelyError]
    note: str
    colours: Sequence[tuple[str, str]] = ()
    class_shares: ClassShares | None = None


# The arguments and functions that only some tasks take.
FOR_CLASSIFIERS = (
    *("encoder", "second_model", "extra_scores", "balanced", "class_prior", "labels"),
    *("choose", "make_bank", "--predictions", "restrict", "threshold", "positive"),
)
FOR_SEGMENTERS = ("ignore", "output_layout")


@dataclass(frozen=True, eq=False, kw_only=True)
class Task(ABC):
    """How a seed set is read, how outputs are counted against labels, and what `fit` uses by default.

    A new task sets the fields that have no default, and implements the three abstract methods.

    Attributes:
        name: Its name in `fit(task=...)` and in evaluator files.
        noun: What its models are called in messages.
        metric: What is estimated.
        recipe: The default recipe. It also supplies unseen shifts, to calibrate a narrow recipe's interval.
        photograph_recipe: The default recipe for images as large as photographs, if that is another one.
        sets: The default number of sample sets.
        set_size: The default number of images in a sample set.
        method: The estimator behind `Estimate.value`.
        output: The `OutputFormat` that reads its models' answers.
        opinions: The second opinions that it can use. Of those that learn, the quickest comes first.
        extra_scores: Optional methods, by the name that switches them on.
        takes: Which of `FOR_CLASSIFIERS` and `FOR_SEGMENTERS` apply to it.
        calibration_set_size: The size of the sets that calibrate a narrow recipe. By default, the fit's.
        patterns: How many test patterns an evaluator keeps, to recognise its model by.
        essential_columns: What `estimate` reads whatever the estimator, so that `only` can drop the rest.
        small_bank: Whether a few shifts do when a pretrained opinion is good.
    """

    name: str
    noun: str
    metric: Metric
    recipe: str | Recipe
    sets: int
    set_size: int
    method: str
    photograph_recipe: str | None = None
    output: type[OutputFormat] = ClassScores
    opinions: Sequence[Opinion] = ()
    extra_scores: Mapping[str, Methods] = field(default_factory=dict)
    takes: Collection[str] = ()
    calibration_set_size: int | None = None
    patterns: int = 32
    essential_columns: Collection[str] = ()
    small_bank: bool = True

    # Reading

    @abstractmethod
    def read_seed_set(self, model: GivenModel, data: GivenData) -> SeedSet:
        """Reads the labelled images, and tries the model on them."""

    def read_for_drawing(self, model: GivenModel, data: GivenData) -> tuple[SeedImages, np.ndarray | None]:
        """Reads the seed images for `draw_set`, which may have no model.

        If the labels had to be renumbered, the second result maps each number back to the user's label.
        """
        return self.read_seed_set(model, data).images, None

    def open_images(self, given: Any, what: str = "images") -> ImageSource:
        """Opens unlabelled images: a target or a training set."""
        return open_images(given, what)

    def open_labelled(self, model: Model, data: GivenData) -> Dataset:
        """Opens a target with its labels, for `compare`."""
        raise InputError(f"The true {self.metric.title} of a {self.noun} cannot be measured here.")

    def require(self, *names: str, **given: bool) -> None:
        """Refuses functions and arguments that are for another task. `given` says which the user passed."""
        for name in (*names, *(name for name, is_given in given.items() if is_given)):
            if name not in self.takes:
                kind = "classifiers" if name in FOR_CLASSIFIERS else "segmenters"
                kind = "single-label " * (self.output.independent and kind == "classifiers") + kind
                raise InputError(f"`{name}` is for {kind}, and the model is a {self.noun}.")

    # Counting

    @abstractmethod
    def scorer(self, model: Model) -> Scorer: ...

    def label_names(self, model: Model) -> Sequence[str]:
        """The names of the classes that `scorer` counts."""
        return model.class_names or [str(index) for index in range(model.classes)]

    def figure_names(self, classes: Sequence[str]) -> list[str]:
        """The figures that an estimate may have, for a model with these `label_names`."""
        is_by_class = np.ndim(self.metric.of_counts(np.ones((len(classes), 3))))
        return [self.metric.name, *(figure_name(self.metric.name, name) for name in classes if is_by_class)]

    def figures(self, model: Model, batches: Iterable[tuple[Outputs, np.ndarray]]) -> dict[str, Measured]:
        """Measures those figures that are defined, on batches of outputs with their labels.

        A metric by class has no figure for the whole, since an estimate's mean may leave out some classes.
        """
        scorer = self.scorer(model)
        values = self.metric.of_counts(np.sum([summed_counts(scorer, *batch) for batch in batches], axis=0))
        names = self.figure_names(self.label_names(model))[np.ndim(values) :]
        found = zip(names, np.ravel(values).tolist(), strict=True)
        return {name: Measured(value) for name, value in found if not np.isnan(value)}

    def run_clean(self, seed_set: SeedSet, train: Dataset | None, balanced: bool) -> Clean:
        """Runs the model on the unshifted seed set and training set. `balanced` needs one class an image."""
        models, labels = {MAIN: seed_set.model}, seed_set.images.labels
        outputs = outputs_of(models, seed_set.as_read.source, "the labelled images")
        copies = np.ones(len(labels), int)
        if balanced:
            rows = class_by_class(sample_order(len(labels)), labels)
            outputs, labels = jax.tree.map(itemgetter(rows), (outputs, labels))
            copies = np.bincount(rows)[rows]
        reference = outputs_of(models, train.source, "the training images") if train else outputs
        counts = summed_counts(self.scorer(seed_set.model), outputs, labels)
        labelled = counts[:, 0] + counts[:, 2]
        class_mix, by_class = (
            (labelled / labelled.sum()).astype(np.float32),
            np.nan_to_num(recall(counts)).tolist(),
        )
        return Clean(
            outputs, labels, reference, self.metric.of_counts(counts), class_mix, copies, recall=by_class
        )

    # Learning

    @abstractmethod
    def methods(self, models: Collection[str], tuning: Tuning) -> Methods:
        """Returns the representations and estimators that every evaluator with these models has."""

    def tuning_for(self, seed_set: SeedSet) -> Mapping[str, float]:
        """Returns the tuned constants whose defaults do not suit this seed set and its model."""
        return {}

    def default_with(self, joined: Representation, models: Collection[str], tuning: Tuning) -> Estimator:
        """Returns the default estimator with one more input, for a representation that `joins_default`."""
        raise InputError(f"{joined.name} has `joins_default`, which a {self.noun}'s default does not take.")

    def states_for_targets(
        self, states: dict[str, Arrays], models: Collection[str], clean: Clean, tuning: Tuning
    ) -> dict[str, Arrays]:
        """Returns the representations' states for an evaluator, given those that made the meta-set."""
        return states

    def every_method(self) -> Methods:
        """Returns all built-in methods, with the optional ones and those of every opinion."""
        return joined(
            [self.methods([opinion.name for opinion in self.opinions], Tuning()), *self.extra_scores.values()]
        )

    def novelty_scores(self, columns: Arrays) -> Float[np.ndarray, "sets scores"] | None:
        """Returns the scores on which a target is compared with the sample sets, or None for no check."""
        return None

    def image_scatter(self, table: Table, states: dict[str, Arrays]) -> float:
        """Returns `Learned.scatter` for one label's table, given the estimators' states."""
        return 1.0

    # Warning and reporting

    def check_seed_set(self, seed_set: SeedSet, clean: Clean) -> Iterable[Notice]:
        return ()

    def label_swaps(self, sampler: Sampler, model: Model, images: int) -> dict[str, str]:
        """Finds ops that seem to change labels, and describes each. It may try about `images` images."""
        return {}

    def assess(self, target: Target) -> Assessment:
        return Assessment(list(target.distance_warnings), None, [])

    def joint_table(
        self, states: dict[str, Arrays], tuning: Tuning, real: RealSet, p_correct: Float[np.ndarray, " n"]
    ) -> JointTable | None:
        """Returns the table behind the default estimator, if any. `p_correct` are its images' chances."""
        return None

    def panel(self, states: dict[str, Arrays]) -> Arrays:
        """Returns the state of a panel of networks, whose features show new slices. It may be empty."""
        return {}

    def tables_by_label(self, states: dict[str, Arrays], tuning: Tuning, real: RealSet) -> list[JointTable]:
        """Returns a table of two classes for each label, if an image may have several."""
        return []

    def spread(
        self,
        states: dict[str, Arrays],
        tuning: Tuning,
        real: RealSet,
        by_image: ImageEstimates | None,
        value: float,
    ) -> JointTable | None:
        """Spreads any other estimate over images and classes, if the metric allows."""
        return None

    def estimate_mix(
        self, states: dict[str, Arrays], tuning: Tuning, sample: Outputs
    ) -> Float[np.ndarray, " k"]:
        """Estimates a set's class mix from its images alone, for a task that takes `class_prior`."""
        raise NotImplementedError

    def findings(self, target: Target, worst: ImageEstimates) -> Findings:
        """Prepares a report's pictures of the likeliest errors. `worst` has the worst image first."""
        captions = [f"Estimated {self.metric.title} {self.metric.shown(value)}" for value in worst.values]
        return Findings(plain_pictures(target, worst.indices, captions), "Images as the model gets them.")


def joined_logits(
    batches: Iterable[tuple[Outputs, np.ndarray]],
) -> tuple[Float[np.ndarray, "n k"], np.ndarray]:
    """Returns the logits and the labels of all batches."""
    logits, labels = zip(*((outputs.logits, labels) for outputs, labels in batches), strict=True)
    return np.concatenate(logits), np.concatenate(labels)


def plain_pictures(target: Target, indices: Indices, captions: Sequence[str]) -> list[LikelyError]:
    images = target.source.read(indices, target.model.preprocessing.sparse()).images
    return [
        LikelyError(target.source.name(index), caption, strip_of(image[None]))
        for index, caption, image in zip(indices.tolist(), captions, images, strict=True)
    ]
