"""Scores from where a set's features lie: distances to the training set, spread, ATC-Dist and clusters."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.storage import Arrays
from autoeval.data.sampling import sample_order
from autoeval.metaset.representation import (
    Clean,
    FewRows,
    Moments,
    Representation,
    moments_of,
    without_pictures,
)
from autoeval.methods.confidence import fit_atc, passes_atc
from autoeval.methods.paper import unit_features, unit_length
from autoeval.models.outputs import Outputs

_CAP = 1000
_REFERENCES = 500
_DIRECTIONS = 32


def _references(clean: Clean) -> Float[np.ndarray, "references d"]:
    features = clean.train.features
    return np.asarray(unit_length(features[sample_order(len(features))[:_REFERENCES]]))


def squared_distances(a: Any, b: Any) -> Any:
    return (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T


def _fit_mmd(clean: Clean) -> Arrays:
    references = without_pictures(_references(clean))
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


def _nuclear_norm(moments: Moments, state: Arrays) -> float:
    """The normalised nuclear norm (sum of singular values) of the N x K probability matrix P.

    It is high if predictions are both confident and diverse. It follows from P'P, so the moments suffice.
    """
    count, mean = moments.count, moments.mean
    if isinstance(moments, FewRows):
        # With more classes than images, this smaller matrix has the same eigenvalues.
        rows = np.vstack([moments.factor * np.sqrt((count - 1) / count), mean])
        product = rows @ rows.T
    else:
        product = moments.covariance * (count - 1) / count + np.outer(mean, mean)
    return float(np.sqrt(np.linalg.eigvalsh(product).clip(0)).sum() / np.sqrt(min(count, len(mean))))


def _dispersion(outputs: Outputs, state: Any) -> Float[Array, ""]:
    """The log of the between-class scatter of the features, with classes as the model predicts them.

    The scatter is divided by the number of images, so that it does not grow with the set.
    """
    count, classes = outputs.logits.shape
    predicted, centred = outputs.logits.argmax(axis=1), outputs.features - outputs.features.mean(axis=0)
    sums, sizes = jax.ops.segment_sum(centred, predicted, classes), jnp.bincount(predicted, length=classes)
    scatter = jnp.sum(sums**2 / jnp.maximum(sizes, 1)[:, None]) / count
    # With one predicted class there is no scatter, and the logarithm needs a floor.
    return jnp.log(jnp.maximum(scatter / (classes - 1), 1e-6 * jnp.mean(centred**2) + 1e-12))


SPREAD = (
    Representation(
        "nuclear_norm",
        lambda outputs, state: jax.nn.softmax(outputs.logits),
        reduce="moments",
        finish=_nuclear_norm,
    ),
    Representation("dispersion", _dispersion, cap=10_000),
)


_NEIGHBOURS = 25
_PERCENTILE = 99

# Its authors keep 50,000 training images, but an evaluator's file has to hold these.
_MOST_IMAGES = 5000


def _nearest(
    features: Float[Array, "n d"], references: Float[Array, "m d"], count: int
) -> Float[Array, "n count"]:
    """Returns the Euclidean distances to the nearest references, in rising order."""
    squares = squared_distances(features, references)
    return jnp.sqrt(jnp.maximum(-jax.lax.top_k(-squares, min(count, len(references)))[0], 0))


def _fit_neighbours(clean: Clean) -> Arrays:
    seed, references = (
        outputs.features[sample_order(len(outputs.features))[:_MOST_IMAGES]]
        for outputs in (clean.seed, clean.train)
    )
    # Without a training set, the seed set stands in for it, and each image is its own nearest neighbour.
    own = int(clean.train is clean.seed)
    with jax.default_matmul_precision("highest"):
        distances = np.asarray(_nearest(seed, references, _NEIGHBOURS + own))[:, own:].mean(axis=1)
    cut = np.asarray(np.percentile(distances, _PERCENTILE), np.float32)
    return {**fit_atc(clean), "references": np.asarray(references), "cut": cut}


def _passes_both(outputs: Outputs, state: Any) -> Float[Array, " n"]:
    references = jax.lax.optimization_barrier(state["references"])  # or XLA folds their norms, slowly
    is_near = _nearest(outputs.features, references, _NEIGHBOURS).mean(axis=1) <= state["cut"]
    return passes_atc(outputs, state)[:, 0] * is_near


ATC_DIST = Representation("atc_dist", _passes_both, reduce="mean", fit=_fit_neighbours)


_PROJECTED_FEATURES = 64
_BINS = 30
_HISTOGRAM_LIMIT = 3.0
_CENTRES = 10
_ITERATIONS = 10
_SAMPLES = 100

Rows = Float[Array, "n d"]


def _fit_projection(clean: Clean) -> Arrays:
    """Fits a whitening projection onto the training set's leading principal directions, and its clusters."""
    features = np.asarray(clean.train.features)
    moments = moments_of(features)
    variances, directions = np.linalg.eigh(moments.covariance)
    scales = np.sqrt(np.maximum(variances, 1e-3 * variances.max() + 1e-12))
    basis = (directions / scales)[:, ::-1][:, :_PROJECTED_FEATURES].astype(np.float32)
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


SEMI_STRUCTURED = Representation("semi_structured", _summary, fit=_fit_projection)
