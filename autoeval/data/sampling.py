"""The fixed random order in which a sample is taken from a set."""

import numpy as np
from jaxtyping import Int


def sample_order(count: int) -> Int[np.ndarray, " count"]:
    """Files are often sorted by class. RandomState's stream is frozen, so a sample never changes."""
    return np.random.RandomState(0).permutation(count)
