"""The Fréchet distance |m0 - m|^2 + tr(S0 + S - 2 (S0 S)^(1/2)), in float64 on the host."""

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.linalg import lapack

from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays
from autoeval.data.images import as_array
from autoeval.metaset.representation import FewRows, Moments, moments_of


def frechet_distance(features_a: Any, features_b: Any) -> float:
    """Computes the Fréchet distance between Gaussians fitted to two arrays of features.

    Args:
        features_a: An N x D array with at least two rows.
        features_b: An M x D array with at least two rows.

    Returns:
        The distance in its usual squared form, as FID reports it.

    Examples:
        >>> frechet_distance([[0.0], [2.0]], [[3.0], [5.0]])
        9.0
    """
    a, b = _checked_features(features_a, "features_a"), _checked_features(features_b, "features_b")
    if a.shape[1] != b.shape[1]:
        raise InputError(f"The features must have the same width; got {a.shape[1]} and {b.shape[1]}.")
    return distance_to(moments_of(b), frechet_reference(moments_of(a)))


def frechet_reference(moments: Moments) -> Arrays:
    """Precomputes what `distance_to` needs of the reference set: its mean, and F with F F' = S0.

    If the result has an `order`, F is lower triangular for the features in that order.
    """
    if isinstance(moments, FewRows):
        return {"mean": moments.mean, "factor": moments.factor.T}
    # Cholesky with pivoting is far cheaper than eigenvectors, and stops at a singular matrix's rank.
    triangle, pivots, rank, _ = lapack.dpstrf(moments.covariance.T, lower=True)
    factor = np.tril(triangle) * (np.arange(len(triangle)) < rank)
    return {"mean": moments.mean, "factor": np.ascontiguousarray(factor), "order": pivots - 1}


def distance_to(moments: Moments, reference: Arrays) -> float:
    """Computes the Fréchet distance to a reference from `frechet_reference`.

    F' S F is symmetric and has the eigenvalues of S0 S, so no general matrix square root is needed.
    """
    factor = reference["factor"]
    order = reference.get("order", np.arange(len(factor)))
    if isinstance(moments, FewRows):
        # With S = R'R, (R F)(R F)' has those eigenvalues too, and a row for each image.
        projected, trace = moments.factor[:, order] @ factor, np.vdot(moments.factor, moments.factor)
        product = projected @ projected.T
    elif "order" in reference:
        # LAPACK uses the triangle and the symmetry, for a quarter of the work. It fills one half.
        ordered, trace = moments.covariance.take(order, 0).take(order, 1), np.trace(moments.covariance)
        product = lapack.dsygst(ordered.T, factor.T, itype=2, overwrite_a=True)[0].T
    else:
        product, trace = factor.T @ moments.covariance @ factor, np.trace(moments.covariance)
    overlap = np.sqrt(_without_noise(np.linalg.eigvalsh(product))).sum()
    offset = np.sum((moments.mean - reference["mean"]) ** 2)
    return max(0.0, float(offset + np.einsum("ij,ij", factor, factor) + trace - 2 * overlap))


def _without_noise(eigenvalues: Float[np.ndarray, " d"]) -> Float[np.ndarray, " d"]:
    """Sets eigenvalues that are only rounding noise to zero, since a square root would magnify them.

    The most negative eigenvalue shows how large the noise is.
    """
    return np.where(eigenvalues > max(0, -2 * eigenvalues.min()), eigenvalues, 0)


def _checked_features(features: Any, name: str) -> Float[np.ndarray, "n d"]:
    array = as_array(features, name)
    if array.ndim != 2 or len(array) < 2 or array.size == 0:
        raise InputError(f"{name} must be an N x D array with at least two rows; got shape {array.shape}.")
    if not np.can_cast(array.dtype, np.float64, "same_kind") or not np.isfinite(array).all():
        raise InputError(f"{name} must hold real numbers, without NaN or infinity.")
    return array
