"""A linear probe on the encoder's features, and its adaptation to a set without labels."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.storage import Arrays
from autoeval.representations.base import Encoded
from autoeval.representations.features import unit_length
from autoeval.representations.signals import Probabilities

# The inverse of the probe's regularisation, for features whose total variance is 1.
_INVERSE_PENALTY = 15.0

# The logit of a class that the probe has no image of.
_ABSENT = -30.0

# A few steps correct the probe. Many more would follow clusters that have nothing to do with the classes.
_EM_STEPS = 5
_SHARPNESS = 20.0

# How far a cluster's centre is drawn to where the seed set's class means would put it.
_ANCHORING = 0.5

# Multiplies the probe's logits for a cluster's centre, which has less noise than an image.
_CENTRE_SHARPNESS = 2.0


def fit_probe(encoded: Encoded, classes: int) -> Arrays:
    """Fits a logistic regression that weighs all classes equally, and keeps each class's mean features."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import, and only `fit` needs it
    from sklearn.linear_model import LogisticRegression

    rows = np.asarray(unit_length(jnp.asarray(encoded.features)))
    centre, spread = rows.mean(axis=0), np.sqrt(rows.var(axis=0).sum() + 1e-12)
    kernel, bias = np.zeros((rows.shape[1], classes)), np.full(classes, _ABSENT)
    present, means = np.unique(encoded.labels), np.tile(centre, (classes, 1))
    bias[present], means[present] = 0, [rows[encoded.labels == each].mean(axis=0) for each in present]
    # Held-out subjects may all be of one class.
    if len(present) > 1:
        regression = LogisticRegression(class_weight="balanced", max_iter=200)
        # Weighing the data equals scaling the penalty, whose argument differs between scikit-learn's
        # versions.
        weights = np.full(len(rows), float(_INVERSE_PENALTY))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression.fit((rows - centre) / spread, encoded.labels, weights)
        # With two classes, scikit-learn has weights only for the second.
        fitted = present[-len(regression.coef_) :]
        kernel[:, fitted] = regression.coef_.T / spread
        bias[fitted] = regression.intercept_ - centre @ kernel[:, fitted]
    state = {"kernel": kernel, "bias": bias, "class_means": means, "spread": spread}
    return {name: np.asarray(value, np.float32) for name, value in state.items()}


def probe_logits(probe: Any, rows: Float[Array, "n d"]) -> Float[Array, "n k"]:
    """Applies the probe to features of unit length."""
    return rows @ probe["kernel"] + probe["bias"]


def adapted_opinion(probe: Any, rows: Float[Array, "n d"]) -> Probabilities:
    """Returns the probe's class probabilities, corrected by the set's own clusters. It assumes no mix."""
    shares = _clustered(probe, rows)
    # A class that the set lacks takes a part of another class. The probe then names that centre correctly.
    classes_of_centres = jax.nn.softmax(_CENTRE_SHARPNESS * probe_logits(probe, unit_length(shares.T @ rows)))
    return (shares + shares @ classes_of_centres) / 2


def _clustered(probe: Any, rows: Float[Array, "n d"]) -> Probabilities:
    """EM steps for a mixture of Gaussians with one component for each class, starting from the probe."""
    centred = rows - rows.mean(axis=0)
    variance = centred.var(axis=0).sum() + 1e-6

    def improve(index: Array, shares: Probabilities) -> Probabilities:
        mix = shares.mean(axis=0)
        # One imaginary image at the set's mean keeps a nearly empty class from centring on a single image.
        centres = shares.T @ centred / (shares.sum(axis=0)[:, None] + 1)
        # A shift moves the class means together, and shrinks the distances between them.
        anchors = probe["class_means"] - mix @ probe["class_means"]
        shrinkage = mix @ jnp.sum(centres * anchors, axis=1) / (mix @ jnp.sum(anchors**2, axis=1) + 1e-9)
        centres += _ANCHORING * (shrinkage * anchors - centres)
        closeness = (2 * centred @ centres.T - jnp.sum(centres**2, axis=1)) / variance
        return jax.nn.softmax(_SHARPNESS * closeness + jnp.log(mix + 1e-6))

    return jax.lax.fori_loop(0, _EM_STEPS, improve, jax.nn.softmax(probe_logits(probe, rows)))
