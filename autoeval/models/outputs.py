"""A model's outputs, as class scores or as maps, in the one form that the rest of the library reads."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from numbers import Real
from operator import and_
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from autoeval.core.arrays import namespace
from autoeval.core.defaults import Layout, Returns, with_default
from autoeval.core.errors import InputError, listed, naming, report_guess
from autoeval.core.storage import Arrays, under
from autoeval.data.labels import Classes, are_probabilities
from autoeval.data.preprocessing import Preprocessing


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Outputs:
    """A model's float32 outputs for some images.

    Attributes:
        logits: The logits. For a segmenter, the logarithm of each class's mean probability over the image.
        features: The model's features. If it returns none, they are derived from its scores.
        others: The logits of each other model under its name, and its features under `NAME_features`.
        pixels: A segmenter's log-probabilities.
    """

    logits: Float[Array, "n k"]
    features: Float[Array, "n d"]
    others: dict[str, Float[Array, "n ..."]] = field(default_factory=dict)
    pixels: Float[Array, "n h w k"] | None = None


@dataclass(frozen=True)
class OutputFormat(ABC):
    """How to read what a model returns.

    Attributes:
        probabilities: Whether its scores are probabilities, and not logits.
        layout: Whether maps have their channels first or last. If None, their shape decides.
        independent: Whether each score is a label's own, so that an image may have several labels or none.
    """

    largest_batch: ClassVar[int | None] = None
    independent: ClassVar[bool] = False

    probabilities: bool = False
    layout: Layout | None = None

    @abstractmethod
    def read(self, scores: Any, features: Any | None, preprocessing: Preprocessing) -> Outputs:
        """Converts a batch's scores and features to `Outputs`. It runs under `jit`."""

    @abstractmethod
    def inferred_from(
        self, scores: np.ndarray, preprocessing: Preprocessing, returns: Returns | None
    ) -> Self:
        """Returns the format that a batch of real scores has. `returns` overrides what is inferred."""

    def offsets(self, thresholds: Sequence[float], classes: int) -> Float[np.ndarray, " k"]:
        """Returns what must be added to the logits for the usual decision to be the one at the thresholds."""
        raise InputError("`threshold` or --threshold is for two classes, or for a multi-label model.")


def concatenated(parts: Sequence[Outputs]) -> Outputs:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def pack_outputs(outputs: Outputs) -> Arrays:
    arrays = {"logits": outputs.logits, "features": outputs.features, "pixels": outputs.pixels}
    arrays |= {f"others/{name}": other for name, other in outputs.others.items()}
    return {name: np.asarray(array) for name, array in arrays.items() if array is not None}


def unpack_outputs(arrays: Arrays) -> Outputs:
    parts: Any = arrays["logits"], arrays["features"], under("others", arrays), arrays.get("pixels")
    return Outputs(*parts)


def is_finite(outputs: Outputs) -> Bool[Array, " n"]:
    """Whether all of each image's outputs are finite. It works on NumPy and JAX arrays alike."""
    checks = [(abs(leaf) < np.inf).all(axis=tuple(range(1, leaf.ndim))) for leaf in jax.tree.leaves(outputs)]
    return reduce(and_, checks)


def require_finite(failures: int, what: str, names: Sequence[str] = ()) -> None:
    """`names` are those of the first images that failed, if they are known."""
    if failures:
        which = f"{':' if len(names) == failures else ', such as'} {listed(names)}" if names else ""
        raise InputError(
            f"The model gave NaN or infinite logits or features for {failures:,} of {what}{which}."
        )


# Replaces the logarithm of a probability of zero. It is near the log of the smallest normal float32.
_LOG_OF_ZERO = -87.0

# The smallest gap between 1 and a float32 below it, and so the floor for both p and 1 - p.
_LEAST_PROBABILITY = 2.0**-24


@dataclass(frozen=True)
class ClassScores(OutputFormat):
    """A classifier's output format: one score for each class."""

    def read(self, scores: Any, features: Any | None, preprocessing: Preprocessing) -> Outputs:
        logits = as_logits(scores, self.probabilities)
        features = logits if features is None else jnp.asarray(features, jnp.float32)
        return Outputs(logits, features.reshape(len(logits), -1))

    def inferred_from(
        self, scores: np.ndarray, preprocessing: Preprocessing, returns: Returns | None
    ) -> Self:
        return replace(self, probabilities=read_as_probabilities(scores, returns))

    def offsets(self, thresholds: Sequence[float], classes: int) -> Float[np.ndarray, " k"]:
        if classes != 2:
            raise InputError(
                f"`threshold` or --threshold is for two classes, and there are {classes:,}. If an image may "
                'have several of them, give task="multilabel" or --task multilabel.'
            )
        if len(thresholds) != 1:
            raise InputError("With two classes, `threshold` or --threshold is one number, for the second.")
        return np.append(np.float32(0), _offsets_at(thresholds))


@dataclass(frozen=True)
class LabelScores(ClassScores):
    """A multi-label model's output format: each label's log-odds, or its probability."""

    independent: ClassVar[bool] = True

    def read(self, scores: Any, features: Any | None, preprocessing: Preprocessing) -> Outputs:
        logits = as_log_odds(scores, self.probabilities)
        return Outputs(
            logits, jnp.asarray(with_default(features, logits), jnp.float32).reshape(len(logits), -1)
        )

    def inferred_from(
        self, scores: np.ndarray, preprocessing: Preprocessing, returns: Returns | None
    ) -> Self:
        return super().inferred_from(scores.reshape(-1, 1), preprocessing, returns)

    def offsets(self, thresholds: Sequence[float], classes: int) -> Float[np.ndarray, " k"]:
        if len(thresholds) not in (1, classes):
            raise InputError(
                f"`threshold` or --threshold must be one number, or one for each of {classes:,} labels; got "
                f"{len(thresholds):,}."
            )
        return np.resize(_offsets_at(thresholds), classes)


def as_log_odds(scores: Any, probabilities: bool) -> Float[Array, "n k"]:
    if any(side != 1 for side in scores.shape[2:]):
        raise InputError(
            f"A multi-label model must return N x K logits or probabilities; got shape {scores.shape}."
        )
    xp = namespace(scores)
    values = xp.asarray(scores, np.float32).reshape(len(scores), -1)
    if not probabilities:
        return values
    return xp.log(xp.maximum(values, np.exp(_LOG_OF_ZERO))) - xp.log(
        xp.maximum(1 - values, _LEAST_PROBABILITY / 2)
    )


def two_classes(log_odds: Float[np.ndarray, " n"]) -> Float[np.ndarray, "n 2"]:
    """Returns the logits of lacking a label, and of having it."""
    return np.stack([np.zeros_like(log_odds), log_odds], axis=1)


# A probability that equals its threshold passes it, whichever way their logarithms are rounded.
_ROUNDING = 2e-6


def _offsets_at(thresholds: Sequence[float]) -> Float[np.ndarray, " k"]:
    return (np.log1p(np.negative(thresholds)) - np.log(thresholds) + _ROUNDING).astype(np.float32)


def checked_thresholds(given: Any) -> tuple[float, ...]:
    """Checks one threshold or several. It returns none for None."""
    values = list(given.values()) if isinstance(given, Mapping) else [] if given is None else given
    values = np.array(values, object).ravel().tolist()
    if given is not None and not (values and all(isinstance(v, Real) and 0 < float(v) < 1 for v in values)):
        raise InputError(f"`threshold` or --threshold is a probability between 0 and 1; got {given!r}.")
    return tuple(map(float, values))


def thresholds_for(given: Any, classes: Classes) -> tuple[float, ...]:
    """Likewise, but puts a dict's in the order of the classes. Those that it lacks get 0.5."""
    thresholds = checked_thresholds(given)
    if not isinstance(given, Mapping):
        return thresholds
    by_class = np.full(len(classes.predicted), 0.5)
    with naming("In `threshold` or --threshold"):
        by_class[classes.indices(np.array(list(map(str, given))))] = thresholds
    return tuple(by_class.tolist())


def read_as_probabilities(scores: np.ndarray, returns: Returns | None) -> bool:
    """Decides whether scores are probabilities: by `returns` if it is given, and else by their values."""
    if returns is None and are_probabilities(scores):
        report_guess(
            "The model's outputs are read as probabilities, since they lie from 0 to 1. "
            "If they are logits, say so with `returns` or --returns."
        )
        return True
    return returns == "probabilities"


def as_logits(scores: Any, probabilities: bool) -> Float[Array, "n k"]:
    if any(side != 1 for side in scores.shape[2:]):
        raise InputError(
            f"A classifier must return N x K logits or probabilities; got shape {scores.shape}. "
            "A segmenter goes to `fit`, and its saved masks to `autoeval segmentation score`."
        )
    xp = namespace(scores)
    values = xp.asarray(scores, np.float32).reshape(len(scores), -1)
    if values.shape[1] == 1 and not jnp.issubdtype(scores.dtype, jnp.floating):
        raise InputError(
            "The model returns predicted classes. It must return logits, or probabilities like predict_proba."
        )
    if values.shape[1] == 1 and probabilities:
        return xp.log(xp.maximum(xp.concatenate([1 - values, values], axis=1), _LEAST_PROBABILITY))
    with np.errstate(divide="ignore", invalid="ignore"):  # Values that are not finite are refused later.
        if values.shape[1] == 1:
            return -xp.logaddexp(0, xp.concatenate([values, -values], axis=1))
        logits = xp.log(values) if probabilities else values
    return xp.where(xp.isneginf(logits), _LOG_OF_ZERO, logits)


@dataclass(frozen=True)
class ClassMaps(OutputFormat):
    """A segmenter's output format: a score for each class at each pixel."""

    # Sample sets are small, so most of a larger batch would be padding.
    largest_batch: ClassVar[int | None] = 16

    def read(self, scores: Any, features: Any | None, preprocessing: Preprocessing) -> Outputs:
        height, width, _ = preprocessing.shape
        maps = self._channels_last(scores, preprocessing)
        if not _cover(maps.shape[1], maps.shape[2], height, width):
            raise InputError(
                f"The model gives maps of {maps.shape[1]} x {maps.shape[2]} for images of {height} x "
                f"{width}. Pad or resize them in the model, so that they cover the image."
            )
        logits = as_logits(maps.reshape(-1, maps.shape[3]), self.probabilities).reshape(*maps.shape[:3], -1)
        logits = jax.image.resize(logits, (len(logits), height, width, logits.shape[3]), "linear")
        pixels = jax.nn.log_softmax(logits)
        if features is None:
            features = jnp.concatenate([pixels.mean(axis=(1, 2)), pixels.std(axis=(1, 2))], axis=1)
        elif features.ndim == 4:
            features = jnp.mean(self._channels_last(features, preprocessing), axis=(1, 2), dtype=jnp.float32)
        shares = jax.nn.logsumexp(pixels, axis=(1, 2)) - math.log(height * width)
        return Outputs(shares, jnp.asarray(features, jnp.float32).reshape(len(pixels), -1), pixels=pixels)

    def inferred_from(
        self, scores: np.ndarray, preprocessing: Preprocessing, returns: Returns | None
    ) -> Self:
        if self.layout is None and scores.ndim == 4:
            report_guess(
                f"The model's maps are read as {_likelier_layout(scores.shape, preprocessing)}, going by "
                f"their shape, {scores.shape}. To override that, give `output_layout` or --output-layout."
            )
        maps = self._channels_last(scores, preprocessing)
        probabilities = read_as_probabilities(maps.reshape(-1, maps.shape[3]), returns)
        if returns is None and not probabilities and maps.min() >= 0 and maps.max() <= 1:
            raise InputError(
                f"The model gives {maps.shape[3]} values from 0 to 1 for a pixel, which do not add up to 1. "
                "A pixel has one label here: add a channel for the background, or fit each label apart."
            )
        return replace(self, probabilities=probabilities)

    def _channels_last(self, maps: Any, preprocessing: Preprocessing) -> Any:
        if maps.ndim == 3:
            return maps[..., None]
        if maps.ndim != 4:
            raise InputError(
                f"A segmenter must return N x H x W x K or N x K x H x W values; got {maps.shape}."
            )
        layout = self.layout or _likelier_layout(maps.shape, preprocessing)
        return maps if layout == "nhwc" else maps.transpose(0, 2, 3, 1)


def _likelier_layout(shape: tuple[int, ...], preprocessing: Preprocessing) -> Layout:
    """Guesses the layout. It prefers the image's size, then its aspect ratio, then fewer channels."""
    height, width, _ = preprocessing.shape

    def misfit(rows: int, columns: int, channels: int) -> tuple[bool, float, int]:
        return (rows, columns) != (height, width), abs(math.log(rows * width / (columns * height))), channels

    _, first, middle, last = shape
    return "nhwc" if misfit(first, middle, last) <= misfit(middle, last, first) else "nchw"


def _cover(rows: int, columns: int, height: int, width: int) -> bool:
    """Whether maps cover the image: they have its size, or that size divided by a stride.

    Maps that are only slightly smaller have probably lost a border.
    """
    strided = 2 * rows <= height + 1 and abs(rows * width - columns * height) < height + width
    return strided or (rows, columns) == (height, width)
