"""The `Metric` type, the built-in metrics, and the `Scorer` that counts predictions against labels."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from autoeval.core.tables import points
from autoeval.data.images import Indices
from autoeval.io.dataset import Dataset
from autoeval.models.model import MAIN, Model, run
from autoeval.models.outputs import Outputs, is_finite

# The true positives, false positives and false negatives of each class, in that order.
Counts = Float[np.ndarray, "*sets classes 3"]


@dataclass(frozen=True)
class Scale:
    """How a score from 0 to 1 is named and shown.

    Attributes:
        name: Its name in results and files.
        title: Its name in sentences.
        percent: Whether it is shown as a percentage.
    """

    name: str
    title: str
    _: KW_ONLY
    percent: bool = True

    @property
    def heading(self) -> str:
        """The title at the start of a sentence."""
        return self.title[:1].upper() + self.title[1:]

    def shown(self, value: float, extra_digits: int = 0) -> str:
        if math.isnan(value):
            return "-"
        return f"{value:.{1 + extra_digits}%}" if self.percent else f"{value:.{3 + extra_digits}f}"

    def rounded(self, value: float, exactly: bool = False) -> str:
        """Formats a value for a sentence. `exactly` is for a limit that the user typed."""
        if exactly:
            return f"{100 * value:g}%" if self.percent else f"{value:g}"
        return self.shown(value, -1 if value < 0.99 else 0)

    def shown_range(self, bounds: tuple[float, float] | None) -> str:
        return " to ".join(map(self.shown, bounds)) if bounds else "-"

    def in_a_table(self, value: float) -> str:
        """Formats a value without a percent sign, which belongs in the column's title."""
        return points(value) if self.percent else self.shown(value)


@dataclass(frozen=True)
class Metric(Scale):
    """A score that is a function of summed counts.

    Attributes:
        of_counts: Computes the score from the counts, or NaN where it is undefined. If it gives a value for
            each class, each is estimated on its own.
    """

    of_counts: Callable[[Counts], Float[np.ndarray, "..."]]


@dataclass(frozen=True)
class Scorer:
    """Scores a model's outputs against labels. `count` and `hits` run under `jit`.

    Attributes:
        count: Returns each image's counts, from a batch's outputs and labels.
        hits: Reduces each image's counts to what the meta-set keeps in `Table.hits`.
    """

    metric: Metric
    count: Callable[[Outputs, Any], Float[Array, "b classes 3"]]
    hits: Callable[[Float[Array, "b classes 3"]], Shaped[Array, " b ..."]] = lambda counts: counts


# The built-in metrics.
# To add one, write a function of counts here, and wrap it in a `Metric`. A task estimates one metric, so copy
# a task to use it: `fit(..., task=dataclasses.replace(CLASSIFICATION, metric=...))`.


def accuracy(counts: Counts) -> Float[np.ndarray, "*sets"]:
    right, _, missed = _by_kind(counts)
    return ratio(right.sum(axis=-1), (right + missed).sum(axis=-1))


def precision(counts: Counts) -> Float[np.ndarray, "*sets classes"]:
    right, false, _ = _by_kind(counts)
    return ratio(right, right + false)


def recall(counts: Counts) -> Float[np.ndarray, "*sets classes"]:
    right, _, missed = _by_kind(counts)
    return ratio(right, right + missed)


def f1(counts: Counts) -> Float[np.ndarray, "*sets classes"]:
    """Each class's F1 score, which on pixels is Dice. It is NaN for a class that the labels lack."""
    right, false, missed = _by_kind(counts)
    return np.where(right + missed > 0, ratio(2 * right, 2 * right + false + missed), np.nan)


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Divides, and gives NaN where `whole` is zero."""
    return part / np.where(whole > 0, whole, np.nan)


def mean_of_defined(values: Float[np.ndarray, "*sets classes"]) -> Float[np.ndarray, "*sets"]:
    return ratio(np.nansum(values, axis=-1), np.sum(~np.isnan(values), axis=-1))


def _by_kind(counts: Counts) -> Float[np.ndarray, "3 *sets classes"]:
    return np.moveaxis(np.asarray(counts, np.float64), -1, 0)


ACCURACY = Metric("accuracy", "accuracy", accuracy)
DICE = Metric("dice", "Dice", f1, percent=False)


_IMAGES_IN_A_BLOCK = 4096


def count_matches(
    predicted: Bool[Array, "*shape"], labelled: Bool[Array, "*shape"]
) -> Bool[Array, "*shape 3"]:
    """Marks each element as a true positive, a false positive or a false negative, along a new last axis."""
    return jnp.stack([predicted & labelled, predicted & ~labelled, ~predicted & labelled], axis=-1)


def count_classes(outputs: Outputs, labels: Int[Array, " b"]) -> Float[Array, "b k 3"]:
    classes = jnp.arange(outputs.logits.shape[1])
    predicted = outputs.logits.argmax(axis=1)
    return count_matches(predicted[:, None] == classes, labels[:, None] == classes).astype(jnp.float32)


def is_right(counts: Float[Array, "b k 3"]) -> Bool[Array, " b"]:
    return counts[..., 0].any(axis=1)


def count_mask_pixels(
    scored: Sequence[int], outputs: Outputs, masks: Int[Array, "b h w"]
) -> Float[Array, "b labels 3"]:
    """Returns the counts of each `scored` class, as shares of the image's pixels.

    Pixels whose mask value is beyond the last class are ignored.
    """
    assert outputs.pixels is not None
    classes = jnp.array(scored)[:, None, None]
    predicted = jnp.where(masks < outputs.pixels.shape[3], outputs.pixels.argmax(axis=3), -1)
    matches = count_matches(predicted[:, None] == classes, masks[:, None] == classes)
    return matches.sum(axis=(2, 3), dtype=jnp.int32).astype(jnp.float32) / masks[0].size


def summed_counts(scorer: Scorer, outputs: Outputs, labels: np.ndarray) -> Counts:
    """Counts a whole set in blocks, since each image's counts are larger than its logits."""
    count, total = jax.jit(scorer.count), np.zeros(())
    for start in range(0, len(labels), _IMAGES_IN_A_BLOCK):
        block = jax.tree.map(itemgetter(slice(start, start + _IMAGES_IN_A_BLOCK)), (outputs, labels))
        total = total + np.asarray(count(*block)).sum(axis=0, dtype=np.float64)
    return total


def run_on_labelled(model: Model, data: Dataset) -> Iterator[tuple[Indices, Outputs, np.ndarray]]:
    """Yields, for each batch, the indices of the readable images, their outputs and their labels."""
    for batch in run({MAIN: model}, data.source, data.indices, "the images"):
        if is_finite(outputs := batch.on_host()).all():  # Otherwise `run` ends with an error.
            yield batch.indices, outputs, data.labels_of(batch.indices)


def measure(model: Model, scorer: Scorer, data: Dataset) -> Float[np.ndarray, "*classes"]:
    """Runs the model on labelled images, and returns the true value of the scorer's metric."""
    count = jax.jit(scorer.count)
    counts = [np.asarray(count(*batch), np.float64).sum(axis=0) for _, *batch in run_on_labelled(model, data)]
    return scorer.metric.of_counts(np.sum(counts, axis=0))
