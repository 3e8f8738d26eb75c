"""The linear probe on the encoder's features: its adaptation to a set, its signals, and agreement with it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from autoeval.core.arrays import at_classes, softmax, unit_length
from autoeval.core.storage import Arrays
from autoeval.metaset.representation import Clean, Encoded, Representation
from autoeval.methods.class_mix import Probabilities, Space, clustered
from autoeval.methods.estimator import Estimator
from autoeval.methods.evidence import class_means, matching_temperature
from autoeval.methods.signals import MOST_JUDGED
from autoeval.methods.tuning import Tuning
from autoeval.models.outputs import Outputs

# The logit of a class that the probe has no image of.
_ABSENT = -30.0
_FOLDS = 5


def fit_probe(encoded: Encoded, classes: int, tuning: Tuning) -> tuple[Arrays, Float[np.ndarray, "n k"]]:
    """Fits a linear discriminant that weighs all classes equally. Also returns its cross-validated logits."""
    rows, labels = unit_length(np.asarray(encoded.features, np.float32)), encoded.labels
    centre, spread = rows.mean(axis=0), np.sqrt(rows.var(axis=0).sum() + 1e-12)
    standard = (rows - centre) / spread
    # Only the directions that the images span matter, and those may be far fewer than the features.
    basis = (
        np.linalg.qr(standard.T).Q if len(rows) < rows.shape[1] else np.eye(rows.shape[1], dtype=np.float32)
    )
    reduced, folds = standard @ basis, labels.argsort(kind="stable").argsort() % _FOLDS

    def discriminant(
        chosen: Bool[np.ndarray, " n"],
    ) -> tuple[Float[np.ndarray, "d k"], Float[np.ndarray, " k"]]:
        means = class_means(reduced[chosen], labels[chosen], classes)
        scatter = reduced[chosen] - means[labels[chosen]]
        covariance = scatter.T @ scatter / len(scatter) + tuning.probe_shrinkage * np.eye(
            basis.shape[1], dtype=np.float32
        )
        kernel = np.linalg.solve(covariance, means.T)
        return kernel, -np.sum(means * kernel.T, axis=1) / 2

    held_out = np.zeros((len(rows), classes), np.float32)
    for fold in np.unique(folds) if len(rows) > 1 else ():
        kernel, bias = discriminant(folds != fold)
        held_out[folds == fold] = reduced[folds == fold] @ kernel + bias
    present = np.unique(labels)
    temperature = matching_temperature(held_out, labels)
    kernel, bias = discriminant(folds >= 0)
    kernel, absent = basis @ kernel / spread, np.where(np.isin(np.arange(classes), present), 0, _ABSENT)
    state = {
        "kernel": kernel / temperature,
        "bias": (bias - centre @ kernel) / temperature + absent,
        "class_means": class_means(rows, labels, classes),
        "spread": spread,
    }
    return {name: np.asarray(value, np.float32) for name, value in state.items()}, (
        held_out / temperature + absent
    ).astype(np.float32)


def probe_accuracy(encoded: Encoded, classes: int, tuning: Tuning) -> float:
    """The cross-validated accuracy of a probe that knows the class mix."""
    log_prior = np.log(np.bincount(encoded.labels, minlength=classes) + 1)
    return float(
        np.mean((fit_probe(encoded, classes, tuning)[1] + log_prior).argmax(axis=1) == encoded.labels)
    )


def probe_of(clean: Clean, tuning: Tuning) -> tuple[Arrays, Float[np.ndarray, "n k"]]:
    assert clean.encoded is not None
    return fit_probe(clean.encoded, len(clean.class_mix), tuning)


def probe_logits(probe: Any, rows: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n k"]:
    """Applies the probe to features of unit length."""
    return rows @ probe["kernel"] + probe["bias"]


def adapted_opinion(probe: Any, rows: Float[np.ndarray, "n d"], tuning: Tuning) -> Probabilities:
    """Returns the probe's class probabilities, corrected by the set's own clusters. It assumes no mix."""
    shares = clustered([Space(rows, probe["class_means"])], softmax(probe_logits(probe, rows)), tuning)
    # An absent class's cluster drifts onto another class, so relabel each cluster by classifying its
    # centroid.
    of_centres = softmax(tuning.probe_centroid_sharpness * probe_logits(probe, unit_length(shares.T @ rows)))
    return (shares + shares @ of_centres) / 2


# Finds the images of a set that seem to belong to none of the model's classes.
# An image's similarity is its cosine to the nearest seed image in the encoder's features, scaled so that 1 is
# usual for a clear example of that class. A shift lowers every similarity, so each is judged beside the
# others.


_SMALLEST_USUAL = 0.05


# Cosines are computed for this many images at a time, to bound the memory.
_BLOCK = 512


def fit_references(encoded: Encoded, classes: int, tuning: Tuning) -> Arrays:
    """Scales the seed images' features, so that a product with a row of unit length is a similarity."""
    rows, usual = unit_length(np.asarray(encoded.features)), np.ones(classes, np.float32)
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
    rows: Float[np.ndarray, "n d"],
    assigned: Int[np.ndarray, " n"],
    predicted: Int[np.ndarray, " n"],
    tuning: Tuning,
) -> Bool[np.ndarray, " n"]:
    """`rows` have unit length. The probe `assigned` each to a class, and the model `predicted` one."""
    centred = unit_length(rows - rows.mean(axis=0))
    neighbours = _nearest(
        centred,
        centred,
        min(1 + min(tuning.most_neighbours, len(rows) // tuning.images_a_neighbour), len(rows)),
    )
    nearest = state["references"][_nearest(rows, state["references"], 1)[:, 0]]
    similarity = np.sum(rows * nearest, axis=1)[neighbours].mean(axis=1)
    for_the_set = (
        tuning.unknown_in_set
        * np.quantile(similarity, tuning.clear_quantile).clip(0, 1) ** tuning.unknown_steepness
    )
    for_the_class = tuning.unknown_in_class * _clear_in_own_class(
        similarity, assigned, len(state["has_references"]), tuning
    )
    unlike = (similarity < np.maximum(for_the_set, for_the_class)) & state["has_references"][predicted]
    least, emptied = tuning.emptied_class * state["class_prior"] * np.sum(~unlike), np.zeros_like(unlike)
    least -= 2 * np.sqrt(least)  # by chance
    for classes in (assigned, predicted):
        emptied |= (np.bincount(classes[~unlike], minlength=len(least)) < least)[classes] & (
            np.bincount(classes, minlength=len(least)) >= least
        )[classes]
    return unlike & ~emptied


def _clear_in_own_class(
    similarity: Float[np.ndarray, " n"], assigned: Int[np.ndarray, " n"], classes: int, tuning: Tuning
) -> Float[np.ndarray, " n"]:
    counts = np.bincount(assigned, minlength=classes)
    places = np.cumsum(counts) - counts + np.floor(tuning.clear_quantile * (counts - 1)).astype(np.int32)
    return similarity[np.lexsort((similarity, assigned))][places[assigned]]


def _nearest(
    rows: Float[np.ndarray, "n d"], others: Float[np.ndarray, "m d"], count: int
) -> Int[np.ndarray, "n count"]:
    """Returns the others with which each row has its largest products."""
    blocks = (rows[start : start + _BLOCK] @ others.T for start in range(0, len(rows), _BLOCK))
    return np.concatenate([np.argpartition(block, -count, axis=1)[:, -count:].copy() for block in blocks])


ENCODER, ENCODER_SIGNALS, ENCODER_AGREEMENT = "encoder", "encoder_signals", "encoder_agreement"
_ENTRIES = (
    *(f"{probe}{kind}" for probe in ("plain", "centred", "adapted") for kind in ("", " top", " agrees")),
    "unknown",
)


def _fit(tuning: Tuning, clean: Clean) -> Arrays:
    assert clean.encoded is not None
    return {
        **probe_of(clean, tuning)[0],
        **fit_references(clean.encoded, len(clean.class_mix), tuning),
        "class_prior": clean.class_mix,
    }


def _signals(tuning: Tuning, outputs: Outputs, state: Any) -> Float[np.ndarray, "n signals"]:
    rows, predicted = (
        unit_length(np.asarray(outputs.others[ENCODER])),
        np.asarray(outputs.logits).argmax(axis=1),
    )
    standardised = rows - rows.mean(axis=0)
    standardised /= np.sqrt(standardised.var(axis=0).sum() + 1e-6)
    # Much of a shift moves all features alike. This undoes that, if the set has the assumed class mix.
    centred = standardised * state["spread"] + state["class_prior"] @ state["class_means"]
    plain, adapted = softmax(probe_logits(state, rows)), adapted_opinion(state, rows, tuning)
    signals = []
    for opinion in (plain, softmax(probe_logits(state, centred)), adapted):
        signals += [
            at_classes(opinion, predicted),
            opinion.max(axis=1),
            opinion.argmax(axis=1) == predicted,
        ]
    unknown = seem_unknown(state, rows, adapted.argmax(axis=1), predicted, tuning)
    return np.stack([*signals, unknown], axis=1)


def encoder_signals(tuning: Tuning) -> Representation:
    return Representation(
        ENCODER_SIGNALS,
        partial(_signals, tuning),
        fit=partial(_fit, tuning),
        reduce="host",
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


def without_unknown(estimator: Estimator) -> Estimator:
    """Makes an estimator count the images that seem to be of unknown classes as wrong."""
    p_correct = estimator.by_image
    assert p_correct is not None

    def by_image(columns: Arrays, state: Arrays) -> Float[np.ndarray, "sets n"]:
        found = p_correct(columns, state)
        return found * (1 - columns[_UNKNOWN][:, : found.shape[1], 0])

    return replace(
        estimator,
        predict=lambda columns, state: by_image(columns, state).mean(axis=1, dtype=np.float64),
        by_image=by_image,
        requires=[*estimator.requires, _UNKNOWN],
    )
