"""Scores from where a set's features lie: distances to the training set, spread, ATC-Dist and clusters."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.arrays import class_sums, namespace, one_hot, repeated, softmax, unit_length
from autoeval.core.storage import Arrays
from autoeval.data.sampling import sample_order
from autoeval.metaset.representation import (
    Clean,
    FewRows,
    Moments,
    Representation,
    moments_of,
    numpy_representation,
    without_pictures,
)
from autoeval.methods.confidence import fit_atc, passes_atc
from autoeval.methods.paper import unit_features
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
    xp, rows, references = namespace(outputs), unit_features(outputs), state["references"]
    within, across = (
        xp.exp(-squared_distances(rows, other) / state["width"]).mean() for other in (rows, references)
    )
    return xp.sqrt(xp.maximum(within + state["own"] - 2 * across, 0))


def _fit_slices(clean: Clean) -> Arrays:
    references = _references(clean)
    directions = np.random.default_rng(0).standard_normal((references.shape[1], _DIRECTIONS), np.float32)
    directions /= np.linalg.norm(directions, axis=0)
    return {"directions": directions, "sorted": np.sort(references @ directions, axis=0)}


def _sliced_wasserstein(outputs: Outputs, state: Any) -> Float[Array, ""]:
    """The sliced Wasserstein distance: the mean 1-D Wasserstein distance along random directions."""
    ordered = namespace(outputs).sort(unit_features(outputs) @ state["directions"], axis=0)
    count, references = len(ordered), len(state["sorted"])
    # Each distance is the area between two quantile functions. Both are constant between these edges, which
    # are in units of 1 / (count x references).
    edges = np.union1d(np.arange(count + 1) * references, np.arange(references + 1) * count)
    gaps = abs(ordered[edges[:-1] // references] - state["sorted"][edges[:-1] // count])
    return (gaps.mean(axis=1) * (np.diff(edges) / (count * references))).sum()


DISTANCES = (
    numpy_representation("mmd", _mmd, fit=_fit_mmd, cap=_CAP),
    numpy_representation("sliced_wasserstein", _sliced_wasserstein, fit=_fit_slices, cap=_CAP),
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
    xp = namespace(outputs)
    sums, sizes = (
        class_sums(rows, predicted, classes) for rows in (centred, xp.ones((count, 1), np.float32))
    )
    scatter = xp.sum(sums**2 / xp.maximum(sizes, 1)) / count
    # With one predicted class there is no scatter, and the logarithm needs a floor.
    return xp.log(xp.maximum(scatter / (classes - 1), 1e-6 * xp.mean(centred**2) + 1e-12))


SPREAD = (
    numpy_representation(
        "nuclear_norm",
        lambda outputs, state: softmax(outputs.logits),
        reduce="moments",
        finish=_nuclear_norm,
    ),
    numpy_representation("dispersion", _dispersion, cap=10_000),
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
    is_near = _nearest(outputs.features, state["references"], _NEIGHBOURS).mean(axis=1) <= state["cut"]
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
    bins = ((rows + _HISTOGRAM_LIMIT) * (_BINS / (2 * _HISTOGRAM_LIMIT))).clip(0, _BINS - 1).astype(np.int32)
    histograms = (bins[:, None] == np.arange(_BINS)[:, None]).mean(axis=0, dtype=np.float32)
    return namespace(rows).concatenate([histograms, _cluster(rows, state["centres"]), _farthest_points(rows)])


def _cluster(rows: Any, centres: Any) -> Float[Array, "centres d"]:
    """Lloyd's k-means. A centre without members stays where it is."""
    xp = namespace(rows)

    def improve(centres: Array) -> Array:
        nearest = ((centres**2).sum(axis=1) - 2 * rows @ centres.T).argmin(axis=1)
        members = one_hot(nearest, _CENTRES).astype(centres.dtype)
        sizes = members.sum(axis=0)[:, None]
        return xp.where(sizes > 0, members.T @ rows / xp.maximum(sizes, 1), centres).astype(centres.dtype)

    return repeated(_ITERATIONS, improve, centres, xp)


def _farthest_points(rows: Rows) -> Float[Array, "samples d"]:
    """Farthest-point sampling: picks each row to be farthest from the mean and from earlier picks."""
    xp = namespace(rows)

    def take(so_far: tuple[Float[Array, " n"], Array]) -> tuple[Array, Array]:
        distances, picks = so_far
        chosen = rows[distances.argmax()]
        return xp.minimum(distances, ((rows - chosen) ** 2).sum(axis=1)), xp.vstack([picks[1:], chosen])

    start = ((rows - rows.mean(axis=0)) ** 2).sum(axis=1), xp.zeros((_SAMPLES, rows.shape[1]), rows.dtype)
    return repeated(_SAMPLES, take, start, xp)[1]


SEMI_STRUCTURED = numpy_representation("semi_structured", _summary, fit=_fit_projection)
