"""Reasons to doubt an estimate."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from autoeval.core.errors import Notice
from autoeval.core.storage import Arrays
from autoeval.estimators.coverage import remoteness
from autoeval.estimators.ensemble import set_scores
from autoeval.evaluator.state import Fitted

_SMALLEST_TARGET = 100
_FEWEST_FOR_A_CLASS = 5
_MOST_IN_UNSEEN_CLASSES = 0.05

# The share of predictions that would have to change class to give the assumed mix, beyond chance.
_LARGEST_MIX_SHIFT = 0.25


def doubt_target(
    fitted: Fitted, row: Arrays, count: int, expected: Float[np.ndarray, " k"]
) -> Iterator[Notice]:
    yield from doubt_size(count, expected)
    yield from doubt_unseen_classes(row, np.array(fitted.facts.seed_class_mix))
    columns = {name: value[None] for name, value in row.items()}
    yield from doubt_distance(
        fitted, row, remoteness(fitted.coverage, set_scores(columns)[0]) if fitted.coverage else 0
    )
    yield from doubt_class_mix(row, count, expected)


def doubt_distance(fitted: Fitted, row: Arrays, radii: float) -> Iterator[Notice]:
    """`radii` is the target's `remoteness`."""
    distance, farthest = row["fd"][0], fitted.metaset.columns["fd"].max()
    if distance > farthest:
        yield Notice(
            "outside_metaset",
            f"The target lies farther from the clean data than any sample set (Fréchet distance "
            f"{distance:.3g} against {farthest:.3g}), so the estimate is an extrapolation.",
        )
    elif radii > 1:
        yield Notice(
            "outside_metaset",
            "The model responds to the target unlike it does to any sample set, so the estimate is an "
            "extrapolation and the interval may be too narrow.",
        )


def doubt_size(count: int, expected: Float[np.ndarray, " k"]) -> Iterator[Notice]:
    needed = max(_SMALLEST_TARGET, _FEWEST_FOR_A_CLASS * int(np.count_nonzero(expected)))
    if count < needed:
        yield Notice(
            "small_target",
            f"The target has only {count:,} of the {needed:,} or more images that an estimate needs: "
            "small sets look more shifted than they are.",
        )


def doubt_unseen_classes(row: Arrays, seed_mix: Float[np.ndarray, " k"]) -> Iterator[Notice]:
    if (share := row["class_mix"][seed_mix == 0].sum()) > _MOST_IN_UNSEEN_CLASSES:
        yield Notice(
            "missing_classes",
            f"{share:.0%} of the predictions are of classes that the labelled images lack. If the target "
            "really has those classes, the estimate is too low.",
        )


def doubt_class_mix(row: Arrays, count: int, expected: Float[np.ndarray, " k"]) -> Iterator[Notice]:
    shift = np.abs(row["class_mix"] - expected).sum() / 2
    by_chance = np.sqrt(expected * (1 - expected) / count).sum() / 2
    if shift > _LARGEST_MIX_SHIFT + by_chance:
        yield Notice(
            "class_mix",
            f"The predicted class mix is far from the assumed one ({shift:.0%} of predictions would have to "
            "move). If the true mix differs too, the estimate may be too low: give the target's class prior.",
        )
