"""The linear probe on the encoder's features: its adaptation to a set, its signals, and agreement with it."""

import warnings
from dataclasses import replace
from functools import partial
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
from autoeval.methods.signals import MOST_JUDGED, Probabilities, at_classes
from autoeval.methods.tuning import Tuning
from autoeval.models.outputs import Outputs

# The logit of a class that the probe has no image of.
_ABSENT = -30.0


def fit_probe(encoded: Encoded, classes: int, tuning: Tuning) -> Arrays:
    """Fits a logistic regression that weighs all classes equally, and keeps each class's mean features."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import, and only `fit` needs it
    from sklearn.linear_model import LogisticRegression

    rows = np.asarray(unit_length(jnp.asarray(encoded.features)))
    centre, spread = rows.mean(axis=0), np.sqrt(rows.var(axis=0).sum() + 1e-12)
    kernel, bias = np.zeros((rows.shape[1], classes)), np.full(classes, _ABSENT)
    present, means = np.unique(encoded.labels), np.tile(centre, (classes, 1))
    bias[present], means[present] = 0, [rows[encoded.labels == label].mean(axis=0) for label in present]
    # Held-out subjects may all be of one class.
    if len(present) > 1:
        regression = LogisticRegression(class_weight="balanced", max_iter=200)
        # Weighing the data equals scaling the penalty, whose argument differs between scikit-learn's
        # versions.
        weights = np.full(len(rows), float(tuning.probe_inverse_penalty))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            warnings.filterwarnings("ignore", "The number of unique classes")  # Two images a class are usual.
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


def adapted_opinion(probe: Any, rows: Float[Array, "n d"], tuning: Tuning) -> Probabilities:
    """Returns the probe's class probabilities, corrected by the set's own clusters. It assumes no mix."""
    shares = _clustered(probe, rows, tuning)
    # An absent class's cluster drifts onto another class, so relabel each cluster by classifying its
    # centroid.
    classes_of_centres = jax.nn.softmax(
        tuning.probe_centroid_sharpness * probe_logits(probe, unit_length(shares.T @ rows))
    )
    return (shares + shares @ classes_of_centres) / 2


def _clustered(probe: Any, rows: Float[Array, "n d"], tuning: Tuning) -> Probabilities:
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
        centres += tuning.probe_anchoring * (shrinkage * anchors - centres)
        closeness = (2 * centred @ centres.T - jnp.sum(centres**2, axis=1)) / variance
        return jax.nn.softmax(tuning.probe_sharpness * closeness + jnp.log(mix + 1e-6))

    return jax.lax.fori_loop(0, tuning.probe_em_steps, improve, jax.nn.softmax(probe_logits(probe, rows)))


# Finds the images of a set that seem to belong to none of the model's classes.
# An image's similarity is its cosine to the nearest seed image in the encoder's features, scaled so that 1 is
# usual for a clear example of that class. A shift lowers every similarity, so each is judged beside the
# others.


_SMALLEST_USUAL = 0.05


# Cosines are computed for this many images at a time, to bound the memory.
_BLOCK = 512


def fit_references(encoded: Encoded, classes: int, tuning: Tuning) -> Arrays:
    """Scales the seed images' features, so that a product with a row of unit length is a similarity."""
    rows, usual = np.asarray(unit_length(jnp.asarray(encoded.features))), np.ones(classes, np.float32)
    for label in np.unique(encoded.labels):
        cosines = rows[encoded.labels == label] @ rows.T
        nearest = np.where(cosines < tuning.copy_cosine, cosines, 0).max(axis=1)
        low, clear = np.quantile(nearest, [1 - tuning.clear_quantile, tuning.clear_quantile])
        usual[label] = max(min(clear, tuning.widest_spread * low), _SMALLEST_USUAL)
    return {
        "references": rows / usual[encoded.labels, None],
        "has_references": np.bincount(encoded.labels, minlength=classes) >= tuning.fewest_references,
    }


def seem_unknown(
    state: Any,
    rows: Float[Array, "n d"],
    assigned: Int[Array, " n"],
    predicted: Int[Array, " n"],
    tuning: Tuning,
) -> Bool[Array, " n"]:
    """`rows` have unit length. The probe `assigned` each to a class, and the model `predicted` one."""
    centred = unit_length(rows - rows.mean(axis=0))
    _, neighbours = _nearest(
        centred, centred, 1 + min(tuning.most_neighbours, len(rows) // tuning.images_a_neighbour)
    )
    similarity = _nearest(rows, state["references"], 1)[0][neighbours, 0].mean(axis=1)
    for_the_set = (
        tuning.unknown_in_set
        * jnp.quantile(similarity, tuning.clear_quantile).clip(0, 1) ** tuning.unknown_steepness
    )
    for_the_class = tuning.unknown_in_class * _clear_in_own_class(
        similarity, assigned, len(state["has_references"]), tuning
    )
    return (similarity < jnp.maximum(for_the_set, for_the_class)) & state["has_references"][predicted]


def _clear_in_own_class(
    similarity: Float[Array, " n"], assigned: Int[Array, " n"], classes: int, tuning: Tuning
) -> Float[Array, " n"]:
    counts = jnp.bincount(assigned, length=classes)
    places = jnp.cumsum(counts) - counts + jnp.floor(tuning.clear_quantile * (counts - 1)).astype(jnp.int32)
    return similarity[jnp.lexsort((similarity, assigned))][places[assigned]]


def _nearest(
    rows: Float[Array, "n d"], others: Float[Array, "m d"], count: int
) -> tuple[Float[Array, "n count"], Int[Array, "n count"]]:
    """Returns each row's largest products with the others, and those others' indices."""
    return jax.lax.map(lambda row: jax.lax.top_k(others @ row, count), rows, batch_size=_BLOCK)


ENCODER, ENCODER_SIGNALS, ENCODER_AGREEMENT = "encoder", "encoder_signals", "encoder_agreement"
_ENTRIES = (
    *(f"{probe}{kind}" for probe in ("plain", "centred", "adapted") for kind in ("", " top", " agrees")),
    "unknown",
)


def _fit(tuning: Tuning, clean: Clean) -> Arrays:
    assert clean.encoded is not None
    return {
        **fit_probe(clean.encoded, len(clean.class_mix), tuning),
        **fit_references(clean.encoded, len(clean.class_mix), tuning),
        "class_prior": clean.class_mix,
    }


def _signals(tuning: Tuning, outputs: Outputs, state: Any) -> Float[Array, "n signals"]:
    rows, predicted = unit_length(outputs.others[ENCODER]), outputs.logits.argmax(axis=1)
    standardised = rows - rows.mean(axis=0)
    standardised /= jnp.sqrt(standardised.var(axis=0).sum() + 1e-6)
    # Much of a shift moves all features alike. This undoes that, if the set has the assumed class mix.
    centred = standardised * state["spread"] + state["class_prior"] @ state["class_means"]
    plain, adapted = jax.nn.softmax(probe_logits(state, rows)), adapted_opinion(state, rows, tuning)
    signals = []
    for opinion in (plain, jax.nn.softmax(probe_logits(state, centred)), adapted):
        signals += [at_classes(opinion, predicted), opinion.max(axis=1), opinion.argmax(axis=1) == predicted]
    unknown = seem_unknown(state, rows, adapted.argmax(axis=1), predicted, tuning)
    return jnp.stack([*signals, unknown], axis=1)


def encoder_signals(tuning: Tuning) -> Representation:
    return Representation(
        ENCODER_SIGNALS,
        partial(_signals, tuning),
        fit=partial(_fit, tuning),
        cap=MOST_JUDGED,
        requires=[ENCODER],
        entries=_ENTRIES,
        by_image=True,
    )


def unknown_share(row: Arrays) -> float | None:
    """The share of a set's images that seem to belong to no class, or None without an encoder."""
    if ENCODER_SIGNALS not in row:
        return None
    return float(row[ENCODER_SIGNALS][:, _ENTRIES.index("unknown")].mean())


# The default estimator for a fit with an encoder: agreement with its probe, as far as that can be trusted.
# Real changes of style hurt the encoder less than synthetic ones do. So the ensemble, which learns freely
# from the sample sets, discounts the probe too much, and is too high on targets far from the clean images.

_AGREES, _PLAIN_AGREES = "encoder_signals/adapted agrees", "encoder_signals/plain agrees"
_UNKNOWN = "encoder_signals/unknown"


def _agreement(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
    confirmed = columns[_AGREES][..., 0] * (1 - columns[_UNKNOWN][..., 0])
    return confirmed.astype(np.float64).mean(axis=1)


def _share_in_doubt(tuning: Tuning, columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
    """The share of predictions on which the probe changes its verdict when it adapts to the set."""
    return np.mean(columns[_AGREES] != columns[_PLAIN_AGREES], axis=(1, 2)) + tuning.smallest_error_scale


def encoder_agreement(tuning: Tuning) -> Estimator:
    requires, error_scale = [_AGREES, _PLAIN_AGREES, _UNKNOWN], partial(_share_in_doubt, tuning)
    return Estimator(ENCODER_AGREEMENT, _agreement, requires=requires, error_scale=error_scale)


def led_by_agreement(ensemble: Estimator, tuning: Tuning) -> Estimator:
    """Makes an estimator that weighs the agreement against `ensemble`, under the same name.

    Both count the images of unknown classes as wrong.
    """
    fit_ensemble, p_correct = ensemble.fit, ensemble.by_image
    assert fit_ensemble is not None and p_correct is not None

    def by_image(columns: Arrays, state: Arrays) -> Float[np.ndarray, "sets n"]:
        found = p_correct(columns, state)
        return found * (1 - columns[_UNKNOWN][:, : found.shape[1], 0])

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        found = p_correct(columns, state)
        unknown_taken_for_right = np.mean(found * columns[_UNKNOWN][:, : found.shape[1], 0], axis=1)
        learned = ensemble.predict(columns, state) - unknown_taken_for_right
        agreement = _agreement(columns, state)
        kept = np.maximum(agreement / state["usual_agreement"], learned / state["usual_accuracy"])
        weight = state["trust"] * (1 - np.minimum(kept, 1) ** tuning.agreement_fading)
        lift = state["trust"] * np.clip(agreement - learned, 0, tuning.largest_lift)
        return weight * agreement + (1 - weight) * (learned + lift)

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        assert training.hits is not None
        agrees, distance = training.columns[_AGREES][..., 0], training.columns["fd"][:, 0]
        right, wrong = (
            agrees[correct].sum() / max(correct.sum(), 1) for correct in (training.hits, ~training.hits)
        )
        nearest = distance <= np.quantile(distance, tuning.nearest_share)
        return {
            **fit_ensemble(training, validation, key),
            "trust": np.interp(right, tuning.trust_by_right, (0, 1))
            * np.interp(wrong, tuning.trust_by_wrong, (1, 0)),
            "usual_agreement": agrees[nearest].mean() + 1e-9,
            "usual_accuracy": training.accuracy[nearest].mean() + 1e-9,
        }

    return replace(
        ensemble,
        predict=predict,
        fit=fit,
        by_image=by_image,
        error_scale=partial(_share_in_doubt, tuning),
        requires=[*ensemble.requires, _AGREES, _PLAIN_AGREES, _UNKNOWN, "fd"],
    )
