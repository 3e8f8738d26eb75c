"""Tables of labels and predictions, perhaps with subjects and probabilities."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from autoeval.core.errors import InputError, Notice
from autoeval.data.labels import MISSING, Labels, label_key, plain_label
from autoeval.data.subjects import Subjects
from autoeval.io.output_files import is_number
from autoeval.io.probability_columns import UnclearError, find_probabilities
from autoeval.io.subject_columns import repeating_columns, subjects_in
from autoeval.io.tables import LABEL_HEADERS, TextTable, header_key, read_table

TRUTH_VALUES = {"false": "0", "true": "1"}

# Names that clearly mean the truth come first. Beside one, `label` or `class` may hold the predictions.
_LABELS = ("true label", "y true", "true class", "ground truth", "truth", "actual", *LABEL_HEADERS)
_PREDICTIONS = (
    *("prediction", "predictions", "predicted", "predicted label", "predicted class", "pred", "y pred"),
)

_SUMS = ("total", "totals", "grand total", "sum", "mean", "average", "accuracy")


class Predictions(NamedTuple):
    """A table's contents: `predicted` classes, `probabilities` for the classes in `columns`, or both."""

    labels: Labels
    predicted: Labels | None
    probabilities: Float[np.ndarray, "n k"] | None
    columns: tuple[str, ...]
    subjects: Subjects | None = None
    notices: tuple[Notice, ...] = ()
    origin: str = "`labels`"
    possible_subjects: tuple[str, ...] = ()


def speller(occurring: Iterable[str], classes: tuple[str, ...]) -> Callable[[str], str]:
    """Returns a function that gives each class one spelling.

    If all classes are truth values, 0 or 1, TRUE becomes 1 and FALSE 0. If `classes` are names, a number
    stands for the class at that index.
    """
    binary = {*map(label_key, occurring), *map(label_key, classes)} <= {*TRUTH_VALUES, "0", "1"}
    numbered = {} if all(map(str.isdecimal, classes)) else {str(at): name for at, name in enumerate(classes)}

    @cache
    def spelled(name: str) -> str:
        if name in classes:
            return name
        name = TRUTH_VALUES.get(label_key(name), name) if binary else name
        return numbered.get(label_key(name), plain_label(name))

    return spelled


def read_predictions(
    path: Path, classes: tuple[str, ...], positive: Any, subject_column: str | None = None
) -> Predictions:
    """Reads a table of predictions. A name in `classes` is a class, even if it looks like a missing value."""
    table = read_table(path, _header_of, "columns named label and prediction")
    places = table.column(_LABELS), table.column(_PREDICTIONS)
    if places[0] is None:
        raise InputError(f"{path} has no field named label.")
    cells = [
        _classes_in(table, at, what, classes)
        for at, what in zip(places, ("label", "prediction"), strict=True)
    ]
    spelled = speller({*cells[0], *cells[1]}, classes)
    labels, predicted = (np.array(list(map(spelled, each)), str) for each in cells)
    given = Predictions(
        labels,
        predicted if len(predicted) else None,
        None,
        (),
        _subjects(table, cells[0], subject_column),
        origin=f"the column {table.header[places[0]]}",
        possible_subjects=tuple(table.header[place] for place in repeating_columns(table, cells[0])),
    )
    other_columns = {place: name for place, name in enumerate(table.header) if place not in places and name}
    occurring = {label_key(each) for each in np.union1d(labels, predicted)}
    try:
        probabilities = find_probabilities(
            table,
            other_columns,
            occurring,
            given.predicted,
            str(1 if positive is None else positive),
            spelled,
        )
    except UnclearError as cause:
        if given.predicted is None:
            raise InputError(f"{path} has no column named prediction, and {cause}.") from cause
        return given._replace(
            notices=(Notice("no_cross_entropy", f"There is no cross-entropy, since {cause}."),)
        )
    if given.predicted is None and probabilities is None:
        raise InputError(f"{path} has no column named prediction. To score a model on images, give --model.")
    return (
        given._replace(probabilities=probabilities[0], columns=probabilities[1]) if probabilities else given
    )


def _header_of(cells: list[str]) -> list[str] | None:
    return cells if sum(map(bool, cells)) > 1 and any(header_key(cell) in _LABELS for cell in cells) else None


def _classes_in(table: TextTable, place: int | None, what: str, classes: tuple[str, ...]) -> list[str]:
    cells = [plain_label(cell.replace("\N{MINUS SIGN}", "-")) for cell in table.cells(place) or ()]
    for cell in (each for each in dict.fromkeys(cells) if each not in classes):
        if cell.casefold() in MISSING or (cell.startswith("#") and cell.endswith(("!", "?"))):
            raise table.error(table.rows[cells.index(cell)], f"the {what} is missing.")
        if is_number(cell) and not cell.lstrip("-").isdecimal():
            cause = f'the {what} {cell} is not a class. Name a column of probabilities "probability".'
            raise table.error(table.rows[cells.index(cell)], cause)
    last = table.rows[-1].cells[0]
    others = (header_key(row.cells[0]) for row in table.rows[:-1])
    if header_key(last) in _SUMS and header_key(last) not in others and last not in classes:
        raise table.error(table.rows[-1], "this row sums up the others. Delete it.")
    return cells


def _subjects(table: TextTable, labels: list[str], column: str | None) -> Subjects | None:
    subjects = subjects_in(table, labels, column)
    if subjects is None or not subjects.recorded.any():
        return None
    if not subjects.recorded.all():
        row = table.rows[subjects.recorded.argmin()]
        raise table.error(row, "the subject is missing. Name one in every row, without merged cells.")
    return subjects
