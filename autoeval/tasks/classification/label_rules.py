"""Finds ops under which confident predictions move from one class to another, against the op's rule."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from autoeval.core.progress import track
from autoeval.models.model import Model
from autoeval.shifts.ops import Op
from autoeval.shifts.sampler import SMALL_DRAW, Sampler
from autoeval.shifts.step import Step
from autoeval.shifts.turns import LONGEST_PERIOD

_CONFIDENT = 0.8
# A move is systematic if this share of a class makes it, and at least this many images.
_LEAST_SHARE = 0.6
FEWEST_MOVED = 8
# A failing model sends many classes to one, but a changed label moves only one class. So at most this share
# of the other classes' images may go to the same class.
_MOST_FROM_OTHERS = 0.15
TRIED_FOR_A_CLASS, FEWEST_TRIED, MOST_TRIED = 50, 500, 5000

_REVERSING = ("invert", "recolour", "rotation", "tilt")


@dataclass(frozen=True)
class Move:
    """A finding of `check_recipe`: under one op, the predictions for one class move to another class.

    Attributes:
        op: The op's name.
        magnitude: The magnitude at which the op was tried.
        source: The class that the images should have, according to the op's label rule.
        target: The class that the model confidently predicts instead.
        share: The share of the `images` that moved, from 0 to 1.
        images: How many images of the class `source` were counted.
        mutual: Whether the classes swap, or move in a cycle. A model that merely fails rarely does that.
    """

    op: str
    magnitude: float
    source: str
    target: str
    share: float
    images: int
    mutual: bool

    def __str__(self) -> str:
        return (
            f"{self.op} at {self.magnitude:g} turns {self.source} into {self.target} "
            f"({self.share:.0%} of {self.images:,} images)"
        )


def find_swaps(sampler: Sampler, model: Model, budget: int) -> dict[str, str]:
    """Describes the ops under which classes swap, using about `budget` images in all.

    One-way moves do not count, since a recipe is meant to make the model fail.
    """
    # Under a recipe with a bank, trying every op would take half as long again as the bank itself.
    wanted = _may_swap if sampler.recipe.shifts else _is_used
    trials = sum(len(_magnitudes(step)) for step in sampler.recipe.steps if wanted(step))
    tried = int(np.clip(budget // max(trials, 1), 2 * SMALL_DRAW, FEWEST_TRIED))
    return {each.op: str(each) for each in find_moves(sampler, model, tried, wanted) or () if each.mutual}


def _is_used(step: Step) -> bool:
    return bool(step.probability)


def _may_swap(step: Step) -> bool:
    """Whether an op could turn two classes into each other. The rest only distort or restyle an image."""
    return _is_used(step) and (isinstance(step.op, Op) or step._is_turn or step.op in _REVERSING)


def find_moves(
    sampler: Sampler, model: Model, count: int, wanted: Callable[[Step], bool] = _is_used
) -> list[Move] | None:
    """Returns each op's strongest moves, or None if too few of `count` images are confidently right."""
    count = min(count, len(sampler.source.order))
    places = np.asarray(sampler.source.order)[:count]
    labels, predicted = _trial(sampler, model, -1, 0, count)
    sure = (predicted == labels) & np.isin(np.arange(count), np.unique(places, return_index=True)[1])
    if np.bincount(labels[sure], minlength=1).max() < FEWEST_MOVED:
        return None
    names = model.class_names or [str(index) for index in range(model.classes)]
    strongest: dict[tuple[str, str, str], Move] = {}
    steps = [(index, step) for index, step in enumerate(sampler.recipe.steps) if wanted(step)]
    for index, step in track(steps, "Checking the label rules"):
        for magnitude in _magnitudes(step):
            expected, predicted = _trial(sampler, model, index, magnitude, count)
            for source, target, share, images, mutual in _systematic(expected[sure], predicted[sure]):
                key = step.operation.name, names[source], names[target]
                move = Move(key[0], magnitude, key[1], key[2], share, images, mutual)
                strongest[key] = max(
                    strongest.get(key, move), move, key=lambda each: (each.mutual, each.share)
                )
    return list(strongest.values())


def _magnitudes(step: Step) -> list[float]:
    if step._is_turn:
        turns = range(round(step.low + 1e-6), round(step.high - 1e-6) + 1)[:LONGEST_PERIOD]
        return sorted({float(each % LONGEST_PERIOD) for each in turns} - {0})
    return sorted({step.low, step.high})


def _trial(
    sampler: Sampler, model: Model, step: int, magnitude: float, count: int
) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
    """Applies one step. Returns the labels that its rule gives, and the predictions (-1 if not confident)."""
    drawn = [sampler.try_step(step, magnitude, start) for start in range(0, count, SMALL_DRAW)]
    images, labels = (np.concatenate(each)[:count] for each in zip(*drawn, strict=True))
    size = model.batch_size
    batches = np.resize(images, (-(-count // size), size, *images.shape[1:]))
    logits = np.concatenate([model.run(batch).logits for batch in batches])[:count]
    confident = np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1) <= 1 / _CONFIDENT
    return labels, np.where(confident, logits.argmax(axis=1), -1)


def _systematic(
    expected: Int[np.ndarray, " n"], predicted: Int[np.ndarray, " n"]
) -> list[tuple[int, int, float, int, bool]]:
    """Returns the systematic moves, each as (source, target, share, images, mutual)."""
    moves = {}
    pairs, counts = np.unique(np.stack([expected, predicted]), axis=1, return_counts=True)
    for (source, target), count in zip(pairs.T.tolist(), counts.tolist(), strict=True):
        if target in (-1, source) or count < FEWEST_MOVED:
            continue
        images, others = (
            int(np.sum(expected == source)),
            predicted[(expected != source) & (expected != target)],
        )
        if count >= _LEAST_SHARE * images and np.sum(others == target) <= _MOST_FROM_OTHERS * len(others):
            moves[source] = (target, count / images, images)

    def comes_back(start: int) -> bool:
        path = [start]
        while path[-1] in moves and len(path) <= len(moves):
            path.append(moves[path[-1]][0])
        return start in path[1:]

    return [(source, *move, comes_back(source)) for source, move in moves.items()]
