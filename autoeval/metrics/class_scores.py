"""Scores by class from an estimated confusion matrix."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from autoeval.data.images import Indices
from autoeval.metrics.builtin import f1, precision, recall

Confusion = Float[np.ndarray, "true predicted"]


class Scores(NamedTuple):
    """One score for each class, and the number of images that it is a share of."""

    values: Float[np.ndarray, " k"]
    images: Float[np.ndarray, " k"]

    def of(self, classes: Indices) -> "Scores":
        return Scores(self.values[classes], self.images[classes])


def class_scores(confusion: Confusion) -> dict[str, Scores]:
    """A score that is a share of no images is 0, as in scikit-learn."""
    right, predicted, labelled = np.diag(confusion), confusion.sum(axis=0), confusion.sum(axis=1)
    counts = np.stack([right, predicted - right, labelled - right], axis=1)
    return {
        "precision": Scores(np.nan_to_num(precision(counts)), predicted),
        "recall": Scores(np.nan_to_num(recall(counts)), labelled),
        "f1": Scores(np.nan_to_num(f1(counts)), (predicted + labelled) / 2),
    }
