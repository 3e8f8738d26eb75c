"""The Fréchet distance by SciPy's matrix square root, as the field computes it."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.linalg
from jaxtyping import Float

from experiments.speed.timing import Work

Gaussian = tuple[Float[np.ndarray, " d"], Float[np.ndarray, "d d"]]


def gaussian(features: Float[np.ndarray, "n d"]) -> Gaussian:
    return features.mean(axis=0, dtype=np.float64), np.cov(features, rowvar=False)


def distance_between(a: Gaussian, b: Gaussian) -> float:
    root = scipy.linalg.sqrtm(a[1] @ b[1]).real
    return float(np.sum((a[0] - b[0]) ** 2) + np.trace(a[1]) + np.trace(b[1]) - 2 * np.trace(root))


def distance_work(
    against: Callable[[np.ndarray], Callable[[np.ndarray], float]], images: int, width: int
) -> Work:
    """Two sets of correlated features after a ReLU. The work of `against`, on the first, is not timed."""
    rng = np.random.default_rng(0)
    mixing = (
        rng.standard_normal((width, width), np.float32)
        / np.sqrt(np.arange(1, width + 1, dtype=np.float32))[:, None]
    )
    a, b = (
        np.maximum(rng.standard_normal((images, width), np.float32) @ mixing + shift, 0) for shift in (0, 0.5)
    )
    run = partial(against(a), b)
    return Work(1, run, run)


def distance(images: int, width: int) -> Work:
    def against(training: np.ndarray) -> Callable[[np.ndarray], float]:
        reference = gaussian(training)
        return lambda features: distance_between(reference, gaussian(features))

    return distance_work(against, images, width)
