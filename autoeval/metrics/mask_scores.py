"""Scores from pixel counts."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from autoeval.core.text_tables import Rows
from autoeval.metrics.by_subject import LEVEL
from autoeval.metrics.pixel_counts import PixelCounts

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
