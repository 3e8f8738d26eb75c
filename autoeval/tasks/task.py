"""The `Task` type, and the data that passes between a task and the evaluator."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from autoeval.core.defaults import Layout
from autoeval.core.errors import InputError, Notice
from autoeval.core.storage import Arrays
from autoeval.data.images import Indices
from autoeval.data.sampling import class_by_class, sample_order
from autoeval.data.subjects import Subjects
from autoeval.data.thumbnails import strip_of
from autoeval.io.readers import ImageSet, open_images
from autoeval.io.sources import ImageSource
from autoeval.metaset.representation import Clean, Representation
from autoeval.metaset.table import Table
from autoeval.methods.builtin import regression_on
from autoeval.methods.estimator import Estimator, as_estimator
from autoeval.metrics.metric import LabelledImages, Metric, Scorer, summed_counts
from autoeval.models.inspection import GivenModel
from autoeval.models.model import COMPANION, ENCODER, SECOND, Model
from autoeval.models.outputs import ClassScores, OutputFormat, Outputs
from autoeval.shifts.recipe import Recipe
from autoeval.shifts.sampler import Sampler, SeedImages


class Methods(NamedTuple):
    representations: tuple[Representation, ...] = ()
    estimators: tuple[Estimator, ...] = ()


def own_methods(representations: Sequence[Representation], estimators: Sequence[Any]) -> Methods:
    """Checks the user's methods. Each representation also gets a linear estimator, to appear in results."""
    estimators = list(map(as_estimator, estimators)) if isinstance(estimators, list | tuple) else estimators
    for given, kind in ((representations, Representation), (estimators, Estimator)):
        if not isinstance(given, Sequence) or not all(isinstance(each, kind) for each in given):
            raise InputError(f"{kind.__name__.lower()}s must be a list of autoeval.{kind.__name__} values.")
    regressions = (regression_on(each.name, each.by_image) for each in representations)
    return Methods(tuple(representations), (*regressions, *estimators))


def needed_for(
    estimators: Sequence[Estimator], representations: Sequence[Representation]
) -> list[Representation]:
    """Picks the representations that the estimators read. One that names none may read any."""
    names = {name.partition("/")[0] for each in estimators for name in each.requires}
    reads_any = any(not each.requires for each in estimators)
    return [each for each in representations if reads_any or each.name in names]


def joined(groups: Iterable[Methods]) -> Methods:
    representations, estimators = zip(*groups, strict=True)
    return Methods(tuple(chain(*representations)), tuple(chain(*estimators)))


def check_names(methods: Methods, columns: Iterable[str] = (), estimators: Iterable[str] = ()) -> None:
    """`columns` and `estimators` are further names in use."""
    for used, parts in ((columns, methods.representations), (estimators, methods.estimators)):
        counts = Counter([*used, *(each.name for each in parts)])
        if taken := [name for name, count in counts.items() if count > 1]:
            raise InputError(f"The name {taken[0]!r} is already taken. Choose another.")


@dataclass(frozen=True, eq=False)
class GivenData:
    """Labelled images as the user passed them. The fields are the arguments of `fit`."""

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
        as_read: The images before they were converted to the model's size, with their names and warnings.
        names_assumed: Whether the order of the model's classes was guessed by sorting their names.
    """

    model: Model
    images: SeedImages
    as_read: ImageSet
    subjects: Subjects | None = None
    names_assumed: bool = False


@dataclass(frozen=True, eq=False)
class Target:
    """An unlabelled set that the model has run on, and how it compares with the meta-set.

    Attributes:
        row: Its representations.
        images: How many of its images could be read.
        prior: The class mix that it is assumed to have.
        learned: The labels that the evaluator can estimate, if its metric is by class.
        distance_warnings: Any warnings that it lies outside the meta-set.
        seed_recall: Each class's recall on the seed set. An evaluator from an earlier release lacks it.
    """

    model: Model
    source: ImageSource
    row: Arrays
    images: int
    prior: Float[np.ndarray, " k"]
    seed_class_mix: Float[np.ndarray, " k"]
    learned: Collection[int | None]
    distance_warnings: Sequence[Notice]
    prior_is_estimated: bool = False
    seed_recall: Sequence[float] | None = None


class Composition(NamedTuple):
    """What a target is taken to consist of. `Estimate` explains the fields."""

    class_mix: dict[str, float]
    unknown_share: float | None


class ImageEstimates(NamedTuple):
    """Some of a target's images, each with its predicted class and the estimate for that image alone."""

    indices: Indices
    predicted: Int[np.ndarray, " n"]
    values: Float[np.ndarray, " n"]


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


# The arguments of `fit` and `estimate` that only some tasks take.
_OPTIONS_FOR = {
    "classifiers": ("encoder", "second_model", "extra_scores", "balanced", "class_prior", "labels"),
    "segmenters": ("ignore", "output_layout"),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Task(ABC):
    """How a seed set is read, how outputs are counted against labels, and what `fit` uses by default.

    A new task sets the fields that have no default, and implements `read_seed_set` and `scorer`.

    Attributes:
        name: Its name in `fit(task=...)` and in evaluator files.
        noun: What its models are called in messages.
        metric: What is estimated.
        recipe: The default recipe. It also supplies unseen shifts, to calibrate a narrow recipe's interval.
        photograph_recipe: The default recipe for images as large as photographs, if that is another one.
        sets: The default number of sample sets.
        set_size: The default number of images in a sample set.
        methods: The representations and estimators that every evaluator has.
        method: The estimator behind `Estimate.value`. With None, as in the paper's experiment, the validation
            sets pick one, and estimates have no interval.
        extra_scores: Optional methods, by the name that switches them on.
        superseded: Earlier versions of methods, which stored evaluators may still need.
        options: Which of the arguments in `_OPTIONS_FOR` it takes, and "companion" if it can train one.
        calibration_set_size: The size of the sets that calibrate a narrow recipe. By default, the fit's.
        probes: How many probe images an evaluator keeps, to recognise its model by.
        essential_columns: What `estimate` reads whatever the estimator, so that `rank` can drop the rest.
            With None, nothing is dropped.
    """

    name: str
    noun: str
    metric: Metric
    recipe: str | Recipe
    sets: int
    set_size: int
    methods: Methods
    method: str | None
    photograph_recipe: str | None = None
    extra_scores: Mapping[str, Methods] = field(default_factory=dict)
    superseded: Methods = field(default_factory=Methods)
    options: Collection[str] = ()
    calibration_set_size: int | None = None
    probes: int = 32
    essential_columns: Collection[str] | None = None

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

    def open_labelled(self, model: Model, data: GivenData) -> LabelledImages:
        """Opens a target with its labels, for `compare`."""
        raise InputError(f"The true {self.metric.title} of a {self.noun} cannot be measured here.")

    def output_format(self, probabilities: bool = False, layout: Layout | None = None) -> OutputFormat:
        return ClassScores(probabilities)

    def refuse_other_options(self, **given: bool) -> None:
        """Refuses arguments that are for another task. `given` says which ones the user passed."""
        for kind, names in _OPTIONS_FOR.items():
            for name in names:
                if given.get(name) and name not in self.options:
                    raise InputError(f"`{name}` is for {kind}, and the model is a {self.noun}.")

    # Counting

    @abstractmethod
    def scorer(self, model: Model) -> Scorer: ...

    def label_names(self, model: Model) -> Sequence[str]:
        """The names of the classes that `scorer` counts."""
        return model.class_names or [str(index) for index in range(model.classes)]

    def run_clean(self, seed_set: SeedSet, train: ImageSet | None, balanced: bool) -> Clean:
        """Runs the model on the unshifted seed set and training set. `balanced` needs one class an image."""
        model, (images, labels, *_) = seed_set.model, seed_set.images
        outputs = model.outputs(images, "the labelled images", seed_set.as_read.name_of)
        copies = np.ones(len(labels), int)
        if balanced:
            rows = class_by_class(sample_order(len(labels)), labels)
            outputs, labels = jax.tree.map(itemgetter(rows), (outputs, labels))
            copies = np.bincount(rows)[rows]
        reference = model.outputs(train.images, "the training images", train.name_of) if train else outputs
        counts = summed_counts(self.scorer(model), outputs, labels)
        true_positives, _, false_negatives = counts.T
        class_mix = (true_positives + false_negatives) / np.sum(true_positives + false_negatives)
        return Clean(
            outputs, labels, reference, self.metric.of_counts(counts), class_mix.astype(np.float32), copies
        )

    # Learning

    def methods_for(self, models: Collection[str], versions: Mapping[str, int]) -> Methods:
        """Returns the default methods, given the models' names and any stored representations' versions."""
        return self.methods

    def defaults_joined_by(
        self, representations: Sequence[Representation], models: Collection[str], versions: Mapping[str, int]
    ) -> Methods:
        """Returns an estimator for each representation that `joins_default`."""
        if joining := [each.name for each in representations if each.joins_default]:
            raise InputError(
                f"{joining[0]} has `joins_default`, which a {self.noun}'s default does not take."
            )
        return Methods()

    def every_method(self) -> Methods:
        """Returns all built-in methods, including optional ones and those that need another model."""
        return joined([self.methods_for((COMPANION, ENCODER, SECOND), {}), *self.extra_scores.values()])

    def novelty_scores(self, columns: Arrays) -> Float[np.ndarray, "sets scores"] | None:
        """Returns the scores on which a target is compared with the sample sets, or None for no check."""
        return None

    def image_scatter(self, table: Table, states: dict[str, Arrays]) -> float:
        """Returns `Learned.scatter` for one label of a metric by class."""
        return 1.0

    # Estimating

    def estimate_prior(self, states: dict[str, Arrays], sample: Outputs) -> Float[np.ndarray, " k"]:
        """Estimates a target's class mix, for a task with the option `class_prior`.

        `states` are the representations' states.
        """
        raise InputError(f"The class mix of a {self.noun}'s target cannot be estimated.")

    def composition(self, target: Target) -> Composition:
        return Composition({}, None)

    # Warning and reporting

    def check_seed_set(self, seed_set: SeedSet, clean: Clean) -> Iterable[Notice]:
        return ()

    def label_swaps(self, sampler: Sampler, model: Model, images: int) -> dict[str, str]:
        """Finds ops that seem to change labels, and describes each. It may try about `images` images."""
        return {}

    def check_target(self, target: Target) -> Iterable[Notice]:
        return target.distance_warnings

    def findings(self, target: Target, worst: ImageEstimates) -> Findings:
        """Prepares a report's pictures of the likeliest errors. `worst` has the worst image first."""
        captions = [f"Estimated {self.metric.title} {self.metric.shown(value)}" for value in worst.values]
        return Findings(plain_pictures(target, worst.indices, captions), "Images as the model gets them.")


def plain_pictures(target: Target, indices: Indices, captions: Sequence[str]) -> list[LikelyError]:
    images = target.source.read(indices, target.model.preprocessing.sparse()).images
    return [
        LikelyError(target.source.name(index), caption, strip_of(image[None]))
        for index, caption, image in zip(indices.tolist(), captions, images, strict=True)
    ]
