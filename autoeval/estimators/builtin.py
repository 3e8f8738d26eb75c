"""The estimators that every evaluator has. A released version never changes."""

from autoeval.estimators.base import Estimator
from autoeval.estimators.linear import linear
from autoeval.estimators.network import network
from autoeval.representations.builtin import THRESHOLDS


def _threshold(index: int) -> Estimator:
    """The share of images whose top softmax value exceeds a threshold."""
    return Estimator(f"threshold_{THRESHOLDS[index]}", lambda columns, state: columns["confident"][:, index])


ESTIMATORS = (*map(_threshold, range(len(THRESHOLDS))), linear("linear", "fd"), network("mlp"))
