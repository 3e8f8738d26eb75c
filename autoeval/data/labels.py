"""From the labels that users have to the indices of a model's logits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int, Shaped

from autoeval.data.images import as_array
from autoeval.errors import InputError

Labels = Shaped[np.ndarray, " n"]


def checked_labels(labels: Any, count: int) -> Labels:
    """One whole number or class name for each of `count` images."""
    if labels is None:
        raise InputError("The images have no labels, and this step needs them.")
    array = as_array(labels, "The labels")
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        hint = " For one-hot labels, take argmax(axis=1)." if array.ndim == 2 else ""
        raise InputError(f"The labels must have one value for each image; got shape {array.shape}.{hint}")
    if len(array) != count:
        raise InputError(f"There are {count:,} images but {len(array):,} labels.")
    if array.dtype.kind == "O":
        array = as_array(array.tolist(), "The labels")
    if array.dtype.kind in "US":
        return array.astype(str)
    if array.dtype.kind not in "biuf" or not (np.isfinite(array) & (array == np.floor(array * 1.0))).all():
        raise InputError("The labels must be whole numbers or class names; some are missing or fractional.")
    return array.astype(np.int64)


def class_names(labels: Labels) -> tuple[str, ...]:
    """The classes that occur, sorted; by value where all are numbers."""
    names = [str(name) for name in np.unique(labels)]
    return tuple(sorted(names, key=int) if _all_numbers(names) else names)


def class_indices(labels: Labels, classes: int, names: Sequence[str] | None) -> Int[np.ndarray, " n"]:
    """Match labels by name where the model has `names`, so that a missing class moves no other."""
    found, position = np.unique(labels, return_inverse=True)
    given = [str(label) for label in found]
    if names is not None and set(given) <= set(names):
        return np.array([names.index(label) for label in given], np.int32)[position]
    if names is not None and (_all_numbers(names) or labels.dtype.kind == "U"):
        unknown = [label for label in given if label not in names]
        raise InputError(
            f"The labels include {_listed(unknown)}, which the model was not trained on. "
            f"Its classes are {_listed(names)}."
        )
    if not _all_numbers(given):
        raise InputError(
            f"The labels are names ({_listed(given)}), and the model does not say which logit is which. "
            f"Pass each label as its logit's index, 0 to {classes - 1}."
        )
    indices = np.array([int(label) for label in given])
    if indices.min() < 0 or indices.max() >= classes:
        hint = " If they count from 1, subtract 1." if indices.min() > 0 and indices.max() == classes else ""
        raise InputError(
            f"The labels run from {indices.min()} to {indices.max()}, but the model has {classes} classes, "
            f"0 to {classes - 1}.{hint}"
        )
    return indices.astype(np.int32)[position]


def _all_numbers(names: Sequence[str]) -> bool:
    return all(name.removeprefix("-").isdecimal() for name in names)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
