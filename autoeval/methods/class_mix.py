"""Reads a set's class mix from its images, and holds their class probabilities to a mix.

These run on the host, since a compiled step would have to be compiled again for each size of target.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from autoeval.core.arrays import softmax
from autoeval.methods.intervals import NORMAL_QUANTILE
from autoeval.methods.tuning import Tuning

Probabilities = Float[np.ndarray, "n k"]
Shares = Float[np.ndarray, " k"]
MixSource = Literal["given", "labels", "estimated", "assumed"]

# No class is ever ruled out by a network, so that a known mix can overrule it.
FLOOR = 1e-7
_TINY = 1e-30
# Sinkhorn's scaling stops once this share of the images is in the wrong class.
_TOLERANCE = 1e-3
_MOST_STEPS = 1000


def normalised(weights: Float[np.ndarray, "n k"]) -> Probabilities:
    return weights / (weights @ np.ones(weights.shape[1], weights.dtype))[:, None]


def _per_weight(likelihoods: Probabilities, weights: Shares) -> Shares:
    """The mix that the likelihoods have under these class weights, divided by the weights."""
    return (1 / (likelihoods @ weights + _TINY)) @ likelihoods / len(likelihoods) + _TINY


def with_mix(likelihoods: Probabilities, mix: Shares, steps: int = _MOST_STEPS) -> Probabilities:
    """Sinkhorn's scaling: reweights the classes until the mean of the probabilities is `mix`."""
    weights = mix = mix.astype(likelihoods.dtype)
    for _ in range(steps):
        found = _per_weight(likelihoods, weights)
        if np.abs(found * weights - mix).sum() < _TOLERANCE:
            break
        weights = mix / found
        weights /= weights.max()
    return normalised(likelihoods * weights)


def em_label_shift(likelihoods: Probabilities, mix: Shares, steps: int) -> Shares:
    """The likeliest mix if the classes keep their looks, by the EM steps of Saerens and others (2002)."""
    mix = mix.astype(likelihoods.dtype)
    for _ in range(steps):
        mix = mix * _per_weight(likelihoods, mix)
    return mix


def class_weights(
    probabilities: Probabilities, counts: Shares, strength: float, steps: int, worth: Any = 1
) -> Shares:
    """The class weights that best explain some images' labels, of which `counts` are in each class.

    Each weight has a gamma prior with mean 1, which is worth `strength` images. `worth` is each image's.
    """
    weights = np.ones(len(counts), probabilities.dtype)
    for _ in range(steps):
        expected = (worth / (probabilities @ weights)) @ probabilities
        weights = ((counts + strength) / (expected + strength)).astype(weights.dtype)
    return weights


def beyond_chance(
    mix: Shares, as_found: Probabilities, prior: Shares, prior_images: float = np.inf
) -> Shares:
    """Allows for the set's own mix differing by chance, since a mix is a prior and no quota.

    `as_found` are the probabilities under a `prior`, which was counted on `prior_images`. The result lies
    between `mix` and their mean, by James and Stein's factor: the part of their gap to it that is chance.
    """
    found, occurs = as_found.mean(axis=0), prior > 0
    images = 1 / (1 / len(as_found) + 1 / prior_images)
    chi_squared = images * np.sum((found - prior)[occurs] ** 2 / prior[occurs], dtype=float)
    # The mean of unsure probabilities varies less than a count does.
    chi_squared /= (
        min(1, np.sum((as_found - prior) ** 2) / len(as_found) / max(1 - prior @ prior, _TINY)) + _TINY
    )
    freedom = int(occurs.sum()) - 1
    by_chance = freedom + NORMAL_QUANTILE * (2 * freedom) ** 0.5
    return mix + min(1, by_chance / (float(chi_squared) + _TINY)) * (found - mix)


class Space(NamedTuple):
    """A network's features for a set, its class means on the seed set, and its weight among the networks."""

    rows: Float[np.ndarray, "n d"]
    class_means: Float[np.ndarray, "k d"]
    weight: float = 1


def clustered(spaces: Sequence[Space], shares: Probabilities, tuning: Tuning) -> Probabilities:
    """EM steps for a mixture of Gaussians with one component for each class, which start from `shares`."""
    centred = [space.rows - space.rows.mean(axis=0) for space in spaces]
    variances = [np.vdot(rows, rows) / len(rows) + 1e-6 for rows in centred]
    for _ in range(tuning.probe_em_steps):
        mix = shares.mean(axis=0)
        logits = np.log(mix + 1e-6)
        for (_, class_means, weight), rows, variance in zip(spaces, centred, variances, strict=True):
            # One imaginary image at the set's mean keeps a nearly empty class from centring on a single one.
            centres = shares.T @ rows / (len(rows) * mix[:, None] + 1)
            # A shift moves the class means together, and shrinks the distances between them.
            anchors = class_means - mix @ class_means
            shrinkage = mix @ np.sum(centres * anchors, axis=1) / (mix @ np.sum(anchors**2, axis=1) + 1e-9)
            centres += tuning.probe_anchoring * (shrinkage * anchors - centres)
            closeness = (2 * (rows @ centres.T) - np.sum(centres**2, axis=1)) / variance
            logits = logits + float(weight) * tuning.probe_sharpness * closeness
        shares = softmax(logits)
    return shares
