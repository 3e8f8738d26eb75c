"""The scores of a confusion matrix and of a ranking, with their intervals."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from autoeval.data.images import Indices
from autoeval.methods.intervals import NORMAL_QUANTILE, spread_at
from autoeval.metrics.metric import f1, precision, recall
from autoeval.metrics.ranking import (
    TOP_FIVE,
    in_top_five,
    log_odds_of_second,
    ranking_names,
    ranking_scores,
)

Confusion = Float[np.ndarray, "true predicted"]

CLASS_SCORES = ("precision", "recall", "f1")
# The metrics of the whole set, each with the classes' score that it is the mean of.
MEANS_OVER_CLASSES = {"macro_f1": "f1", "balanced_accuracy": "recall"}

# A class with a smaller share has been ruled out.
_RAREST = 1e-9
# So many images are ranked at a time, to bound the memory.
_BLOCK = 2048


class Scores(NamedTuple):
    """One score for each class, and the number of images that it is a share of."""

    values: Float[np.ndarray, " k"]
    images: Float[np.ndarray, " k"]

    def of(self, classes: Indices) -> "Scores":
        return Scores(self.values[classes], self.images[classes])


def class_scores(confusion: Confusion) -> dict[str, Scores]:
    return scores_of_counts(np.diag(confusion), confusion.sum(axis=0), confusion.sum(axis=1))


def scores_of_counts(
    right: Float[np.ndarray, " k"], predicted: Float[np.ndarray, " k"], labelled: Float[np.ndarray, " k"]
) -> dict[str, Scores]:
    """Returns the `CLASS_SCORES`. One that is a share of no images is 0, as in scikit-learn."""
    counts = np.stack([right, predicted - right, labelled - right], axis=1)
    return {
        "precision": Scores(np.nan_to_num(precision(counts)), predicted),
        "recall": Scores(np.nan_to_num(recall(counts)), labelled),
        "f1": Scores(np.nan_to_num(f1(counts)), (predicted + labelled) / 2),
    }


def ranking_scores_of(
    logits: Float[np.ndarray, "n all"], classes: Indices, probabilities: Float[np.ndarray, "n k"]
) -> dict[str, Scores]:
    """Scores a model's ranking, given each image's probabilities of being in some `classes`.

    Those that are undefined are left out. `Scores.images` is for a single image, so it is a share.
    """
    if TOP_FIVE in ranking_names(logits.shape[1]):
        blocks = (slice(start, start + _BLOCK) for start in range(0, len(logits), _BLOCK))
        found = [
            np.sum(in_top_five(logits[rows])[:, classes] * probabilities[rows], dtype=float)
            for rows in blocks
        ]
        return {TOP_FIVE: Scores(np.clip([sum(found) / len(logits)], 0, 1), np.ones(1))}
    if logits.shape[1] != 2 or not _RAREST < (share := probabilities[:, 1].mean()) < 1 - _RAREST:
        return {}
    # Hanley and McNeil's variance of AUROC is close to that of a share of twice the rarer class's images.
    images = {"auroc": 2 * share * (1 - share), "average_precision": share}
    return {
        name: Scores(np.array([value]), np.array([images[name]]))
        for name, value in ranking_scores(log_odds_of_second(logits), probabilities[:, 1]).items()
        if np.isfinite(value)
    }


class Overall(NamedTuple):
    """The estimated accuracy, the half-width of its interval, and how much wider one class's is."""

    accuracy: float
    half_width: float
    class_factor: float


def class_intervals(scores: Scores, overall: Overall) -> Float[np.ndarray, "*shape 2"]:
    """Adds the error from the shift, and the sampling error of the few images that a score rests on."""
    shift_error = (
        overall.class_factor * overall.half_width * spread_at(scores.values) / spread_at(overall.accuracy)
    )
    return _around(scores.values, np.hypot(shift_error, _sampling_errors(scores)))


def mean_interval(scores: Scores, overall: Overall) -> tuple[float, float]:
    sampling_error = np.linalg.norm(_sampling_errors(scores)) / len(scores.values)
    low, high = _around(scores.values.mean(), np.hypot(overall.half_width, sampling_error)).tolist()
    return low, high


def interval_of_mean(
    values: Float[np.ndarray, " k"], intervals: Float[np.ndarray, "k 2"], correlation: float
) -> tuple[float, float]:
    """Returns the interval of a mean of values, any two of whose errors have this correlation."""
    margins = np.abs(intervals - values[:, None]) / len(values)
    below, above = np.sqrt(
        correlation * margins.sum(axis=0) ** 2 + (1 - correlation) * np.sum(margins**2, axis=0)
    )
    return max(0.0, float(values.mean() - below)), min(1.0, float(values.mean() + above))


def cell_intervals(confusion: Confusion, overall: Overall) -> Float[np.ndarray, "true predicted 2"]:
    """The predictions are known, so each cell is treated as a share of its column."""
    predicted = confusion.sum(axis=0)
    shares = Scores(confusion / np.where(predicted > 0, predicted, 1), predicted)
    return class_intervals(shares, overall) * predicted[:, None]


def _sampling_errors(scores: Scores) -> Float[np.ndarray, "*shape"]:
    return NORMAL_QUANTILE * spread_at(scores.values) / np.sqrt(np.maximum(scores.images, 1))


def _around(values: Any, half_widths: Any) -> Float[np.ndarray, "*shape 2"]:
    return np.stack([values - half_widths, values + half_widths], axis=-1).clip(0, 1)
