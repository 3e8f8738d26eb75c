"""The paper's representations: statistics of the features, and shares of the predictions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.storage import Arrays
from autoeval.models.outputs import Outputs
from autoeval.representations.base import Clean, Representation
from autoeval.representations.frechet import distance_to, frechet_reference
from autoeval.representations.moments import Moments, moments_of

THRESHOLDS = (0.7, 0.8, 0.9)

# The table holds a covariance for each set, so wider features are projected to this many directions.
WIDEST_COVARIANCE = 128

Features = Callable[[Outputs], Float[Array, "n d"]]


def unit_length(rows: Float[Array, "n d"]) -> Float[Array, "n d"]:
    return rows / jnp.maximum(jnp.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def unit_features(outputs: Outputs) -> Float[Array, "n d"]:
    """Scales the features to unit length, since their length reflects contrast more than class."""
    return unit_length(outputs.features)


def feature_statistics(features: Features, suffix: str = "") -> tuple[Representation, ...]:
    """Makes three representations of `features(outputs)`: Fréchet distance, mean and covariance."""

    def rows(outputs: Outputs, state: Any) -> Float[Array, "n d"]:
        return features(outputs) @ state["basis"] if "basis" in state else features(outputs)

    def training_moments(clean: Clean) -> Moments:
        return moments_of(np.asarray(features(clean.train)))

    def fit_basis(clean: Clean) -> Arrays:
        if jax.eval_shape(features, clean.train).shape[1] <= WIDEST_COVARIANCE:
            return {}
        directions = np.linalg.eigh(training_moments(clean).covariance).eigenvectors
        return {"basis": directions[:, -WIDEST_COVARIANCE:].astype(np.float32)}

    return (
        Representation(
            f"fd{suffix}",
            rows,
            reduce="moments",
            fit=lambda clean: frechet_reference(training_moments(clean)),
            finish=distance_to,
        ),
        Representation(f"mean{suffix}", rows, reduce="mean"),
        Representation(
            f"covariance{suffix}",
            rows,
            reduce="moments",
            fit=fit_basis,
            finish=lambda moments, state: moments.covariance,
        ),
    )


def _is_confident(outputs: Outputs, state: Any) -> Float[Array, "n thresholds"]:
    return jax.nn.softmax(outputs.logits).max(axis=1, keepdims=True) > jnp.array(THRESHOLDS)


def _predicted_class(outputs: Outputs, state: Any) -> Float[Array, "n k"]:
    return jax.nn.one_hot(outputs.logits.argmax(axis=1), outputs.logits.shape[1])


FRECHET_DISTANCE, *_MEAN_AND_COVARIANCE = feature_statistics(unit_features)

# The authors' code takes the features as they are.
UNSCALED = "_unscaled"
UNSCALED_STATISTICS = feature_statistics(lambda outputs: outputs.features, UNSCALED)

PAPER_REPRESENTATIONS = (
    FRECHET_DISTANCE,
    *_MEAN_AND_COVARIANCE,
    Representation("confident", _is_confident, reduce="mean", entries=tuple(map(str, THRESHOLDS))),
    Representation("class_mix", _predicted_class, reduce="mean"),
)
