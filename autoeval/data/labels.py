"""Checks users' labels, and converts them to the indices of a model's logits."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from jaxtyping import Int, Shaped

from autoeval.core.errors import InputError, listed
from autoeval.data.images import as_array

Labels = Shaped[np.ndarray, " n"]

# What programs and spreadsheets write for a missing value.
MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null"}

# A number or a WordNet id in front of a class's name.
_NUMBERING = re.compile(r"^(\d+|n\d{8})[ ._:-]+(?=[^\W\d])")


def checked_labels(labels: Any, count: int) -> Labels:
    """Checks that there is one whole number or class name for each of `count` images."""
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
    """Returns the classes that occur, sorted. If all are numbers, they are sorted by value."""
    names = [str(name) for name in np.unique(labels)]
    return tuple(sorted(names, key=int) if _all_numbers(names) else names)


def class_indices(labels: Labels, classes: int, names: Sequence[str] | None) -> Int[np.ndarray, " n"]:
    """Returns the index of each label's logit.

    If the model has class `names`, labels are matched by name. A class that the labels lack then does not
    shift the indices of the others.
    """
    distinct, position = np.unique(labels, return_inverse=True)
    given = [str(label) for label in distinct]
    if names is not None:
        exact = {name: index for index, name in enumerate(names)}
        by_key, by_part, by_synonym = (
            _unambiguous(names, keys) for keys in (lambda name: {label_key(name)}, _parts_of, _synonyms_of)
        )

        def index_of(label: str) -> int | None:
            key = label_key(label)
            tried = exact.get(label), by_key.get(key), by_part.get(key), by_key.get(_NUMBERING.sub("", key))
            spaced = _spaced(key)
            loosely = by_part.get(spaced), by_synonym.get(spaced)
            return next((index for index in (*tried, *loosely) if index is not None), None)

        matched = list(map(index_of, given))
        unknown = [label for label, index in zip(given, matched, strict=True) if index is None]
        if not unknown:
            return np.array(matched, np.int32)[position]
        if _all_numbers(names) or not _all_numbers(given):
            raise InputError(
                f"The labels include {listed(unknown)}, which the model was not trained on. "
                f"Its classes are {listed(names)}."
            )
    if not _all_numbers(given):
        raise InputError(
            f"The labels are names ({listed(given)}), and the model does not say which logit is which. "
            f"Give its {classes} classes in the order of its logits, as `classes` or --classes."
        )
    indices = np.array([int(label) for label in given])
    if indices.min() < 0 or indices.max() >= classes:
        hint = " If they count from 1, subtract 1." if indices.min() > 0 and indices.max() == classes else ""
        raise InputError(
            f"The labels run from {indices.min()} to {indices.max()}, but the model has {classes} classes, "
            f"0 to {classes - 1}.{hint}"
        )
    return indices.astype(np.int32)[position]


def _unambiguous(names: Sequence[str], keys_of: Callable[[str], set[str]]) -> dict[str, int]:
    """Returns the index for each key that only one of the names has."""
    pairs = [(key, index) for index, name in enumerate(names) for key in keys_of(name)]
    uses = Counter(key for key, _ in pairs)
    return {key: index for key, index in pairs if uses[key] == 1}


def _parts_of(name: str) -> set[str]:
    """What else a class may be called, if it is listed as in "n01440764 tench, Tinca tinca" or "001.wren"."""
    key = label_key(name)
    bare = _NUMBERING.sub("", key)
    return {bare, bare.partition(",")[0], *re.findall(r"^n\d{8}\b", key)}


def _synonyms_of(name: str) -> set[str]:
    return {_spaced(each) for each in _NUMBERING.sub("", label_key(name)).split(",")}


def _spaced(key: str) -> str:
    """A folder's name often has underscores for spaces."""
    return key.replace("_", " ").strip()


def assumed_names(labels: Labels, classes: int) -> tuple[str, ...] | None:
    """Guesses a model's class names from the labels, if these name as many classes as the model has.

    The names are taken in sorted order, as torchvision and Keras do with class folders.
    """
    names = class_names(labels)
    return names if len(names) == classes and not _all_numbers(names) else None


def checked_names(names: Any, classes: int) -> tuple[str, ...]:
    if isinstance(names, str) or np.ndim(names) != 1:
        raise InputError(f"classes must be a list of names in the order of the logits; got {names!r}.")
    names = tuple(unicodedata.normalize("NFC", str(name)) for name in names)
    if len(names) != classes:
        raise InputError(f"The model has {classes} classes, but {len(names)} are named: {listed(names)}.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Each class needs a name of its own; {listed(repeated)} is given twice.")
    return names


def plain_label(cell: str) -> str:
    """Normalises a label's text. A spreadsheet may write 3 as 3.0 or 3,00, and NumPy as 3.000e+00."""
    digits = unicodedata.normalize("NFKC", cell)
    if re.fullmatch(r"[-+]?\d([.,]\d+)?[eE][-+]\d\d", digits):
        # A number with fewer digits than its exponent needs was rounded, so it is left as it is.
        written = Decimal(digits.replace(",", "."))
        digits = f"{written:f}" if int(written.as_tuple().exponent) <= 0 else digits
    whole = re.fullmatch(r"\+?(-?\d+)(?:[.,]0+)?", digits)
    return whole[1] if whole else unicodedata.normalize("NFC", cell)


def label_key(label: str) -> str:
    """Returns a key for comparing labels, which ignores case, spacing and leading zeros."""
    key = " ".join(unicodedata.normalize("NFKC", plain_label(label.strip())).casefold().split())
    return key.lstrip("0") or "0" if key.isdecimal() else key


def _all_numbers(names: Sequence[str]) -> bool:
    return all(name.removeprefix("-").isdecimal() for name in names)


def is_background(name: str) -> bool:
    return re.sub(r"[\W_]+", " ", name).strip().casefold() in ("background", "bg")


def background_of(names: tuple[str, ...]) -> int:
    """Returns the index of the background class or, if there is none, the index for ignored pixels.

    Padding, and the pixels that an op uncovers, get this label.
    """
    return next((at for at, name in enumerate(names) if is_background(name)), len(names))
