"""Finds the classes' probabilities in a table of predictions."""

import re
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from autoeval.core.errors import InputError, listed
from autoeval.data.labels import Labels, label_key
from autoeval.io.output_files import OTHER_HEADERS, is_number, number_in
from autoeval.io.subject_columns import SUBJECT_HEADERS
from autoeval.io.tables import TextTable, header_key

# The probabilities, and the class of each of their columns.
Probabilities = tuple[Float[np.ndarray, "n k"], tuple[str, ...]]

_SINGLE = ("probability", "prob", "proba", "p", "y prob", "y proba")
_NOT_CLASS_NAMES = {*OTHER_HEADERS, *SUBJECT_HEADERS, *_SINGLE, "correct", "entropy", "loss", "score"}

# As in prob_cat, P(cat), p0, prob_class_0 or cat_prob.
_OF_A_CLASS = re.compile(
    r"(?:probability|proba|prob|p)(?:[ _:.(-]+(?:of )?(?:class[ _]?)?|(?=\d))(.+?)\)?"
    r"|(.+)[ _:.-]prob(?:a|ability)?",
    re.IGNORECASE,
)


class UnclearError(Exception):
    """The probabilities cannot be matched to the classes."""


def is_of_probabilities(header: str) -> bool:
    return header in _SINGLE or bool(_OF_A_CLASS.fullmatch(header))


def find_probabilities(
    table: TextTable,
    other_columns: dict[int, str],
    classes: set[str],
    predicted: Labels | None,
    positive: str,
    spelled: Callable[[str], str],
) -> Probabilities | None:
    """Returns the probabilities and the class of each of their columns, or None if the table has none.

    Args:
        table: The table of predictions.
        other_columns: The name of each column that holds neither labels nor predictions, by index.
        classes: The `label_key` of each class that occurs.
        predicted: The predicted classes, if the table has them.
        positive: The class that a single column named "probability" refers to.
        spelled: Gives each class one spelling.
    """
    matches = {place: _OF_A_CLASS.fullmatch(name) for place, name in other_columns.items()}
    named = {place: spelled(match[1] or match[2]) for place, match in matches.items() if match}
    if not classes & set(map(label_key, named.values())):
        unmatched, named = (
            named,
            _named_as_classes(table, {at: spelled(name) for at, name in other_columns.items()}, classes),
        )
        if not named and (single := table.column(_SINGLE)) is not None:
            return _of_one_class(_read_probabilities(table, [single]), spelled(positive), classes, predicted)
        named = named or (unmatched if len(unmatched) > 1 else {})
    if not named:
        return None
    shares, columns = _read_probabilities(table, list(named)), tuple(named.values())
    if len(columns) == 1:
        return _of_one_class(shares, columns[0], classes, None)
    if lacking := sorted(classes - set(map(label_key, columns))):
        raise UnclearError(f"no column has the probability of {listed(lacking)}")
    if len(set(map(label_key, columns))) < len(columns):
        raise UnclearError("two columns of probabilities name one class")
    if len(faulty := np.flatnonzero(np.abs(shares.sum(axis=1) - 1) > 0.05)):
        raise UnclearError(f"the probabilities in line {table.rows[faulty[0]].line} do not sum to 1")
    return shares, columns


def _named_as_classes(table: TextTable, other_columns: dict[int, str], classes: set[str]) -> dict[int, str]:
    """Returns the columns that are named after classes.

    Columns of numbers right beside them count too, since they may belong to classes that occur in no row.
    """
    places = [place for place, name in other_columns.items() if label_key(name) in classes]
    if not places:
        return {}
    cells = table.rows[0].cells
    possible = {
        at
        for at, name in other_columns.items()
        if header_key(name) not in _NOT_CLASS_NAMES and is_number(cells[at])
    }
    first, last = min(places), max(places)
    while first - 1 in possible:
        first -= 1
    while last + 1 in possible:
        last += 1
    return {at: other_columns[at] for at in range(first, last + 1) if at in possible or at in places}


def _read_probabilities(table: TextTable, places: list[int]) -> Float[np.ndarray, "n k"]:
    try:
        values = np.array([[number_in(table, row, place) for place in places] for row in table.rows])
    except InputError as error:
        raise UnclearError(str(error).removeprefix(f"{table.path}, ").rstrip(".")) from error
    if len(places) > 1 and np.allclose(values.sum(axis=1), 100, 0.05):
        values = values / 100
    if len(faulty := np.flatnonzero(((values < 0) | (values > 1)).any(axis=1))):
        raise UnclearError(f"a probability in line {table.rows[faulty[0]].line} is not from 0 to 1")
    return values


def _of_one_class(
    shares: Float[np.ndarray, "n 1"], name: str, classes: set[str], predicted: Labels | None
) -> Probabilities:
    """Expands one column of probabilities to two classes.

    `predicted` is given if the column names no class. The column may then hold the probability of each row's
    prediction.
    """
    others = sorted(classes - {label_key(name)}) or ["0" if name == "1" else f"not {name}"]
    if len(others) > 1 or (label_key(name) not in classes and others != ["0"]):
        raise UnclearError("one column of probabilities does not say whose they are: name it as in prob_cat")
    if predicted is not None:
        chosen = np.array([[label_key(each) == label_key(name)] for each in predicted.tolist()])
        if shares.min() >= 0.5:
            shares = np.where(chosen, shares, 1 - shares)
        elif shares[~chosen].max(initial=0) > shares[chosen].min(initial=1):
            raise UnclearError(f"the probability is neither that of class {name} nor that of the prediction")
    return np.hstack([1 - shares, shares]), (others[0], name)
