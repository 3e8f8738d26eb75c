"""Counts each label's pixel confusion matrix, and computes Dice and other scores from it."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from autoeval.core.tables import Rows
from autoeval.io.masks.pairs import Numbers, Pair
from autoeval.metrics.by_subject import LEVEL

# True positives, false positives, false negatives and true negatives.
PixelCounts = Int[np.ndarray, "*shape 4"]

# Pixels in a chunk. They are few enough for 32-bit sums, and with only two sizes little is compiled.
_SMALL_STEP, _STEP = 2**16, 2**20


def count_pixels(
    predicted: Shaped[np.ndarray, "*shape"], annotated: Shaped[np.ndarray, "*shape"], labels: int
) -> Int[np.ndarray, "labels 4"]:
    """Returns each label's TP, FP, FN and TN.

    The value 0 is the background, and 1 to `labels` are the labels. Pixels annotated as `labels` + 1 are
    ignored.
    """
    predicted, annotated = predicted.reshape(-1), annotated.reshape(-1)
    step = _SMALL_STEP if len(predicted) < _STEP // 2 else _STEP
    parts = []
    for start in range(0, len(predicted), step):
        pair = [mask[start : start + step] for mask in (predicted, annotated)]
        if lacking := step - len(pair[0]):
            pair = [np.pad(mask, (0, lacking), constant_values=labels + 1) for mask in pair]
        parts.append(_areas(labels, *pair))
    hits, predicted_area, true_area = np.array(jax.device_get(parts), np.int64)[..., 1:].sum(axis=0)
    counted = -(-len(predicted) // step) * step - true_area[-1]
    return np.stack(
        [hits, predicted_area - hits, true_area - hits, counted - predicted_area - true_area + hits], axis=1
    )[:-1]


@partial(jax.jit, static_argnums=0)
def _areas(labels: int, predicted: Array, annotated: Array) -> Int[Array, "3 values"]:
    """Counts each value's pixels: in both masks, in the prediction and in the annotation."""
    ignored, values = labels + 1, labels + 2
    pairs = annotated.astype(jnp.int32) * values + jnp.where(annotated == ignored, ignored, predicted)
    matrix = (
        jnp.zeros(values**2, jnp.int32).at[pairs].add(1, mode="promise_in_bounds").reshape(values, values)
    )
    return jnp.stack([matrix.diagonal(), matrix.sum(axis=0), matrix.sum(axis=1)])


def count_pair(pair: Pair, region: Bool[np.ndarray, "h w"] | None = None) -> Int[np.ndarray, "labels 4"]:
    def counted(predicted: Numbers, annotated: Numbers, labels: int) -> Int[np.ndarray, "labels 4"]:
        if region is not None:
            annotated = np.where(region, annotated, np.array(labels + 1, np.min_scalar_type(labels + 1)))
        return count_pixels(predicted, annotated, labels)

    if not isinstance(pair.predicted, dict) and not isinstance(pair.annotated, dict):
        return counted(pair.predicted, pair.annotated, pair.labels)
    counts = np.repeat(counted(*pair.of_label(-1), 1), pair.labels, axis=0)
    present = {
        int(n) for m in (pair.predicted, pair.annotated) for n in (m if isinstance(m, dict) else np.unique(m))
    }
    for number in present - {0, pair.labels + 1}:
        counts[number - 1] = counted(*pair.of_label(number), 1)[0]
    return counts


_RESAMPLES = 2000

MEANS = "Means over the images, with 95% intervals:"
SCORES = ("dice", "precision", "recall", "specificity")
AREAS = tuple(
    f"{name}_area"
    for name in (
        "predicted",
        "annotated",
        "true_positive",
        "false_positive",
        "false_negative",
        "true_negative",
    )
)


@dataclass(frozen=True, kw_only=True)
class MaskScore:
    """The scores of one label: in total, on one image, or in one region of an image.

    An undefined score is NaN. Areas are in pixels.

    Attributes:
        image: The image's name, or None for a total.
        roi: The name of the region of interest, or None for a whole image or a total.
        label: The label's name.
        dice: 2 TP / (2 TP + FP + FN). It is undefined if nothing is annotated.
        precision: TP / (TP + FP). It is undefined if nothing is predicted, or nothing is annotated.
        recall: TP / (TP + FN). It is undefined if nothing is annotated.
        specificity: TN / (TN + FP). It is undefined if every pixel is annotated with the label.
        predicted_area: TP + FP.
        annotated_area: TP + FN.
        true_positive_area: TP, the pixels that are both predicted and annotated.
        false_positive_area: FP, the pixels that are predicted but not annotated.
        false_negative_area: FN, the pixels that are annotated but not predicted.
        true_negative_area: TN, the pixels that are neither.
    """

    image: str | None
    roi: str | None
    label: str
    dice: float
    precision: float
    recall: float
    specificity: float
    predicted_area: int
    annotated_area: int
    true_positive_area: int
    false_positive_area: int
    false_negative_area: int
    true_negative_area: int


@dataclass(frozen=True, kw_only=True)
class MeanScore:
    """The mean of one score over the images on which it is defined.

    Attributes:
        value: The mean, or NaN if the score is defined on no image.
        interval: Its 95% bootstrap interval, which takes the images for independent. It is None if all
            images have the same score.
        images: How many images went into the mean.
    """

    value: float
    interval: tuple[float, float] | None
    images: int

    def __str__(self) -> str:
        bounds = f" ({' to '.join(map(shown, self.interval))})" if self.interval else ""
        return shown(self.value) + bounds


def means_over_images(rows: Iterable[MaskScore]) -> dict[str, dict[str, MeanScore]]:
    by_label = defaultdict(list)
    for row in rows:
        if row.image is not None and row.roi is None:
            by_label[row.label].append(row)
    return {
        label: {name: _mean_of(np.array([getattr(row, name) for row in of_label])) for name in SCORES}
        for label, of_label in by_label.items()
    }


def mean_rows(means: dict[str, dict[str, MeanScore]]) -> Rows:
    rows = ([label, *map(str, by_name.values())] for label, by_name in means.items())
    return [["Label", *map(str.capitalize, SCORES)], *rows]


def _mean_of(scores: Float[np.ndarray, " images"]) -> MeanScore:
    from scipy.special import ndtr, stdtrit  # slow to import
    from scipy.stats import bootstrap

    defined, interval = scores[~np.isnan(scores)], None
    if len(np.unique(defined)) > 1:
        # The percentile interval is too narrow on a few images. Hesterberg's expansion corrects that.
        count = len(defined)
        level = 1 - 2 * ndtr(math.sqrt(count / (count - 1)) * stdtrit(count - 1, (1 - LEVEL) / 2))
        settings = {"n_resamples": _RESAMPLES, "batch": 100, "method": "percentile", "random_state": 0}
        low, high = bootstrap([defined], np.mean, confidence_level=level, **settings).confidence_interval
        interval = float(low), float(high)
    value = float(defined.mean()) if len(defined) else math.nan
    return MeanScore(value=value, interval=interval, images=len(defined))


def score_of(counts: PixelCounts, label: str, image: str | None = None, roi: str | None = None) -> MaskScore:
    """Computes the scores from pixel counts. If nothing is annotated, only the specificity is defined."""
    tp, fp, fn, tn = counts.tolist()
    return MaskScore(
        image=image,
        roi=roi,
        label=label,
        dice=_ratio(2 * tp, 2 * tp + fp + fn) if tp + fn else math.nan,
        precision=_ratio(tp, tp + fp) if tp + fn else math.nan,
        recall=_ratio(tp, tp + fn),
        specificity=_ratio(tn, tn + fp),
        **dict(zip(AREAS, (tp + fp, tp + fn, tp, fp, fn, tn), strict=True)),
    )


def _ratio(part: int, whole: int) -> float:
    return part / whole if whole else math.nan


def shown(value: float | int) -> str:
    """Formats a score or an area for a table."""
    return f"{value:,}" if isinstance(value, int) else "-" if math.isnan(value) else f"{value:.4f}"
