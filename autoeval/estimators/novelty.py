"""Novelty detection: how far a target's scores are from those of the nearest sample set."""

import math

import numpy as np
from jaxtyping import Float

from autoeval.core.storage import Arrays

_MOST_SETS = 2000

# Scores are of order 1, and differences below this mean nothing.
_SMALLEST_SCALE = 0.02


def fit_novelty(scores: Float[np.ndarray, "sets d"]) -> Arrays:
    """Stores the sets' scores, and a radius within which 99% of the sets have a neighbour."""
    points = scores[:: math.ceil(len(scores) / _MOST_SETS)]
    state = {"points": points, "scale": np.maximum(points.std(axis=0), _SMALLEST_SCALE)}
    nearest = [np.partition(_distances(state, point), 1)[1] for point in points]
    return {**state, "radius": np.asarray(max(np.quantile(nearest, 0.99), 1.0))}


def novelty(state: Arrays, scores: Float[np.ndarray, " d"]) -> float:
    """Returns the distance to the nearest set, divided by the radius. Above 1, the target is novel."""
    return float(_distances(state, scores).min() / state["radius"])


def _distances(state: Arrays, scores: Float[np.ndarray, " d"]) -> Float[np.ndarray, " sets"]:
    return np.linalg.norm((state["points"] - scores) / state["scale"], axis=1)
