"""Weighs the networks' evidence for each image's true class, with the class mix as the unknown.

Each network is calibrated on the seed set. On a set, the networks are weighed by how sure they still are, and
their product is held to the class mix. That mix is given, or else it is read from the set as far as the
set's style is near enough to the seed set's.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from autoeval.core.arrays import softmax, unit_length
from autoeval.core.storage import Arrays
from autoeval.metaset.representation import shows_pictures
from autoeval.methods.class_mix import (
    FLOOR,
    Probabilities,
    Shares,
    Space,
    beyond_chance,
    class_weights,
    clustered,
    em_label_shift,
    normalised,
    with_mix,
)
from autoeval.methods.intervals import NORMAL_QUANTILE
from autoeval.methods.missing_classes import with_missing_classes
from autoeval.methods.tuning import Tuning
from autoeval.metrics.ranking import log_odds_of_second

_LEAST_DOUBT = 0.01
_CHECKED = 1000
# Bounds on log(temperature / the usual gap between logits).
_LOG_TEMPERATURES = (-12.0, 5.0)
# A class counts as absent under this part of an equal share.
_RAREST = 0.01
_MOST_STRAYS = 3
# Platt imagines one wrong label in each class. Beside a dozen positives, that would cost points of AUROC.
_IMAGINED = 0.1


class Answers(NamedTuple):
    """A network's logits for some images, and its features if they can show a change of style."""

    logits: Float[np.ndarray, "n k"]
    features: Float[np.ndarray, "n d"] | None


def answers_of(logits: Any, features: Any) -> Answers:
    """Leaves out features that only repeat the logits, or whose class means could show an image."""
    logits, features = np.asarray(logits), np.asarray(features)
    is_useless = features.shape[1] in (0, logits.shape[1]) or shows_pictures(features[:_CHECKED])
    return Answers(logits, None if is_useless else features)


def calibrate_network(answers: Answers, labels: Int[np.ndarray, " n"], tuning: Tuning) -> Arrays:
    """Calibrates a network on labelled images that it has not learned from, and describes its features.

    A temperature and a bias for each class (Alexandari and others, 2020) turn its logits into likelihoods.
    """
    logits, count = answers.logits, len(labels)
    counts = np.bincount(labels, minlength=logits.shape[1])
    present = np.flatnonzero(counts)
    if tuning.platt_scaling and len(present) == len(counts) == 2:
        temperature, intercept = platt_scaling(log_odds_of_second(logits), labels)
        bias = np.array([0, intercept]) - np.log(counts)
    else:
        temperature = matching_temperature(logits, labels)
        weights = class_weights(softmax(logits / temperature), counts, 1, tuning.mix_steps)
        bias = np.log(weights / (counts + 1))
    state = {"temperature": temperature, "bias": bias, "counts": counts}
    if answers.features is not None and count > len(present) > 1:
        rows = unit_length(answers.features)
        means = class_means(rows, labels, len(counts))
        squares = np.sum((rows - means[labels]) ** 2, axis=1)
        within = squares.sum() / (count - len(present))
        # With no more scatter between the classes than chance gives, the features say nothing.
        if (between := rows.var(axis=0, ddof=1).sum() - within) > 0:
            state |= {"class_means": means, "within": within, "between": between}
            # A new image lies farther from its class's mean than those that formed it.
            scatter = (
                np.bincount(labels, squares, len(counts))
                * (counts + 1)
                / np.maximum(counts * (counts - 1), 1)
            )
            state |= {"scatter": np.where(counts > 1, scatter, 2 * within), "scatter_variance": squares.var()}
    return {name: np.asarray(value, np.float32) for name, value in state.items()}


def matching_temperature(logits: Float[np.ndarray, "n k"], labels: Int[np.ndarray, " n"]) -> float:
    """Finds the divisor of the logits that makes the mean confidence equal the accuracy.

    The likeliest one would be far too large after a few wrong labels, or a few probabilities of 0.
    """
    from scipy.optimize import brentq  # slow to import, and only `fit` needs it

    present = logits[:, np.unique(labels)]
    gaps = present - present.max(axis=1, keepdims=True)
    # Laplace's rule leaves a faultless network some doubt.
    accuracy = (np.sum(np.unique(labels)[present.argmax(axis=1)] == labels) + 1) / (len(labels) + 2)
    scale = float(np.median(-gaps[gaps < 0])) if gaps.any() else 1.0

    def excess(log_temperature: float) -> float:
        return float(softmax(gaps / (scale * math.exp(log_temperature))).max(axis=1).mean() - accuracy)

    low, high = _LOG_TEMPERATURES
    best = low if excess(low) <= 0 else high if excess(high) >= 0 else brentq(excess, low, high, xtol=1e-4)
    return scale * math.exp(best)


def platt_scaling(scores: Float[np.ndarray, " n"], labels: Int[np.ndarray, " n"]) -> tuple[float, float]:
    """Fits a logistic curve to labels of 0 and 1 (Platt, 1999). Returns its temperature and its intercept.

    Its targets are a little short of 0 and 1, which leaves a faultless network some doubt.
    """
    from scipy.optimize import minimize  # slow to import, and only `fit` needs it

    counts, centre, spread = np.bincount(labels), scores.mean(), scores.std() or 1.0
    doubts = _IMAGINED / (counts + 2 * _IMAGINED)
    targets = np.where(labels, 1 - doubts[1], doubts[0])
    inputs = np.stack([(scores - centre) / spread, np.ones(len(scores))], axis=1)

    def loss(weights: Float[np.ndarray, "2"]) -> tuple[float, Float[np.ndarray, "2"]]:
        log_odds = inputs @ weights
        slopes = (1 + np.tanh(log_odds / 2)) / 2 - targets
        return float(np.sum(np.logaddexp(0, log_odds) - targets * log_odds)), slopes @ inputs

    bounds = [(math.exp(-_LOG_TEMPERATURES[1]), None), (None, None)]
    slope, intercept = minimize(loss, np.array([1.0, 0.0]), jac=True, bounds=bounds).x
    return float(spread / slope), float(intercept - slope * centre / spread)


def class_means(
    rows: Float[np.ndarray, "n d"], labels: Int[np.ndarray, " n"], classes: int
) -> Float[np.ndarray, "k d"]:
    """A class without images gets the mean of all."""
    means = np.tile(rows.mean(axis=0), (classes, 1))
    for label in np.unique(labels):
        means[label] = rows[labels == label].mean(axis=0)
    return means


class Network(NamedTuple):
    """A network's answers on a set, and its state from `calibrate_network`."""

    answers: Answers
    state: Arrays

    @property
    def log_likelihoods(self) -> Float[np.ndarray, "n k"]:
        return self.answers.logits / self.state["temperature"] + self.state["bias"]


class Reading(NamedTuple):
    """What the networks' answers say of a set's true classes.

    Attributes:
        probabilities: Each image's probabilities of truly being in each class.
        if_unchanged: Those probabilities if the set has the seed set's mix, or the given one.
        if_changed: Those probabilities if the networks' answers show its true mix, or with the given one.
        readable: From 0 to 1, how far the set's own mix can be read. It is 1 for a given mix.
        shifted: From 0 to 1, how far the set's style is from the seed set's. It is 1 if no features show
            that.
        has_style: Whether any features do.
        model_weight: The main model's share in the networks' product.
    """

    probabilities: Probabilities
    if_unchanged: Probabilities
    if_changed: Probabilities
    readable: float
    shifted: float
    has_style: bool
    model_weight: float


def read_classes(
    networks: Sequence[Network], seed_mix: Shares, given: Shares | None, reach: float | None, tuning: Tuning
) -> Reading:
    """Estimates each image's true class. The main model is the first of the `networks`.

    At a style of `reach`, the mix that the set suggests and the seed set's count equally.
    With None, only the set's own counts.
    """
    product, steps = _Product(networks, tuning), tuning.mix_steps
    prior = seed_mix if given is None else given
    sureness = product.sureness(prior)
    weights = product.weights(sureness, 0)
    by_label_shift = em_label_shift(product.of(weights), prior, steps)
    style = _style(networks, weights, by_label_shift)
    shifted = 1 - _fading(style / tuning.faint_style, tuning)
    weights = product.weights(sureness, shifted)
    if given is not None:
        evidence = product.of(weights)
        probabilities = with_mix(evidence, beyond_chance(given, normalised(evidence * given), given))
        return Reading(
            probabilities, probabilities, probabilities, 1, shifted, math.isfinite(style), float(weights[0])
        )

    # The probabilities show a change of mix while the classes keep their looks. Later, only clusters do.
    spaces = [space for space, _ in _with_features(networks, weights**tuning.cluster_steepness)]
    suggested, clusters = by_label_shift, None
    if spaces:
        clusters = clustered(spaces, with_mix(product.of(weights), seed_mix, steps), tuning)
        suggested = by_label_shift + shifted * (clusters.mean(axis=0) - by_label_shift)
    sureness = product.sureness(suggested)
    weights = product.weights(sureness, shifted)
    # Strays matter only to networks whose reach is short, so they count as a little style.
    strays = max(
        (_stray_scatter(*pair, by_label_shift, seed_mix) for pair in _with_features(networks, weights)),
        default=0,
    )
    as_style = tuning.readable_style_alone * min(strays / tuning.stray_scatter, _MOST_STRAYS)
    evidence = product.of(weights)
    # Clusters that the networks are unsure of are as likely to follow a collapse as the classes.
    clear = 1 - shifted * (1 - _fading(float(1 - weights @ sureness) / tuning.readable_doubt, tuning))
    readable = clear * _fading(math.hypot(style, as_style) / reach, tuning) if reach else 1
    as_found, seed_images = normalised(evidence * seed_mix), networks[0].state["counts"].sum()

    def believing(belief: float) -> Probabilities:
        mix = beyond_chance(seed_mix + belief * (suggested - seed_mix), as_found, seed_mix, seed_images)
        held = with_mix(evidence, mix, steps)
        # The networks share some mistakes, which the clusters do not repeat.
        return (
            held if clusters is None else held + belief * shifted * tuning.cluster_share * (clusters - held)
        )

    changed = with_mix(evidence, beyond_chance(by_label_shift, as_found, seed_mix, seed_images), steps)
    tables, model = (believing(readable), believing(0), changed), networks[0]
    as_read, unchanged, changed = with_missing_classes(
        tables, model.log_likelihoods, model.state, shifted, steps
    )
    return Reading(as_read, unchanged, changed, readable, shifted, math.isfinite(style), float(weights[0]))


class _Product:
    """The networks' likelihoods, as a weighted product of experts."""

    def __init__(self, networks: Sequence[Network], tuning: Tuning) -> None:
        self._logits, self._tuning = [network.log_likelihoods for network in networks], tuning
        self._likelihoods = [softmax(logits) + FLOOR for logits in self._logits]

    def sureness(self, mix: Shares) -> Float[np.ndarray, " networks"]:
        """Each network's confidence when held to the mix, which follows its accuracy even under a shift."""
        held = (with_mix(likelihoods, mix, self._tuning.mix_steps) for likelihoods in self._likelihoods)
        return np.array([probabilities.max(axis=1).mean() for probabilities in held])

    def weights(
        self, sureness: Float[np.ndarray, " networks"], shifted: float
    ) -> Float[np.ndarray, " networks"]:
        weights = (1 + _LEAST_DOUBT - sureness) ** -self._tuning.weight_steepness
        # Under a shift, the main model's mistakes are the very thing that its own confidence hides.
        weights[0] /= self._tuning.model_discount**shifted
        return weights / weights.sum()

    def of(self, weights: Float[np.ndarray, " networks"]) -> Probabilities:
        # Several networks know more than one does, so their powers sum to more than 1.
        powers = (weights * (1 + self._tuning.independence * (1 - weights @ weights))).tolist()
        return (
            softmax(np.sum([power * logits for power, logits in zip(powers, self._logits, strict=True)], 0))
            + FLOOR
        )


def _fading(ratio: float, tuning: Tuning) -> float:
    """Falls smoothly from 1 to 0, and is a half at a ratio of 1."""
    return 1 / (1 + ratio**tuning.style_steepness)


def _with_features(networks: Sequence[Network], weights: Shares) -> list[tuple[Space, Arrays]]:
    kept = [place for place, network in enumerate(networks) if "class_means" in network.state]
    return [
        (Space(unit_length(features), state["class_means"], weights[place] / weights[kept].sum()), state)
        for place in kept
        for (_, features), state in [networks[place]]
        if features is not None
    ]


def _style(networks: Sequence[Network], weights: Shares, mix: Shares) -> float:
    """The move of the mean features that neither `mix` nor chance explains, over the classes' scatter."""
    styles = []
    for (rows, means, weight), state in _with_features(networks, weights):
        moved = np.sum((rows.mean(axis=0) - mix @ means) ** 2)
        by_chance = state["within"] * (1 / len(rows) + np.sum(mix**2 / np.maximum(state["counts"], 1)))
        styles.append(weight * np.sqrt(max(moved - by_chance, 0) / state["between"]))
    return float(sum(styles)) if styles else np.inf


def _stray_scatter(space: Space, state: Arrays, mix: Shares, seed_mix: Shares) -> float:
    """The scatter around the class means beyond what `mix` and chance explain, for each moved image."""
    rows, means = space.rows, space.class_means[mix > _RAREST / len(mix)]
    squares = np.sum(rows**2, axis=1) + np.min(np.sum(means**2, axis=1) - 2 * rows @ means.T, axis=1)
    variance = state["scatter_variance"] * (1 / len(rows) + np.sum(mix**2 / np.maximum(state["counts"], 1)))
    added = squares.mean() - mix @ state["scatter"] - NORMAL_QUANTILE * np.sqrt(variance)
    return float(max(added, 0) / (state["within"] * np.abs(mix - seed_mix).sum() / 2 + 1e-9))
