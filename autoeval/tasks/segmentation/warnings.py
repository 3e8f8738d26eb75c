"""Warnings about a segmenter on its seed set, and about its targets."""

from collections.abc import Iterator, Sequence

import numpy as np

from autoeval.core.errors import InputError, Notice, listed
from autoeval.data.masks import Annotations
from autoeval.representations.masks import MASK_SIGNALS, PREDICTED_AREA, CleanMasks
from autoeval.tasks.inputs import Target

_LOW_DICE = 0.3
# Another order of the classes must add this much to their Dice, to count as the better one.
_LEAST_GAIN = 0.4

_SMALLEST_TARGET = 5
# A label's predicted area gets a warning if it is this many times more, or less, than the annotated one.
_AREA_FACTOR = 3


def check_seed_masks(clean: CleanMasks, names: Sequence[str]) -> Iterator[Notice]:
    _require_best_order(np.asarray(clean.seed.pixels).argmax(axis=3), clean.labels, names)
    dice_by_label = zip(clean.scored, clean.value, strict=True)
    if low := [f"{dice:.2f} for {names[label]}" for label, dice in dice_by_label if dice < _LOW_DICE]:
        yield Notice(
            "low_seed_accuracy",
            f"On the annotated images, the model's Dice is only {listed(low)}. Check the order of the "
            "classes, that each mask is its image's, and the preprocessing: the model gets RGB or grey "
            "images in 0..1, with channels last.",
        )


def check_mask_target(target: Target, scored: dict[str, int]) -> Iterator[Notice]:
    """Yields a target's warnings. `scored` maps each class but the background to its index."""
    if target.images < _SMALLEST_TARGET:
        yield Notice(
            "small_target",
            f"The target has only {target.images} of the {_SMALLEST_TARGET} or more images that an estimate "
            "needs: a label that is absent from them looks as if the model had missed it.",
        )
    if unknown := [name for label, name in enumerate(scored) if label not in target.learned]:
        yield Notice(
            "missing_classes",
            f"Too few annotated images have {listed(unknown)}, which the estimate leaves out.",
        )
    yield from target.distance_warnings
    predicted = target.row[MASK_SIGNALS.name][..., PREDICTED_AREA].mean(axis=0)
    annotated = target.seed_class_mix[list(scored.values())]
    if odd := [
        f"{name} on {area:.2%} of the pixels, against {usual:.2%}"
        for label, (name, area, usual) in enumerate(zip(scored, predicted, annotated, strict=True))
        if label in target.learned and not usual / _AREA_FACTOR <= area <= usual * _AREA_FACTOR
    ]:
        yield Notice(
            "class_mix",
            f"The model marks {'; '.join(odd[:5])} in the annotated images. If the target really has that "
            "much, the estimate may be too low.",
        )


def _require_best_order(predicted: Annotations, masks: Annotations, names: Sequence[str]) -> None:
    from scipy.optimize import linear_sum_assignment  # slow to import, and only `fit` needs it

    count = len(names)
    pairs = (predicted * count + masks)[masks < count]
    shared = np.bincount(pairs, minlength=count**2).reshape(count, count)
    dice = 2 * shared / np.maximum(shared.sum(axis=0) + shared.sum(axis=1, keepdims=True), 1)
    order = linear_sum_assignment(dice + _LEAST_GAIN * np.eye(count), maximize=True)[1]
    moved = np.flatnonzero(order != np.arange(count))
    if len(moved) and dice[moved, order[moved]].min() > _LOW_DICE:
        better = listed([names[index] for index in order], 100)
        raise InputError(
            f"The model fits the masks much better if its outputs stand for {better}. Give `classes` or "
            "--classes in the outputs' order, each with its value in the masks, as in 2=vein,1=artery."
        )
