"""The encoder's second opinion: a linear probe on its features, adapted to each set without labels."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.storage import Arrays
from autoeval.models.named import ENCODER
from autoeval.models.outputs import Outputs
from autoeval.representations.base import Clean, Encoded, Representation
from autoeval.representations.features import unit_length
from autoeval.representations.signals import Probabilities, at_classes

# The inverse of the probe's regularisation, for features whose total variance is 1.
_INVERSE_PENALTY = 15.0

# The logit of a class that the probe has no image of.
_ABSENT = -30.0

# A few steps correct the probe. More would follow clusters that have nothing to do with the classes.
_EM_STEPS = 3
_SHARPNESS = 10.0

_OPINIONS = ("plain", "centred", "clustered")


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
        regression = LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced", max_iter=200)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression.fit((rows - centre) / spread, encoded.labels)
        # With two classes, scikit-learn has weights only for the second.
        fitted = present[-len(regression.coef_) :]
        kernel[:, fitted] = regression.coef_.T / spread
        bias[fitted] = regression.intercept_ - centre @ kernel[:, fitted]
    state = {"kernel": kernel, "bias": bias, "class_means": means, "spread": spread}
    return {name: np.asarray(value, np.float32) for name, value in state.items()}


def probe_logits(probe: Any, rows: Float[Array, "n d"]) -> Float[Array, "n k"]:
    """Applies the probe to features of unit length."""
    return rows @ probe["kernel"] + probe["bias"]


def _fit(clean: Clean) -> Arrays:
    assert clean.encoded is not None
    return {**fit_probe(clean.encoded, len(clean.class_mix)), "class_prior": clean.class_mix}


def _signals(outputs: Outputs, state: Any) -> Float[Array, "n signals"]:
    rows, predicted = unit_length(outputs.others[ENCODER]), outputs.logits.argmax(axis=1)
    standardised = rows - rows.mean(axis=0)
    standardised /= jnp.sqrt(standardised.var(axis=0).sum() + 1e-6)
    # Much of a shift moves all features alike. This undoes that, if the set has the assumed class mix.
    centred = standardised * state["spread"] + state["class_prior"] @ state["class_means"]
    plain = jax.nn.softmax(probe_logits(state, rows))
    signals = []
    for opinion in (plain, jax.nn.softmax(probe_logits(state, centred)), clustered(plain, standardised)):
        signals += [at_classes(opinion, predicted), opinion.max(axis=1), opinion.argmax(axis=1) == predicted]
    return jnp.stack(signals, axis=1)


def clustered(opinion: Probabilities, rows: Float[Array, "n d"]) -> Probabilities:
    """Refines class probabilities by EM steps for a mixture of Gaussians on the set's own features.

    Each class's centre and share are estimated from the set, so no class mix is assumed. `rows` must have a
    mean of 0 and a total variance of 1.
    """

    def improve(index: Array, current: Probabilities) -> Probabilities:
        # One imaginary image at the set's mean keeps a nearly empty class from centring on a single image.
        centres = current.T @ rows / (current.sum(axis=0)[:, None] + 1)
        closeness = 2 * rows @ centres.T - jnp.sum(centres**2, axis=1)
        return jax.nn.softmax(_SHARPNESS * closeness + jnp.log(current.mean(axis=0) + 1e-6))

    return jax.lax.fori_loop(0, _EM_STEPS, improve, opinion)


ENCODER_SIGNALS = Representation(
    "encoder_signals",
    _signals,
    fit=_fit,
    cap=10_000,
    requires=[ENCODER],
    entries=[f"{opinion}{kind}" for opinion in _OPINIONS for kind in ("", " top", " agrees")],
    by_image=True,
)
