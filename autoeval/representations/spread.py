"""Scores of how well a set spreads over the classes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.storage import Arrays
from autoeval.models.outputs import Outputs
from autoeval.representations.base import Representation
from autoeval.representations.moments import FewRows, Moments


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
