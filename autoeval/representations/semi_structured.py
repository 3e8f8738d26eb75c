"""The semi-structured representation (Sun et al., 2021): histograms, cluster centres and far samples."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.storage import Arrays
from autoeval.data.sampling import sample_order
from autoeval.models.outputs import Outputs
from autoeval.representations.base import Clean, Representation
from autoeval.representations.moments import moments_of

_DIRECTIONS = 64
_BINS = 30
_HISTOGRAM_LIMIT = 3.0
_CENTRES = 10
_ITERATIONS = 10
_SAMPLES = 100

Rows = Float[Array, "n d"]


def _fit(clean: Clean) -> Arrays:
    """Fits a whitening projection onto the training set's leading principal directions, and its clusters."""
    features = np.asarray(clean.train.features)
    moments = moments_of(features)
    variances, directions = np.linalg.eigh(moments.covariance)
    scales = np.sqrt(np.maximum(variances, 1e-3 * variances.max() + 1e-12))
    basis = (directions / scales)[:, ::-1][:, :_DIRECTIONS].astype(np.float32)
    mean = moments.mean.astype(np.float32)
    # Every set's k-means starts from the training set's centres, so that centres line up between sets.
    rows = (features[sample_order(len(features))[:2000]] - mean) @ basis
    centres = _cluster(rows, np.resize(rows, (_CENTRES, rows.shape[1])))
    return {"mean": mean, "basis": basis, "centres": np.asarray(centres)}


def _summary(outputs: Outputs, state: Any) -> Float[Array, "bins+centres+samples d"]:
    rows = (outputs.features - state["mean"]) @ state["basis"]
    bins = jnp.clip((rows + _HISTOGRAM_LIMIT) * (_BINS / (2 * _HISTOGRAM_LIMIT)), 0, _BINS - 1).astype(
        jnp.int32
    )
    histograms = jax.nn.one_hot(bins, _BINS, axis=1).mean(axis=0)
    return jnp.concatenate([histograms, _cluster(rows, state["centres"]), _farthest_points(rows)])


def _cluster(rows: Any, centres: Any) -> Float[Array, "centres d"]:
    """Lloyd's k-means. A centre without members stays where it is."""

    def improve(index: Array, centres: Array) -> Array:
        members = jax.nn.one_hot(((centres**2).sum(axis=1) - 2 * rows @ centres.T).argmin(axis=1), _CENTRES)
        sizes = members.sum(axis=0)[:, None]
        return jnp.where(sizes > 0, members.T @ rows / jnp.maximum(sizes, 1), centres).astype(centres.dtype)

    return jax.lax.fori_loop(0, _ITERATIONS, improve, centres)


def _farthest_points(rows: Rows) -> Float[Array, "samples d"]:
    """Farthest-point sampling: picks each row to be farthest from the mean and from earlier picks."""

    def take(distances: Float[Array, " n"], _: None) -> tuple[Array, Array]:
        chosen = rows[distances.argmax()]
        return jnp.minimum(distances, ((rows - chosen) ** 2).sum(axis=1)), chosen

    return jax.lax.scan(take, ((rows - rows.mean(axis=0)) ** 2).sum(axis=1), length=_SAMPLES)[1]


SEMI_STRUCTURED = Representation("semi_structured", _summary, fit=_fit)
