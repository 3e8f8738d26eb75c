"""The fixed random order in which a sample is taken from a set."""

import numpy as np
from jaxtyping import Int


def sample_order(count: int) -> Int[np.ndarray, " count"]:
    """Returns a fixed shuffle, since files are often sorted by class.

    NumPy never changes `RandomState`'s stream, so the sample is the same in every release.
    """
    return np.random.RandomState(0).permutation(count)
