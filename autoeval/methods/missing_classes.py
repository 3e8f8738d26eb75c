"""The classes that a seed set lacks, whether by design or because it is a small sample of many classes.

Good and Turing's rule tells the two apart: new images fall in missing classes about as often as seed images
are alone in theirs. No second opinion has learned those classes, so the model alone speaks for them.
"""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from autoeval.core.arrays import softmax
from autoeval.core.storage import Arrays
from autoeval.methods.class_mix import FLOOR, Probabilities, Shares, em_label_shift, normalised, with_mix
from autoeval.methods.intervals import NORMAL_QUANTILE

# The rule of three: a class of which more images are expected is missed in under 5% of samples.
_MOST_EXPECTED = 3


def missing_mass(counts: Shares) -> float:
    """The most that missing classes may have of new images, given the seed set's images in each class."""
    missing, alone, pairs = (np.count_nonzero(counts == images) for images in range(3))
    expected = alone and alone + NORMAL_QUANTILE * math.sqrt(alone + 2 * pairs)
    return float(min(expected, _MOST_EXPECTED * missing) / counts.sum())


def with_missing_classes(
    tables: Sequence[Probabilities],
    log_likelihoods: Float[np.ndarray, "n k"],
    state: Arrays,
    shifted: float,
    steps: int,
) -> Sequence[Probabilities]:
    """Gives the missing classes their share of each image, in `tables` that have only the seed set's classes.

    `state` is the model's from `calibrate_network`. `shifted` runs from 0 to 1, as in a `Reading`.
    """
    if not (most := missing_mass(counts := state["counts"])):
        return tables
    likelihoods, is_missing = softmax(log_likelihoods) + FLOOR, counts == 0
    mixes = np.stack([counts / counts.sum(), is_missing / is_missing.sum()], axis=1)
    shares = em_label_shift(likelihoods @ mixes, np.array([0.5, 0.5]), steps)
    missing = normalised(likelihoods * (mixes @ shares)) * is_missing
    # A part of a target may hold as many of their images as a larger set would.
    gathered = max(1, float(state.get("missing_in_part", 0)) / most)
    # A class that the seed set never drew is rare, so a model that keeps predicting it has collapsed.
    most_images = _MOST_EXPECTED / math.log1p(counts.sum() / (gathered * len(missing)))
    missing *= most_images / np.maximum(missing.sum(axis=0), most_images)
    found, most = missing.sum(axis=1), gathered * most
    if found.mean() > most:
        held = with_mix(np.stack([1 - found, found], axis=1) + FLOOR, np.array([1 - most, most]))
        missing *= held[:, 1:] / (found[:, None] + FLOOR)
    # A shift leaves the model too sure, so it then counts as often as a second draw from it would agree.
    missing = (missing * missing.max(axis=1, keepdims=True) ** shifted).astype(likelihoods.dtype)
    known = 1 - missing.sum(axis=1, keepdims=True)
    return [table * known + missing for table in tables]
