"""ATC-Dist (arXiv 2308.07223): ATC, with images that lie far from the training set counted as wrong."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.storage import Arrays
from autoeval.data.sampling import sample_order
from autoeval.models.outputs import Outputs
from autoeval.representations.base import Clean, Representation
from autoeval.representations.confidence import fit_atc, passes_atc
from autoeval.representations.distances import squared_distances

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


def _fit(clean: Clean) -> Arrays:
    seed, references = (
        each.features[sample_order(len(each.features))[:_MOST_IMAGES]] for each in (clean.seed, clean.train)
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


ATC_DIST = Representation("atc_dist", _passes_both, reduce="mean", fit=_fit)
