"""Warns if the predictions on the seed set suggest wrong preprocessing or a wrong order of classes."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Int

from autoeval.core.errors import InputError, Notice, listed
from autoeval.representations.base import Clean

# A working model is expected to get at least this share of the way from chance to 100%.
_LEAST_LEAD = 0.4

# With fewer images, another order of the classes can fit better by chance.
_FEWEST_IMAGES_FOR_A_CLASS = 5
_LEAST_GAIN = 0.1
_MOST_LISTED = 100


def check_seed_outputs(clean: Clean, names: Sequence[str] | None, names_assumed: bool) -> Iterator[Notice]:
    predicted, classes = np.asarray(clean.seed.logits).argmax(axis=1), len(clean.class_mix)
    yield from check_predictions(predicted, clean.labels, classes, names, names_assumed)
    if missing := [names[k] if names else str(k) for k in range(classes) if not clean.class_mix[k]]:
        lack = f"lack some of the model's classes: {listed(missing)}"
        if len(missing) > classes / 2:
            lack = f"have only {classes - len(missing):,} of the model's {classes:,} classes"
        yield Notice(
            "missing_classes",
            f"The labelled images {lack}. Estimates are too low for a target that has the others.",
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
    if enough and accuracy > max(right + _LEAST_GAIN, expected):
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
