"""Checks a classifier's predictions: on the seed set, under each op's label rule, and on a target."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from autoeval.core.errors import InputError, Notice, listed
from autoeval.core.loops import track
from autoeval.core.storage import Arrays
from autoeval.metaset.representation import Clean
from autoeval.models.model import Model
from autoeval.shifts.ops.geometry import LONGEST_PERIOD
from autoeval.shifts.sampler import Sampler
from autoeval.shifts.steps import Step

# A working model is expected to get at least this share of the way from chance to 100%.
_LEAST_LEAD = 0.4

# With fewer images, another order of the classes can fit better by chance.
_FEWEST_IMAGES_FOR_A_CLASS = 5
_LEAST_GAIN = 0.1
_MOST_LISTED = 100
# Classes have changed places if another order gets this many times as many right, and chance rarely does so.
_LEAST_FACTOR, _RARELY = 3, 0.02


def check_seed_outputs(clean: Clean, names: Sequence[str] | None, names_assumed: bool) -> Iterator[Notice]:
    predicted, classes = np.asarray(clean.seed.logits).argmax(axis=1), len(clean.class_mix)
    yield from check_predictions(predicted, clean.labels, classes, names, names_assumed)
    if missing := [names[k] if names else str(k) for k in range(classes) if not clean.class_mix[k]]:
        lack = f"lack some of the model's classes: {listed(missing)}"
        if len(missing) > classes / 2:
            lack = f"have only {classes - len(missing):,} of the model's {classes:,} classes"
        yield Notice(
            "missing_classes",
            f"The labelled images {lack}. Estimates are too low for a target in which the others are common.",
        )


def check_predictions(
    predicted: Int[np.ndarray, " n"],
    labels: Int[np.ndarray, " n"],
    classes: int,
    names: Sequence[str] | None,
    names_assumed: bool = False,
) -> Iterator[Notice]:
    right = float(np.mean(predicted == labels))
    opening = f"The model is right on only {right:.1%} of the labelled images"
    order, accuracy = _best_order(predicted, labels, classes)
    enough = len(labels) >= _FEWEST_IMAGES_FOR_A_CLASS * len(np.union1d(labels, predicted))
    expected = 1 / classes + _LEAST_LEAD * (1 - 1 / classes)
    is_better = enough and accuracy > max(right + _LEAST_GAIN, expected)
    if is_better or _have_changed_places(predicted, labels, order):
        named = names or list(map(str, range(classes)))
        better = f"stand for: {listed([named[index] for index in order], 100)}"
        if classes > _MOST_LISTED:
            moved = np.flatnonzero(order != np.arange(classes)).tolist()
            better = f"are named otherwise: {listed([f'{named[at]} as {named[order[at]]}' for at in moved])}"
        by = "with the classes in sorted order" if names_assumed else "by the names of its outputs"
        message = (
            f"{opening} {by}, but on {accuracy:.1%} if its outputs {better}. Give the order of the classes "
            "as `classes` or --classes."
        )
        if names_assumed:
            raise InputError(message)
        yield Notice("low_seed_accuracy", message)
    elif right < expected:
        yield Notice(
            "low_seed_accuracy",
            f"{opening}, and chance is {1 / classes:.1%}. Check the order of the classes and the "
            "preprocessing. A function gets RGB or grey images in 0..1, with channels last.",
        )


def _have_changed_places(
    predicted: Int[np.ndarray, " n"], labels: Int[np.ndarray, " n"], order: Int[np.ndarray, " k"]
) -> bool:
    """Whether the classes in some cycle of `order` are plainly taken for each other, however few they are."""
    from scipy.special import bdtr  # slow to import

    images, before, after = (
        np.bincount(labels[rows], minlength=len(order))
        for rows in (slice(None), predicted == labels, order[predicted] == labels)
    )
    moved = set(np.flatnonzero(order != np.arange(len(order))))
    while moved:
        cycle = [min(moved)]
        while order[cycle[-1]] != cycle[0]:
            cycle.append(order[cycle[-1]])
        moved -= set(cycle)
        # The order was chosen to fit, so each class's first image is no evidence.
        lost, gained = before[cycle].sum(), (after[cycle] - 1).clip(0).sum()
        # Most of the classes must gain, since a model that merely fails sends images one way.
        recall = np.quantile(after[cycle] / images[cycle].clip(1), 0.5, method="lower")
        if (
            recall > _LEAST_LEAD
            and gained >= _LEAST_FACTOR * lost
            and bdtr(lost, lost + gained, 0.5) < _RARELY
        ):
            return True
    return False


def _best_order(
    predicted: Int[np.ndarray, " n"], labels: Int[np.ndarray, " n"], classes: int
) -> tuple[Int[np.ndarray, " k"], float]:
    """Finds the matching of outputs to classes with the highest accuracy. Returns it and that accuracy."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and only `fit` needs it

    used = np.union1d(predicted, labels)
    counts = np.zeros((len(used), len(used)))
    np.add.at(counts, (np.searchsorted(used, predicted), np.searchsorted(used, labels)), 1)
    # Among equally good orders, the given one wins.
    outputs, best = linear_sum_assignment(counts + np.eye(len(used)) / (2 * len(used)), maximize=True)
    order = np.arange(classes)
    order[used] = used[best]
    return order, float(counts[outputs, best].sum() / len(labels))


_SMALLEST_TARGET = 100
_FEWEST_FOR_A_CLASS = 5
_MOST_IN_UNSEEN_CLASSES = _MOST_UNKNOWN = 0.05
# Warn if more than this share of predictions, beyond chance, would have to change to give the assumed mix.
_LARGEST_MIX_SHIFT = 0.25
# A class has collapsed under this share of its usual predictions, if chance does that so rarely to any class.
_COLLAPSED, _UNLIKELY = 1 / 3, 0.005


def check_target_size(count: int, quota: Float[np.ndarray, " k"] | None) -> Iterator[Notice]:
    """A method that holds the target to a `quota` for each class needs several images of each."""
    classes = 0 if quota is None else int(np.count_nonzero(quota))
    needed = max(_SMALLEST_TARGET, _FEWEST_FOR_A_CLASS * classes)
    if count < needed:
        yield Notice(
            "small_target",
            f"The target has only {count:,} of the {needed:,} or more images that an estimate needs: "
            "small sets look more shifted than they are.",
        )


def check_unseen_classes(row: Arrays, seed_mix: Float[np.ndarray, " k"], usual: Any) -> Iterator[Notice]:
    """`usual` is the share of such predictions that the estimate allows for, right or wrong."""
    if (share := row["class_mix"][seed_mix == 0].sum()) > usual + _MOST_IN_UNSEEN_CLASSES:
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
    source: str | None,
    has_second_opinion: bool = False,
) -> Iterator[Notice]:
    """`source` says whether the user has "given" the mix, or has asked for an "estimated" one."""
    if (
        source == "estimated"
        and not has_second_opinion
        and (shift := _shift_beyond_chance(prior, seed_mix, count))
    ):
        yield Notice(
            "class_mix",
            f"The class mix was estimated from the model's own predictions, and is far from the seed set's "
            f"({shift:.0%} of the images would have to move). If it is the model that fails, and not the mix "
            "that differs, the estimate is far too high.",
        )
    elif shift := _shift_beyond_chance(row["class_mix"], prior, count):
        advice = "If the true mix differs too, the estimate may be too low: give the target's class prior."
        if source == "given":
            advice = "If the given mix is right, at least that many are wrong."
        yield Notice(
            "class_mix",
            f"The predicted class mix is far from the assumed one ({shift:.0%} of predictions would have to "
            f"move). {advice}",
        )


def _shift_beyond_chance(
    found: Float[np.ndarray, " k"], expected: Float[np.ndarray, " k"], count: int
) -> float:
    """The share of the images that would have to change class, or 0 if it is too small to warn of."""
    shift = np.abs(found - expected).sum() / 2
    by_chance = np.sqrt(expected * (1 - expected) / count).sum() / 2
    return float(shift) if shift > _LARGEST_MIX_SHIFT + by_chance else 0


_CONFIDENT = 0.8
# A move is systematic if this share of a class makes it, and at least this many images.
_LEAST_SHARE = 0.6
FEWEST_MOVED = 8
# A failing model sends many classes to one, but a changed label moves only one class. So at most this share
# of the other classes' images may go to the same class.
_MOST_FROM_OTHERS = 0.15
TRIED_FOR_A_CLASS, FEWEST_TRIED, MOST_TRIED = 50, 500, 5000
_TRIED_IN_A_FIT = (48, 256)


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
    tried = int(np.clip(budget // max(trials, 1), *_TRIED_IN_A_FIT))
    return {move.op: str(move) for move in find_moves(sampler, model, tried, wanted) or () if move.mutual}


def _is_used(step: Step) -> bool:
    return bool(step.probability)


def _may_swap(step: Step) -> bool:
    """Whether an op could turn two classes into each other. The rest only distort or restyle an image."""
    return _is_used(step) and (step._built_in is None or step._built_in.may_swap)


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
                    strongest.get(key, move), move, key=lambda move: (move.mutual, move.share)
                )
    return list(strongest.values())


def _magnitudes(step: Step) -> list[float]:
    if step._is_turn:
        turns = range(round(step.low + 1e-6), round(step.high - 1e-6) + 1)[:LONGEST_PERIOD]
        return sorted({float(turn % LONGEST_PERIOD) for turn in turns} - {0})
    return sorted({step.low, step.high})


def _trial(
    sampler: Sampler, model: Model, step: int, magnitude: float, count: int
) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
    """Applies one step. Returns the labels that its rule gives, and the predictions (-1 if not confident)."""
    images, labels, _ = sampler.try_step(step, magnitude, count)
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
