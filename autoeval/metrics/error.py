"""How well estimates and scores follow true accuracies."""

import math

import numpy as np
from numpy.typing import ArrayLike


def rmse(estimates: ArrayLike, truths: ArrayLike) -> float:
    """The root mean squared error, or NaN if there are no values."""
    errors = np.subtract(estimates, truths)
    return float(np.sqrt(np.mean(errors**2))) if errors.size else math.nan


def spearman(scores: np.ndarray, truths: np.ndarray) -> float:
    """Spearman's rank correlation, or NaN if either side is constant."""
    from scipy.stats import spearmanr  # slow to import, and only reports need it

    return (
        float(spearmanr(scores, truths).statistic) if np.ptp(scores) > 0 and np.ptp(truths) > 0 else math.nan
    )
