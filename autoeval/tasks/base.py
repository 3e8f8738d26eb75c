"""The `Task` type. Code outside this folder calls a task's methods, and never branches on the task."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from autoeval.core.defaults import Layout
from autoeval.core.errors import InputError, Notice
from autoeval.core.storage import Arrays
from autoeval.data.appearance import strip_of
from autoeval.data.balance import class_by_class
from autoeval.data.images import Indices
from autoeval.data.sampling import sample_order
from autoeval.io.readers import ImageSet, open_images
from autoeval.io.sources import ImageSource
from autoeval.metaset.table import Table
from autoeval.metrics.base import Metric, Scorer
from autoeval.metrics.counting import LabelledImages, summed_counts
from autoeval.models.inspection import GivenModel
from autoeval.models.logits import ClassScores
from autoeval.models.model import Model
from autoeval.models.named import COMPANION, ENCODER, SECOND
from autoeval.models.outputs import OutputFormat, Outputs
from autoeval.representations.base import Clean, Representation
from autoeval.shifts.recipe import Recipe
from autoeval.shifts.sampler import Sampler, SeedImages
from autoeval.tasks.inputs import (
    Composition,
    Findings,
    GivenData,
    ImageEstimates,
    LikelyError,
    SeedSet,
    Target,
)
from autoeval.tasks.methods import Methods, joined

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
