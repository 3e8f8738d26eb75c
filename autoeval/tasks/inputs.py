"""The data types that pass between a task and the evaluator."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from autoeval.core.errors import Notice
from autoeval.core.storage import Arrays
from autoeval.data.images import Indices
from autoeval.data.subjects import Subjects
from autoeval.io.readers import ImageSet
from autoeval.io.sources import ImageSource
from autoeval.models.model import Model
from autoeval.shifts.sampler import SeedImages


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
