"""The `Representation` type, and what it is fitted on: the clean outputs, their calibration and moments."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from autoeval.core.errors import InputError, check_int
from autoeval.core.storage import Arrays
from autoeval.models.outputs import Outputs

# Bounds on log(temperature / the logits' spread). If the model makes no errors, the likelihood has no
# maximum.
_LOG_TEMPERATURES = (-4.0, 5.0)

# Scores with a smaller relative difference count as tied, since they differ only by rounding.
_TIE = 1e-6


def fit_temperature(logits: Float[np.ndarray, "n k"], labels: Int[np.ndarray, " n"]) -> float:
    """Temperature scaling: finds the divisor of the logits that maximises the labels' likelihood."""
    from scipy.optimize import minimize_scalar  # slow to import, and only `fit` needs it

    centred = logits - logits.max(axis=1, keepdims=True)
    spread = float(centred.std(axis=1).mean()) or 1.0
    true = float(centred[np.arange(len(labels)), labels].mean(dtype=np.float64))

    def loss(log_temperature: float) -> float:
        temperature = spread * float(np.exp(log_temperature))
        totals = np.exp(centred / temperature).sum(axis=1, dtype=np.float64)
        return float(np.log(totals).mean()) - true / temperature

    return spread * float(np.exp(minimize_scalar(loss, bounds=_LOG_TEMPERATURES, method="bounded").x))


def threshold_for(scores: Float[np.ndarray, " n"], share: float) -> Float[np.ndarray, "3"]:
    """Finds the threshold that `share` of the scores pass, as (low, high, credit).

    A score above `high` passes fully, and one between `low` and `high` counts as `credit`. The two limits
    differ only around tied scores. Each lies midway between two scores, so rounding moves no score across.
    """
    ordered = np.sort(np.asarray(scores, np.float64))
    margin = 1e-4 * (1 + np.abs(ordered).max())
    padded = np.concatenate([[ordered[0] - margin], ordered, [ordered[-1] + margin]])
    gaps = np.flatnonzero(np.diff(padded) > _TIE * np.abs(padded[1:]))
    below = round((1 - share) * len(ordered))
    low, high = gaps[gaps <= below].max(), gaps[gaps >= below].min()
    credit = (high - below) / max(high - low, 1)
    return np.array([padded[low : low + 2].mean(), padded[high : high + 2].mean(), credit], np.float32)


def passes(scores: Float[Array, " n"], threshold: Float[Array, "3"]) -> Float[Array, " n"]:
    """Returns how far each score passes a threshold from `threshold_for`: 0, 1, or the credit for a tie."""
    return (scores >= threshold[1]) + threshold[2] * ((threshold[0] <= scores) & (scores < threshold[1]))


# The most images that a representation with reduce="sample" sees, unless it has a cap of its own.
SAMPLE_CAP = 2000


class Encoded(NamedTuple):
    """The encoder's features and the labels of seed images that no sample set uses."""

    features: Float[np.ndarray, "n d"]
    labels: Int[np.ndarray, " n"]


@dataclass(frozen=True)
class Clean:
    """The model's outputs on unshifted data. A representation's `fit` step gets this.

    Attributes:
        seed: The outputs on the seed set. With a balanced recipe, its rows are drawn class by class.
        labels: The labels of those rows.
        train: The outputs on the training set or, without one, on the seed set.
        value: The task's metric on the seed set.
        class_mix: Each class's share of the seed set.
        copies: For each row, how many rows show the same image. It exceeds 1 only with a balanced recipe.
        encoded: What a probe on the encoder may learn from, if the fit has an encoder.
        others: Each second opinion's outputs on seed images that it has not learned from, with their labels.
            A bank keeps neither these nor `recall`.
        recall: A classifier's recall for each class. It is 0 for one that the seed set lacks.
    """

    seed: Outputs
    labels: Int[np.ndarray, " n ..."]
    train: Outputs
    value: Float[np.ndarray, "*classes"]
    class_mix: Float[np.ndarray, " k"]
    copies: Int[np.ndarray, " n"] | int = 1
    encoded: Encoded | None = None
    recall: list[float] | None = None
    others: Mapping[str, tuple[Outputs, Int[np.ndarray, " m"]]] = field(default_factory=dict)

    @staticmethod
    def of_classes(
        seed: Outputs, labels: Int[np.ndarray, " n"], train: Outputs, copies: Int[np.ndarray, " n"] | int = 1
    ) -> "Clean":
        """Builds a classifier's `Clean`, where labels are class indices and the metric is accuracy."""
        right = np.asarray(seed.logits).argmax(axis=1) == labels
        sizes, found = (np.bincount(labels, weights, seed.logits.shape[1]) for weights in (None, right))
        class_mix, recall = (sizes / len(labels)).astype(np.float32), (found / np.maximum(sizes, 1)).tolist()
        return Clean(seed, labels, train, right.mean(), class_mix, copies, recall=recall)

    @property
    def accuracy(self) -> float:
        """The metric on the seed set as one number: `value`, or its mean over the classes."""
        return float(np.nanmean(self.value))

    @cached_property
    def temperature(self) -> np.float32:
        """The softmax temperature that best calibrates the model on the seed set."""
        return np.float32(fit_temperature(np.asarray(self.seed.logits), self.labels))


@dataclass(frozen=True)
class Representation:
    """A label-free summary of a set of images. Its values fill one column of the meta-set table.

    Attributes:
        name: The column's name.
        compute: `compute(outputs, state)` runs under `jit`, and reads `outputs.logits` and
            `outputs.features`. For a segmenter, "mean" and "moments" also get `outputs.pixels`, the N x H x W
            x K log-probabilities.
        reduce: How images become one summary. With "sample", `compute` sees up to `cap` random images at
            once, and returns the summary. "host" is the same outside `jit`, on NumPy arrays. With "mean" or
            "moments", it returns a row for each image, and the rows of the whole set are reduced to their
            mean or their moments.
        fit: `fit(clean)` returns `state`, a dict of arrays. `clean.seed` and `clean.train` are the model's
            outputs on unshifted data, and `clean.labels` the seed set's labels. With "sample" or "host", an
            entry named "class_prior" is replaced by the prior that the user gives for a target.
        finish: `finish(value, state)` is a last step on the host, where NumPy and SciPy are allowed.
            "moments" needs one, and passes it the rows' `count`, `mean` and `covariance` in float64.
        cap: The most images that "sample" or "host" sees, from 1 to 1,000,000. By default 2,000.
        version: Increase it when the values change, so that a stored evaluator or meta-set refuses the
            changed code.
        requires: The other models that `compute` reads: "companion", "encoder", "second_model" or "views".
            Their logits are in `outputs.others[name]`, and their features in
            `outputs.others[name + "_features"]`. The encoder has its features under both names.
        entries: A name for each position along the value's last axis. An estimator can then require one entry
            as "NAME/ENTRY".
        by_image: Whether the value keeps a row for each image, instead of being averaged. The table holds the
            rows of a set's first 512 images, which line up with its `hits`.
        label_axis: For a segmenter, the axis of the value that runs over the labels. Each label's estimators
            then get only that label's slice. Without it, they all get the whole value.
        joins_default: Whether to add the estimator "ensemble+NAME", which is a classifier's default plus
            what a learner gains from this representation. Its lead over "ensemble" is what that is worth.
        takes_numpy: Whether `compute` works on NumPy arrays too. A target then gets those. Otherwise, one
            that has reduce="sample" is compiled for each new length of target.
    """

    name: str
    compute: Callable[[Outputs, Any], Array | np.ndarray]
    _: KW_ONLY
    reduce: Literal["sample", "host", "mean", "moments"] = "sample"
    fit: Callable[[Clean], Any] | None = None
    finish: Callable[[Any, Arrays], Any] | None = None
    cap: int = SAMPLE_CAP
    version: int = 1
    requires: Sequence[str] = ()
    entries: Sequence[str] = ()
    by_image: bool = False
    label_axis: int | None = None
    joins_default: bool = False
    takes_numpy: bool = False

    def __post_init__(self) -> None:
        check_name(self.name)
        for field_name in ("requires", "entries"):
            object.__setattr__(self, field_name, checked_name_list(field_name, getattr(self, field_name)))
        check_int("cap", self.cap, 1, 1_000_000)
        if self.reduce not in ("sample", "host", "mean", "moments"):
            raise InputError(f"reduce must be sample, host, mean or moments; got {self.reduce!r}.")
        if self.reduce == "moments" and self.by_image:
            raise InputError(f"The representation {self.name} cannot be by image, since moments are a set's.")
        if self.reduce == "moments" and self.finish is None:
            raise InputError(f"The representation {self.name} needs a finish step to turn moments to values.")


# For representations that are written with `core/arrays.py`.
numpy_representation = partial(Representation, takes_numpy=True)


def check_name(name: str) -> None:
    """Names become keys in files and cells in tables."""
    if not isinstance(name, str) or not re.fullmatch(r"[\w.@+ -]+", name):
        raise InputError(f"A name may hold letters, digits, spaces and _ . @ + - only; got {name!r}.")


def checked_name_list(what: str, names: Any) -> tuple[str, ...]:
    if (
        isinstance(names, str)
        or not isinstance(names, Sequence)
        or not all(isinstance(n, str) for n in names)
    ):
        raise InputError(f"{what} must be a list of names; got {names!r}.")
    return tuple(names)


def checked_state(state: Any, owner: str) -> Arrays:
    """Refuse at once what could not be stored later."""
    if isinstance(state, dict) and all(isinstance(name, str) for name in state):
        arrays = {name: np.asarray(value) for name, value in state.items()}
        if all(array.dtype.kind in "biuf" for array in arrays.values()):
            return arrays
    raise InputError(f"The fit step of {owner} must return a dict from names to numeric arrays.")


@dataclass(frozen=True)
class ManyRows:
    count: int
    mean: Float[np.ndarray, " d"]
    covariance: Float[np.ndarray, "d d"]


@dataclass(frozen=True)
class FewRows:
    """Moments of fewer rows than columns. They keep a `factor` R with R'R = covariance, which is smaller."""

    count: int
    mean: Float[np.ndarray, " d"]
    factor: Float[np.ndarray, "count d"]

    @cached_property
    def covariance(self) -> Float[np.ndarray, "d d"]:
        return self.factor.T @ self.factor


Moments = ManyRows | FewRows


def moments_of(rows: Float[np.ndarray, "n d"]) -> Moments:
    count, width = rows.shape
    mean = rows.mean(axis=0, dtype=np.float64)
    centred, degrees = rows - mean, max(count - 1, 1)
    if count < width:
        return FewRows(count, mean, centred / np.sqrt(degrees))
    return ManyRows(count, mean, centred.T @ centred / degrees)


# Features may show a picture if their order gives them this many times the autocorrelation of a random order.
_SPATIAL = 3.5
_SMALLEST_PICTURE = 64


def shows_pictures(rows: Float[np.ndarray, "n d"]) -> bool:
    """Recognises flattened pixels or feature maps, since the order of pooled features means nothing."""
    centred = rows - rows.mean(axis=0, dtype=np.float64)
    shuffled = np.random.default_rng(0).permutation(centred, 1)
    return rows.shape[1] >= _SMALLEST_PICTURE and _autocovariance(centred) > _SPATIAL * _autocovariance(
        shuffled
    )


def without_pictures(rows: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    """Makes features safe to store: random rows of the same mean and covariance replace pictures."""
    if not shows_pictures(rows):
        return rows
    centred, rank = rows - rows.mean(axis=0, dtype=np.float64), min(len(rows) - 1, rows.shape[1])
    directions = np.random.default_rng(0).standard_normal((len(rows), rank))
    mixtures = np.linalg.qr(directions - directions.mean(axis=0)).Q
    _, spreads, axes = np.linalg.svd(centred, full_matrices=False)
    return (rows.mean(axis=0) + mixtures @ (spreads[:rank, None] * axes[:rank])).astype(rows.dtype)


def _autocovariance(rows: Float[np.ndarray, "n d"]) -> float:
    """The largest covariance, summed over the rows, between features that lie a fixed distance apart."""
    width = rows.shape[1]
    power = np.sum(np.abs(np.fft.rfft(rows - rows.mean(axis=1, keepdims=True), 2 * width)) ** 2, axis=0)
    return float(np.fft.irfft(power)[1:width].max())
