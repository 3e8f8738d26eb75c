"""Warnings about the size of a classifier's target, and about its predicted classes."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from autoeval.core.errors import Notice, listed
from autoeval.core.storage import Arrays
from autoeval.representations.agreement import COMPANION_AGREEMENT
from autoeval.representations.encoder_signals import ENCODER_SIGNALS

_SMALLEST_TARGET = 100
_FEWEST_FOR_A_CLASS = 5
_MOST_IN_UNSEEN_CLASSES = _MOST_UNKNOWN = 0.05
# Warn if more than this share of predictions, beyond chance, would have to change to give the assumed mix.
_LARGEST_MIX_SHIFT = 0.25
# A class has collapsed under this share of its usual predictions, if chance does that so rarely to any class.
_COLLAPSED, _UNLIKELY = 1 / 3, 0.005


def check_target_size(count: int, expected: Float[np.ndarray, " k"]) -> Iterator[Notice]:
    needed = max(_SMALLEST_TARGET, _FEWEST_FOR_A_CLASS * int(np.count_nonzero(expected)))
    if count < needed:
        yield Notice(
            "small_target",
            f"The target has only {count:,} of the {needed:,} or more images that an estimate needs: "
            "small sets look more shifted than they are.",
        )


def check_unseen_classes(row: Arrays, seed_mix: Float[np.ndarray, " k"]) -> Iterator[Notice]:
    if (share := row["class_mix"][seed_mix == 0].sum()) > _MOST_IN_UNSEEN_CLASSES:
        yield Notice(
            "missing_classes",
            f"{share:.0%} of the predictions are of classes that the labelled images lack. If the target "
            "really has those classes, the estimate is too low.",
        )


def check_unknown_classes(share: float | None) -> Iterator[Notice]:
    if share is not None and share > _MOST_UNKNOWN:
        yield Notice(
            "unknown_classes",
            f"{share:.0%} of the images seem to belong to none of the model's classes, and count as wrong. "
            "There may be more, since those that resemble a known class go unnoticed.",
        )


def check_collapse(
    row: Arrays,
    count: int,
    prior: Float[np.ndarray, " k"],
    seed_recall: Sequence[float],
    names: Sequence[str],
) -> Iterator[Notice]:
    """Names the classes that are predicted far less often than they would be rightly, if nothing changed."""
    from scipy.special import bdtr  # slow to import

    shares = row["class_mix"].astype(float)
    expected = np.clip(prior * np.array(seed_recall), 0, 1)
    by_chance = bdtr(np.rint(shares * count), count, expected) * np.count_nonzero(prior)
    collapsed = np.flatnonzero((shares < _COLLAPSED * expected) & (by_chance < _UNLIKELY))
    described = [
        f"{names[k]} ({shares[k]:.1%} of the predictions, where {prior[k]:.1%} are expected)"
        for k in collapsed[np.argsort((shares - expected)[collapsed], kind="stable")]
    ]
    if described:
        subject, them = ("A class has", "it") if len(described) == 1 else ("Classes have", "them")
        yield Notice(
            "class_collapse",
            f"{subject} collapsed: {listed(described, 5)}. Either the model no longer "
            f"recognises {them}, or the target has few such images.",
        )


def check_class_mix(
    row: Arrays,
    count: int,
    prior: Float[np.ndarray, " k"],
    seed_mix: Float[np.ndarray, " k"],
    is_estimated: bool,
) -> Iterator[Notice]:
    has_second_opinion = ENCODER_SIGNALS.name in row or COMPANION_AGREEMENT.name in row
    if is_estimated and not has_second_opinion and (shift := _shift_beyond_chance(prior, seed_mix, count)):
        yield Notice(
            "class_mix",
            f"The class mix was estimated from the model's own predictions, and is far from the seed set's "
            f"({shift:.0%} of the images would have to move). If it is the model that fails, and not the mix "
            "that differs, the estimate is far too high.",
        )
    elif shift := _shift_beyond_chance(row["class_mix"], prior, count):
        yield Notice(
            "class_mix",
            f"The predicted class mix is far from the assumed one ({shift:.0%} of predictions would have to "
            "move). If the true mix differs too, the estimate may be too low: give the target's class prior.",
        )


def _shift_beyond_chance(
    found: Float[np.ndarray, " k"], expected: Float[np.ndarray, " k"], count: int
) -> float:
    """The share of the images that would have to change class, or 0 if it is too small to warn of."""
    shift = np.abs(found - expected).sum() / 2
    by_chance = np.sqrt(expected * (1 - expected) / count).sum() / 2
    return float(shift) if shift > _LARGEST_MIX_SHIFT + by_chance else 0
