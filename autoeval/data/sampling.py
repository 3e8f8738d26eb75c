"""The order in which images are sampled from a set: at random, or with equal classes."""

import math

import numpy as np
from jaxtyping import Int


def sample_order(count: int) -> Int[np.ndarray, " count"]:
    """Returns a fixed shuffle, since files are often sorted by class.

    NumPy never changes `RandomState`'s stream, so the sample is the same in every release.
    """
    return np.random.RandomState(0).permutation(count)


# Bounds the result's length where one class is far larger than the others.
_MOST_GROWTH = 4


def class_by_class(order: Int[np.ndarray, " n"], labels: Int[np.ndarray, " all"]) -> Int[np.ndarray, " m"]:
    """Reorders the images in `order` to take one of each class in turn. A class that runs out repeats."""
    _, first, counts = np.unique(labels[order], return_index=True, return_counts=True)
    by_class, starts = order[labels[order].argsort(kind="stable")], counts.cumsum() - counts
    turns = np.arange(min(counts.max(), math.ceil(_MOST_GROWTH * counts.mean())))[:, None]
    # Classes go in the order of their first appearance, so that their names do not affect the result.
    return by_class[starts + turns % counts][:, first.argsort()].ravel()
