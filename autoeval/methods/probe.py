"""The linear probe on the encoder's features: its adaptation to a set, its signals, and agreement with it."""

import warnings
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from autoeval.core.storage import Arrays
from autoeval.metaset.representation import Clean, Encoded, Representation
from autoeval.metaset.table import Table
from autoeval.methods.estimator import Estimator
from autoeval.methods.paper import unit_length
from autoeval.methods.signals import Probabilities, at_classes
from autoeval.models.model import ENCODER
from autoeval.models.outputs import Outputs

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


# Finds the images of a set that seem to belong to none of the model's classes.
# An image's likeness is its cosine to the nearest seed image in the encoder's features, scaled so that 1 is
# usual for a clear example of that class. A shift lowers every likeness, so each is judged beside the others.

# The likeness at this quantile stands for the clear examples of a class or of a set.
_CLEAR = 0.75

# Copies and bursts among the seed images would raise their class's scale. So cosines from `_COPY` up are left
# out, and the scale is at most `_WIDEST_SPREAD` times the lower quartile.
_COPY, _WIDEST_SPREAD, _SMALLEST_USUAL = 0.98, 1.5, 0.05

# With fewer seed images of the predicted class, its real members would seem unknown.
_FEWEST_REFERENCES = 10

# An image is unknown below this share of its class's clear examples.
_OF_ITS_CLASS = 0.6

# Unknown images can fill a class on their own, so there is also a limit for the whole set. It falls steeply
# with the set's likeness, because a shift lowers the likeness of some classes much more than of others.
_OF_THE_SET, _STEEPNESS = 0.65, 4

# A new class forms a cluster, so each likeness is averaged with those of the image's neighbours in the set.
_MOST_NEIGHBOURS, _IMAGES_FOR_A_NEIGHBOUR = 10, 20

# Cosines are computed for this many images at a time, to bound the memory.
_BLOCK = 512


def fit_references(encoded: Encoded, classes: int) -> Arrays:
    """Scales the seed images' features, so that a product with a row of unit length is a likeness."""
    rows, usual = np.asarray(unit_length(jnp.asarray(encoded.features))), np.ones(classes, np.float32)
    for each in np.unique(encoded.labels):
        cosines = rows[encoded.labels == each] @ rows.T
        nearest = np.where(cosines < _COPY, cosines, 0).max(axis=1)
        low, clear = np.quantile(nearest, [1 - _CLEAR, _CLEAR])
        usual[each] = max(min(clear, _WIDEST_SPREAD * low), _SMALLEST_USUAL)
    return {
        "references": rows / usual[encoded.labels, None],
        "has_references": np.bincount(encoded.labels, minlength=classes) >= _FEWEST_REFERENCES,
    }


def seem_unknown(
    state: Any, rows: Float[Array, "n d"], assigned: Int[Array, " n"], predicted: Int[Array, " n"]
) -> Bool[Array, " n"]:
    """`rows` have unit length. The probe `assigned` each to a class, and the model `predicted` one."""
    centred = unit_length(rows - rows.mean(axis=0))
    _, neighbours = _nearest(
        centred, centred, 1 + min(_MOST_NEIGHBOURS, len(rows) // _IMAGES_FOR_A_NEIGHBOUR)
    )
    likeness = _nearest(rows, state["references"], 1)[0][neighbours, 0].mean(axis=1)
    for_the_set = _OF_THE_SET * jnp.quantile(likeness, _CLEAR).clip(0, 1) ** _STEEPNESS
    for_the_class = _OF_ITS_CLASS * _clear_in_own_class(likeness, assigned, len(state["has_references"]))
    return (likeness < jnp.maximum(for_the_set, for_the_class)) & state["has_references"][predicted]


def _clear_in_own_class(
    likeness: Float[Array, " n"], assigned: Int[Array, " n"], classes: int
) -> Float[Array, " n"]:
    counts = jnp.bincount(assigned, length=classes)
    places = jnp.cumsum(counts) - counts + jnp.floor(_CLEAR * (counts - 1)).astype(jnp.int32)
    return likeness[jnp.lexsort((likeness, assigned))][places[assigned]]


def _nearest(
    rows: Float[Array, "n d"], others: Float[Array, "m d"], count: int
) -> tuple[Float[Array, "n count"], Int[Array, "n count"]]:
    """Returns each row's largest products with the others, and those others' indices."""
    return jax.lax.map(lambda row: jax.lax.top_k(others @ row, count), rows, batch_size=_BLOCK)


_OPINIONS = ("plain", "centred", "adapted")


def _fit(clean: Clean) -> Arrays:
    assert clean.encoded is not None
    return {
        **fit_probe(clean.encoded, len(clean.class_mix)),
        **fit_references(clean.encoded, len(clean.class_mix)),
        "class_prior": clean.class_mix,
    }


def _signals(outputs: Outputs, state: Any) -> Float[Array, "n signals"]:
    rows, predicted = unit_length(outputs.others[ENCODER]), outputs.logits.argmax(axis=1)
    standardised = rows - rows.mean(axis=0)
    standardised /= jnp.sqrt(standardised.var(axis=0).sum() + 1e-6)
    # Much of a shift moves all features alike. This undoes that, if the set has the assumed class mix.
    centred = standardised * state["spread"] + state["class_prior"] @ state["class_means"]
    plain, adapted = jax.nn.softmax(probe_logits(state, rows)), adapted_opinion(state, rows)
    signals = []
    for opinion in (plain, jax.nn.softmax(probe_logits(state, centred)), adapted):
        signals += [at_classes(opinion, predicted), opinion.max(axis=1), opinion.argmax(axis=1) == predicted]
    unknown = seem_unknown(state, rows, adapted.argmax(axis=1), predicted)
    return jnp.stack([*signals, unknown], axis=1)


ENCODER_SIGNALS = Representation(
    "encoder_signals",
    _signals,
    fit=_fit,
    cap=10_000,
    requires=[ENCODER],
    entries=[
        *(f"{opinion}{kind}" for opinion in _OPINIONS for kind in ("", " top", " agrees")),
        "unknown",
    ],
    by_image=True,
)


def unknown_share(row: Arrays) -> float | None:
    """The share of a set's images that seem to belong to no class, or None without an encoder."""
    if ENCODER_SIGNALS.name not in row:
        return None
    return float(row[ENCODER_SIGNALS.name][:, ENCODER_SIGNALS.entries.index("unknown")].mean())


# The default estimator for a fit with an encoder: agreement with its probe, as far as that can be trusted.
# Real changes of style hurt the encoder less than synthetic ones do. So the ensemble, which learns freely
# from the sample sets, discounts the probe too much, and is too high on targets far from the clean images.

_AGREES, _PLAIN_AGREES = "encoder_signals/adapted agrees", "encoder_signals/plain agrees"
_UNKNOWN = "encoder_signals/unknown"

# Trust goes from 0 to 1 as the probe confirms more of the right predictions, and fewer of the wrong ones.
_OF_THE_RIGHT = (0.3, 0.55)
_OF_THE_WRONG = (0.3, 0.45)

# This share of the sets, those nearest to the clean images, show what agreement and accuracy are usual.
_NEAREST = 0.25

# Agreement is too low for a model that is better than the probe. So it takes over only when it and the
# ensemble have both fallen: the ensemble keeps the weight (value / usual value) to this power.
_FADING = 8

# The ensemble is too low on targets that are easier than the seed set, so a higher agreement lifts it. Much
# higher agreement means instead that the model and the probe have collapsed onto the same class.
_LARGEST_LIFT = 0.05

_SMALLEST_ERROR_SCALE = 0.01


def _agreement(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
    confirmed = columns[_AGREES][..., 0] * (1 - columns[_UNKNOWN][..., 0])
    return confirmed.astype(np.float64).mean(axis=1)


def _share_in_doubt(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
    """The share of predictions on which the probe changes its verdict when it adapts to the set."""
    return np.mean(columns[_AGREES] != columns[_PLAIN_AGREES], axis=(1, 2)) + _SMALLEST_ERROR_SCALE


ENCODER_AGREEMENT = Estimator(
    "encoder_agreement", _agreement, requires=[_AGREES, _PLAIN_AGREES, _UNKNOWN], error_scale=_share_in_doubt
)


def led_by_agreement(ensemble: Estimator) -> Estimator:
    """Makes an estimator that weighs the agreement against `ensemble`, under the same name.

    Both count the images of unknown classes as wrong.
    """
    fit_ensemble, chances = ensemble.fit, ensemble.by_image
    assert fit_ensemble is not None and chances is not None

    def by_image(columns: Arrays, state: Arrays) -> Float[np.ndarray, "sets n"]:
        found = chances(columns, state)
        return found * (1 - columns[_UNKNOWN][:, : found.shape[1], 0])

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        found = chances(columns, state)
        unknown_taken_for_right = np.mean(found * columns[_UNKNOWN][:, : found.shape[1], 0], axis=1)
        learned = ensemble.predict(columns, state) - unknown_taken_for_right
        agreement = _agreement(columns, state)
        kept = np.maximum(agreement / state["usual_agreement"], learned / state["usual_accuracy"])
        weight = state["trust"] * (1 - np.minimum(kept, 1) ** _FADING)
        lift = state["trust"] * np.clip(agreement - learned, 0, _LARGEST_LIFT)
        return weight * agreement + (1 - weight) * (learned + lift)

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        assert training.hits is not None
        agrees, distance = training.columns[_AGREES][..., 0], training.columns["fd"][:, 0]
        right, wrong = (agrees[each].sum() / max(each.sum(), 1) for each in (training.hits, ~training.hits))
        nearest = distance <= np.quantile(distance, _NEAREST)
        return {
            **fit_ensemble(training, validation, key),
            "trust": np.interp(right, _OF_THE_RIGHT, (0, 1)) * np.interp(wrong, _OF_THE_WRONG, (1, 0)),
            "usual_agreement": agrees[nearest].mean() + 1e-9,
            "usual_accuracy": training.accuracy[nearest].mean() + 1e-9,
        }

    return replace(
        ensemble,
        predict=predict,
        fit=fit,
        by_image=by_image,
        error_scale=_share_in_doubt,
        requires=[*ensemble.requires, *ENCODER_AGREEMENT.requires, "fd"],
    )
