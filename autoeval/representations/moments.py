"""The mean and the unbiased covariance of a set's rows, in float64."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float


@dataclass(frozen=True)
class ManyRows:
    count: int
    mean: Float[np.ndarray, " d"]
    covariance: Float[np.ndarray, "d d"]


@dataclass(frozen=True)
class FewRows:
    """Moments of fewer rows than columns. They keep a `factor` R with R'R = covariance, which is smaller."""

    count: int
    mean: Float[np.ndarray, " d"]
    factor: Float[np.ndarray, "count d"]

    @cached_property
    def covariance(self) -> Float[np.ndarray, "d d"]:
        return self.factor.T @ self.factor


Moments = ManyRows | FewRows


def moments_of(rows: Float[np.ndarray, "n d"]) -> Moments:
    count, width = rows.shape
    mean = rows.mean(axis=0, dtype=np.float64)
    centred, degrees = rows - mean, max(count - 1, 1)
    if count < width:
        return FewRows(count, mean, centred / np.sqrt(degrees))
    return ManyRows(count, mean, centred.T @ centred / degrees)
