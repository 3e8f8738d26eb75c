"""Initial weights for the library's small networks."""

from collections.abc import Iterable

import numpy as np

from autoeval.core.storage import Arrays


def initial_layers(seed: int, shapes: Iterable[tuple[int, int]], gain: float) -> Arrays:
    """Draws random dense layers. It uses NumPy, since JAX would spend a second compiling for each shape."""
    rng, weights = np.random.default_rng(seed), {}
    for layer, shape in enumerate(shapes):
        weights[f"kernel{layer}"] = rng.standard_normal(shape, np.float32) * (gain / shape[0]) ** 0.5
        weights[f"bias{layer}"] = np.zeros(shape[1], np.float32)
    return weights
