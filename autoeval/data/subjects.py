"""Each image's subject, such as a patient, and the division of subjects into training and test roles."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from autoeval.core.errors import InputError
from autoeval.data.images import Indices, as_array
from autoeval.data.labels import MISSING, label_key, plain_label

Names = Shaped[np.ndarray, " n"]

_SEPARATOR = "\x1f"
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d")


@dataclass(frozen=True, eq=False)
class Subjects:
    """Each image's subject, identified by a collection and a name. Both are text, and empty if unknown.

    `origin` tells the user where they were read from.
    """

    collections: Names
    names: Names
    origin: str = "`groups`"

    def __getitem__(self, rows: Any) -> "Subjects":
        return Subjects(self.collections[rows], self.names[rows], self.origin)

    @property
    def recorded(self) -> Bool[np.ndarray, " n"]:
        return self.names != ""

    @property
    def is_local(self) -> Bool[np.ndarray, " n"]:
        """Whether a subject is only a number, which identifies it only within its own data set."""
        return (self.collections == "") & np.char.isdecimal(np.char.lstrip(self.names, "-"))

    @cached_property
    def subject_ids(self) -> Int[np.ndarray, " n"]:
        """Numbers the subjects in order of appearance. An image without a subject gets its own number."""
        _, first, places = np.unique(self.keys, return_index=True, return_inverse=True)
        return np.unique(np.where(self.recorded, first[places], np.arange(len(places))), return_inverse=True)[
            1
        ]

    @cached_property
    def keys(self) -> Names:
        collections, names = (_for_each(label_key, array) for array in (self.collections, self.names))
        return np.char.add(np.char.add(collections, _SEPARATOR), names)


def checked_subjects(groups: Any, count: int, collections: Any = None) -> Subjects:
    """Checks that `groups` has a subject, or a (collection, subject) pair, for each of `count` images."""
    array = as_array(groups, "The groups")
    if array.ndim == 2 and array.shape[1] in (1, 2):
        array, collections = array[:, -1], array[:, 0] if array.shape[1] == 2 else collections
    if array.shape != (count,):
        raise InputError(
            f"The groups must have a subject, or a (collection, subject) pair, for each of the {count:,} "
            f"images; got shape {array.shape}."
        )
    collections = as_array("" if collections is None else collections, "The collections")
    if collections.shape not in ((), (1,), (count,)):
        raise InputError(f"There are {count:,} images, but the collections have shape {collections.shape}.")
    return Subjects(_as_names(np.broadcast_to(collections, count)), _as_names(array))


def effective_count(subject_ids: Int[np.ndarray, " n"]) -> float:
    """Returns Kish's effective number of subjects.

    It is the number of subjects if all have equally many images, and less if some outweigh others.
    """
    return len(subject_ids) ** 2 / float(np.sum(np.bincount(subject_ids).astype(float) ** 2))


def _as_names(values: np.ndarray) -> Names:
    text = np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values.astype(str)
    return _for_each(_as_name, text)


def _as_name(text: str) -> str:
    text = plain_label(text.strip())
    if _ROUNDED.fullmatch(text):
        raise InputError(
            f"The subject {text} is a long number that a spreadsheet rounded, so it may stand for several. "
            "Format the column as text."
        )
    return "" if text.casefold() in {*MISSING, "none", "<na>"} else text


def _for_each(function: Any, names: Names) -> Names:
    distinct, places = np.unique(names, return_inverse=True)
    return np.array(list(map(function, distinct.tolist())), str)[places]


# Moves and swaps are tried only up to this many subjects. With more, the greedy assignment is good enough.
_MOST_TO_IMPROVE = 400


def assign_roles(subject_ids: Indices, classes: Indices, shares: Sequence[float]) -> Indices:
    """Returns the role of each image. Pass the images in a random order, since their order breaks ties.

    The assignment aims for a low chi-square distance between each role's class counts and its share. Every
    role with a share above 0 gets a subject, if there are enough.
    """
    from scipy.sparse import csr_array  # slow to import

    roles = np.flatnonzero(shares)
    wanted = np.array(shares)[roles] / np.sum(shares)
    _, first, subject_ids = np.unique(subject_ids, return_index=True, return_inverse=True)
    _, classes, totals = np.unique(classes, return_inverse=True, return_counts=True)
    # With counts divided by the square root of their class's size, the distance is a weighted Euclidean one.
    counts = csr_array((totals[classes] ** -0.5, (subject_ids, classes)))
    surplus, assigned = -wanted[:, None] * totals**0.5, np.zeros(len(first), int)
    for subject in np.lexsort((first, -np.bincount(subject_ids))):
        row = slice(*counts.indptr[subject : subject + 2])
        its_classes, amounts = counts.indices[row], counts.data[row]
        assigned[subject] = np.argmin((2 * surplus[:, its_classes] + amounts) @ amounts / wanted)
        surplus[assigned[subject], its_classes] += amounts
    if len(first) <= _MOST_TO_IMPROVE:
        order = first.argsort()
        assigned[order] = _improve_by_swaps(counts.toarray()[order], assigned[order], wanted)
    return roles[_fill_empty_roles(assigned, np.bincount(subject_ids), len(roles))][subject_ids]


def _improve_by_swaps(
    counts: Float[np.ndarray, "subjects k"], assigned: Indices, wanted: Float[np.ndarray, " roles"]
) -> Indices:
    """Swaps the best pair of subjects until no swap helps.

    Each role gets an extra subject without images, so that moving a subject is also a swap.
    """
    subject_count, roles = len(assigned), np.arange(len(wanted))
    counts, assigned = np.pad(counts, ((0, len(roles)), (0, 0))), np.append(assigned, roles)
    products = counts @ counts.T
    squared_distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    for _ in range(subject_count):
        excess = ((assigned == roles[:, None]) / wanted[:, None] - 1) @ products
        gain = excess[assigned] - excess[assigned, np.arange(len(assigned))][:, None]
        change = 2 * (gain + gain.T) + squared_distances * (
            1 / wanted[assigned][:, None] + 1 / wanted[assigned]
        )
        a, b = np.unravel_index(
            np.where(assigned[:, None] == assigned, 0, change.round(9)).argmin(), change.shape
        )
        if assigned[a] == assigned[b]:
            break
        assigned[[a, b]] = assigned[[b, a]]
        assigned[subject_count:] = roles
    return assigned[:subject_count]


def _fill_empty_roles(assigned: Indices, sizes: Indices, roles: int) -> Indices:
    for role in np.setdiff1d(np.arange(roles), assigned):
        if (spare := np.flatnonzero(np.bincount(assigned)[assigned] > 1)).size:
            assigned[spare[sizes[spare].argmin()]] = role
    return assigned
