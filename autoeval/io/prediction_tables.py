"""Tables of labels and predictions, perhaps with subjects and probabilities."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from autoeval.core.errors import InputError, Notice, listed, report_guess
from autoeval.core.storage import PathLike
from autoeval.data.labels import MISSING, Labels, label_key, plain_label
from autoeval.data.subjects import Subjects
from autoeval.io.label_tables import IMAGE_HEADERS
from autoeval.io.output_files import is_fraction, is_number
from autoeval.io.probability_columns import UnclearError, find_probabilities, is_of_probabilities
from autoeval.io.selection import SPLIT, Files, as_files, part_of, require_one_split, splits_in
from autoeval.io.subject_columns import SUBJECT_HEADERS, repeating_columns, subjects_in
from autoeval.io.tables import LABEL_HEADERS, PREDICTION_HEADER, TextTable, header_key, read_table

TRUTH_VALUES = {"false": "0", "true": "1"}

# Names that clearly mean the truth come first. Beside one, `label` or `class` may hold the predictions.
_LABELS = ("true label", "y true", "true class", "ground truth", "truth", "actual", *LABEL_HEADERS)
_PREDICTIONS = (
    *("prediction", "predictions", "predicted", "predicted label", "predicted class", "pred", "y pred"),
)

_NO_CLASSES = ("", "unnamed 0", "correct", SPLIT, *IMAGE_HEADERS, *SUBJECT_HEADERS)
BY_PROBABILITY = "probability"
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
    given: PathLike,
    classes: tuple[str, ...],
    positive: Any,
    subject_column: str | None = None,
    label_column: str | None = None,
    prediction_column: str | None = None,
) -> Predictions:
    """Reads a table of predictions. A name in `classes` is a class, even if it looks like a missing value."""
    files, path, names = as_files(given), Path(given), [header_key(label_column)] if label_column else _LABELS
    table = read_table(
        path, partial(_header_of, names), f"columns named {label_column or 'label'} and prediction"
    )
    table = part_of(files, table)
    if (truth := table.column(names)) is None:
        raise InputError(f"{path} has no field named {label_column or 'label'}.")
    chosen, unnamed = _prediction_column(table, truth, bool(label_column), prediction_column, files)
    places = truth, chosen
    require_one_split(files, splits_in(files, table, *places))
    cells = [
        _classes_in(table, at, what, classes)
        for at, what in zip(places, ("label", "prediction"), strict=True)
    ]
    spelled = speller({*cells[0], *cells[1]}, classes)
    labels, predicted = (np.array(list(map(spelled, each)), str) for each in cells)
    found = Predictions(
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
            found.predicted,
            str(1 if positive is None else positive),
            spelled,
        )
    except UnclearError as cause:
        if found.predicted is None:
            raise InputError(f"{path} has no column named prediction, and {cause}.") from cause
        return found._replace(
            notices=(Notice("no_cross_entropy", f"There is no cross-entropy, since {cause}."),)
        )
    likeliest = probabilities and [label_key(probabilities[1][at]) for at in probabilities[0].argmax(axis=1)]
    if rivals := [
        at for at in unnamed if [label_key(spelled(each)) for each in table.cells(at) or ()] != likeliest
    ]:
        raise _which_column(table, rivals)
    if found.predicted is None and probabilities is None:
        raise InputError(f"{path} has no column named prediction. To score a model on images, give --model.")
    return (
        found._replace(probabilities=probabilities[0], columns=probabilities[1]) if probabilities else found
    )


def _header_of(names: Sequence[str], cells: list[str]) -> list[str] | None:
    return cells if sum(map(bool, cells)) > 1 and any(header_key(cell) in names for cell in cells) else None


def _prediction_column(
    table: TextTable, truth: int, is_truth_named: bool, wanted: str | None, files: Files
) -> tuple[int | None, list[int]]:
    """Finds the column of predicted classes, and says which other columns of classes are not used.

    If none is named as such, it also returns those that might be it.
    """
    headers = list(map(header_key, table.header))
    columns = [list(map(label_key, table.cells(place) or ())) for place in range(len(headers))]
    labels = {TRUTH_VALUES.get(each, each) for each in columns[truth]}

    def share_of_classes(place: int) -> float:
        return float(np.mean([TRUTH_VALUES.get(each, each) in labels for each in columns[place]]))

    def differ(one: int, other: int) -> bool:
        """Two columns are one if they are equal, or if one numbers the classes that the other names."""
        pairs = set(zip(columns[one], columns[other], strict=True))
        are_numbered = all(a.isdecimal() != b.isdecimal() for a, b in pairs)
        is_one_to_one = len(pairs) == len(dict(pairs)) == len({b for _, b in pairs})
        return any(a != b for a, b in pairs) and not (are_numbered and is_one_to_one)

    others = [
        place
        for place, name in enumerate(headers)
        if place != truth
        and name not in (*files.where, *_NO_CLASSES, *labels)
        and not is_of_probabilities(name)
        if name in _PREDICTIONS or not any(map(is_fraction, set(columns[place])))
    ]
    named = sorted((at for at in others if PREDICTION_HEADER.search(headers[at])), key=share_of_classes)[::-1]
    of_classes = [at for at in others if len(set(columns[at])) > 1 and share_of_classes(at) > 0.5]
    if wanted is None:
        if not named:
            return None, of_classes
        if any(differ(named[0], each) for each in named):
            raise _which_column(table, named)
        chosen: int | None = named[0]
    elif (chosen := table.column([header_key(wanted)])) is None and wanted != BY_PROBABILITY:
        raise InputError(f"{table.path} has no column {wanted}. It has: {listed(table.header)}.")
    chosen = None if wanted == BY_PROBABILITY else chosen
    unused = [at for at in sorted({*named, *of_classes} - {chosen}) if differ(truth, at)]
    if not is_truth_named and (truths := [table.header[at] for at in unused if headers[at] in _LABELS]):
        raise InputError(
            f"In {table.path}, the true classes may be in the column {table.header[truth]} or "
            f"{listed(truths)}. Name it as `labels` or --labels."
        )
    if unused:
        report_guess(
            f"Not used, though they look like classes: {listed([table.header[at] for at in unused])}."
        )
    return chosen, []


def _which_column(table: TextTable, places: Sequence[int]) -> InputError:
    return InputError(
        f"In {table.path}, the predicted classes may be in the column "
        f"{' or '.join(table.header[at] for at in places)}. Name it as `predictions` or --predictions. "
        f"{BY_PROBABILITY!r} takes the likeliest class instead."
    )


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
