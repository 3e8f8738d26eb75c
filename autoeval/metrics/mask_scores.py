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
    """One label on an image, or in one of its regions. `image` is None for a total. Areas are in pixels."""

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
    """Without an annotation there is nothing to match, so only the specificity is defined."""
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
    """A score or an area, for a table."""
    return f"{value:,}" if isinstance(value, int) else "-" if math.isnan(value) else f"{value:.4f}"
