"""Distances between a set's features and the training set's that do not assume Gaussian features."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.storage import Arrays
from autoeval.data.sampling import sample_order
from autoeval.models.outputs import Outputs
from autoeval.representations.base import Clean, Representation
from autoeval.representations.features import unit_features, unit_length

_CAP = 1000
_REFERENCES = 500
_DIRECTIONS = 32


def _references(clean: Clean) -> Float[np.ndarray, "references d"]:
    features = clean.train.features
    return np.asarray(unit_length(features[sample_order(len(features))[:_REFERENCES]]))


def squared_distances(a: Any, b: Any) -> Any:
    return (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T


def _fit_mmd(clean: Clean) -> Arrays:
    references = _references(clean)
    distances = squared_distances(references, references)
    width = np.maximum(np.median(distances), 1e-3)
    return {
        "references": references,
        "width": np.asarray(width),
        "own": np.asarray(np.exp(-distances / width).mean()),
    }


def _mmd(outputs: Outputs, state: Any) -> Float[Array, ""]:
    """The maximum mean discrepancy, with a Gaussian kernel whose width is the median squared distance.

    It uses the biased estimate, which does not change if every image is repeated.
    """
    # Without the barrier, XLA spends seconds constant-folding the references' norms, and logs a warning.
    rows, references = unit_features(outputs), jax.lax.optimization_barrier(state["references"])
    within, across = (
        jnp.exp(-squared_distances(rows, other) / state["width"]).mean() for other in (rows, references)
    )
    return jnp.sqrt(jnp.maximum(within + state["own"] - 2 * across, 0))


def _fit_slices(clean: Clean) -> Arrays:
    references = _references(clean)
    directions = np.random.default_rng(0).standard_normal((references.shape[1], _DIRECTIONS), np.float32)
    directions /= np.linalg.norm(directions, axis=0)
    return {"directions": directions, "sorted": np.sort(references @ directions, axis=0)}


def _sliced_wasserstein(outputs: Outputs, state: Any) -> Float[Array, ""]:
    """The sliced Wasserstein distance: the mean 1-D Wasserstein distance along random directions."""
    ordered = jnp.sort(unit_features(outputs) @ state["directions"], axis=0)
    count, references = len(ordered), len(state["sorted"])
    # Each distance is the area between two quantile functions. Both are constant between these edges, which
    # are in units of 1 / (count x references).
    edges = np.union1d(np.arange(count + 1) * references, np.arange(references + 1) * count)
    gaps = jnp.abs(ordered[edges[:-1] // references] - state["sorted"][edges[:-1] // count])
    return jnp.sum(gaps.mean(axis=1) * (np.diff(edges) / (count * references)))


DISTANCES = (
    Representation("mmd", _mmd, fit=_fit_mmd, cap=_CAP),
    Representation("sliced_wasserstein", _sliced_wasserstein, fit=_fit_slices, cap=_CAP),
)
