"""Tells probabilities from logits."""

from typing import Any

import numpy as np
from jaxtyping import Bool


def are_probabilities(scores: Any) -> bool:
    return bool(rows_of_probabilities(scores).all())


def rows_of_probabilities(scores: Any) -> Bool[np.ndarray, " n"]:
    """Tells which rows are probabilities. The tolerance allows for rounding and half precision."""
    values = np.asarray(scores, np.float64).reshape(len(scores), -1)
    sums_to_one = (values.shape[1] == 1) | (np.abs(values.sum(axis=1) - 1) <= 0.05)
    return sums_to_one & ((values >= 0) & (values <= 1 + 1e-6)).all(axis=1)
