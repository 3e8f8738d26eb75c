"""Scores from pixel counts."""

import math
from dataclasses import dataclass

from autoeval.metrics.pixel_counts import PixelCounts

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
