"""Scores of a model's ranking: AUROC and average precision for two classes, and top-5 accuracy for many.

An image's label may be a probability, so the same sums give a measured score and an estimated one.
"""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from autoeval.core.arrays import at_classes
from autoeval.metrics.metric import ratio

TOP = 5
TOP_FIVE = "top5_accuracy"
# With up to this many classes, five guesses say little.
_MOST_WITHOUT_TOP_FIVE = 10


def ranking_names(classes: int) -> tuple[str, ...]:
    """The scores that a model with so many classes has."""
    return (
        ("auroc", "average_precision") if classes == 2 else (TOP_FIVE,) * (classes > _MOST_WITHOUT_TOP_FIVE)
    )


def ranking_scores(
    scores: Float[np.ndarray, " n"], positive: Float[np.ndarray, " n"], weights: Any = 1
) -> dict[str, Float[np.ndarray, "*b"]]:
    """Returns "auroc" and "average_precision", which are NaN where they are undefined.

    `positive` is each image's chance of being so. `weights` count the images, for each of *b resamples. As in
    scikit-learn, images with equal scores pass a threshold together.
    """
    order = np.argsort(-scores, kind="stable")
    starts = np.flatnonzero(np.append(True, scores[order][1:] != scores[order][:-1]))
    positive = np.asarray(positive, float)
    # An image that may be either is never both, so its pair with itself is taken out.
    positives, negatives, with_itself = (
        np.add.reduceat((weights * part)[..., order], starts, axis=-1)
        for part in (positive, 1 - positive, positive * (1 - positive))
    )
    found, passed = positives.cumsum(axis=-1), (positives + negatives).cumsum(axis=-1)
    in_order = np.sum(negatives * (found - positives / 2) - with_itself / 2, axis=-1)
    pairs = found[..., -1] * negatives.sum(axis=-1) - with_itself.sum(axis=-1)
    precisions = np.nansum(ratio(positives * found + with_itself, passed), axis=-1)
    return {
        "auroc": ratio(in_order, pairs).clip(0, 1),
        "average_precision": ratio(precisions, found[..., -1]).clip(0, 1),
    }


def log_odds_of_second(logits: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, " n"]:
    """Ranks images as the second class's probability does, but without rounding that to 0 or 1."""
    return np.subtract(logits[:, 1], logits[:, 0], dtype=float)


def in_top_five(scores: Float[np.ndarray, "n k"]) -> Float[np.ndarray, "n k"]:
    """Marks each image's five highest scores with 1. Classes that tie for the last places share them."""
    last = np.partition(scores, -TOP, axis=1)[:, [-TOP]]
    above, tied = scores > last, scores == last
    shares = (TOP - above.sum(axis=1, keepdims=True)) / tied.sum(axis=1, keepdims=True)
    return above + tied * shares.astype(np.float32)


def ranks_of(
    logits: Float[np.ndarray, "n k"], labels: Int[np.ndarray, " n"]
) -> Float[np.ndarray, " n"] | None:
    """Returns all that `measured_ranking` needs of each image, or None if k classes have no such score."""
    if TOP_FIVE in ranking_names(logits.shape[1]):
        return at_classes(in_top_five(logits), labels).astype(float)
    return log_odds_of_second(logits) if logits.shape[1] == 2 else None


def measured_ranking(
    ranks: Float[np.ndarray, " n"], positive: Bool[np.ndarray, " n"] | None, weights: Any
) -> dict[str, Float[np.ndarray, "*b"]]:
    """Scores the result of `ranks_of`. `positive` is None unless there are two classes."""
    if positive is None:
        return {TOP_FIVE: weights @ ranks / weights.sum(axis=-1)}
    return ranking_scores(ranks, positive, weights)
