"""A multi-label model's scores, as measured with labels. Each label is a problem of two classes."""

import numpy as np
from jaxtyping import Array, Float, Int

from autoeval.metrics.metric import Counts, Metric, count_matches, f1, mean_of_defined, precision, recall
from autoeval.metrics.ranking import ranking_scores
from autoeval.models.outputs import Outputs

LABEL_SCORES = ("precision", "recall", "f1", "accuracy", "auroc", "average_precision")
# The metrics of the whole set, each with the labels' score that it is the mean of.
MEANS_OVER_LABELS = {
    "macro_f1": "f1",
    "accuracy": "accuracy",
    "auroc": "auroc",
    "average_precision": "average_precision",
}


def macro_f1(counts: Counts) -> Float[np.ndarray, "*sets"]:
    return mean_of_defined(f1(counts))


MACRO_F1 = Metric("macro_f1", "macro F1", macro_f1)


def count_labels(outputs: Outputs, marks: Int[Array, "b k"]) -> Float[Array, "b k 3"]:
    return count_matches(outputs.logits > 0, marks > 0).astype(np.float32)


def label_scores(
    logits: Float[np.ndarray, "n k"], marks: Int[np.ndarray, "n k"], weights: Float[np.ndarray, "*b n"]
) -> dict[str, Float[np.ndarray, "*b k"]]:
    """Returns the `LABEL_SCORES`, or NaN where one is undefined. A positive logit predicts its label."""
    predicted, labelled = logits > 0, marks > 0
    kinds = predicted & labelled, predicted & ~labelled, ~predicted & labelled
    counts = np.stack([weights @ kind.astype(float) for kind in kinds], axis=-1)
    ranked = [ranking_scores(*columns, weights) for columns in zip(logits.T, labelled.T, strict=True)]
    return {
        "precision": precision(counts),
        "recall": recall(counts),
        "f1": f1(counts),
        "accuracy": 1 - counts[..., 1:].sum(axis=-1) / weights.sum(axis=-1, keepdims=True),
        **{name: np.stack([scores[name] for scores in ranked], axis=-1) for name in ranked[0]},
    }
