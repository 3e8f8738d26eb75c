"""Equal shares for classes of unequal size."""

import math

import numpy as np
from jaxtyping import Int

# Bounds the result's length where one class is far larger than the others.
_MOST_GROWTH = 4


def class_by_class(order: Int[np.ndarray, " n"], labels: Int[np.ndarray, " all"]) -> Int[np.ndarray, " m"]:
    """The images of `order`, taken from each class in turn. A class that runs out starts again."""
    _, first, counts = np.unique(labels[order], return_index=True, return_counts=True)
    by_class, starts = order[labels[order].argsort(kind="stable")], counts.cumsum() - counts
    turns = np.arange(min(counts.max(), math.ceil(_MOST_GROWTH * counts.mean())))[:, None]
    # In the order of first appearance, so that the result does not depend on what the classes are called.
    return by_class[starts + turns % counts][:, first.argsort()].ravel()
