"""Reads a model's saved outputs: logits, probabilities or predicted classes, in arrays or tables."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from autoeval.core.errors import InputError, Notice, listed, report_guess
from autoeval.core.paths import as_path, is_path
from autoeval.core.storage import PathLike
from autoeval.data.images import as_array
from autoeval.data.labels import (
    MISSING,
    Labels,
    are_probabilities,
    label_key,
    plain_label,
    rows_of_probabilities,
)
from autoeval.data.subjects import Subjects
from autoeval.io.arrays import array_names, is_array_file, open_array
from autoeval.io.files import SPLIT, Files, as_files, is_image_name, part_of, require_one_split, splits_in
from autoeval.io.label_tables import (
    IMAGE_HEADERS,
    SUBJECT_HEADERS,
    LabelTable,
    columns_differ,
    image_column,
    repeating_columns,
    subjects_in,
)
from autoeval.io.tables import (
    LABEL_HEADERS,
    PREDICTION_HEADER,
    Row,
    TextTable,
    header_key,
    is_table,
    read_table,
)

_ARRAY_NAMES = ("logits", "probabilities", "probs", "outputs", "scores")

# Columns that hold no class's score. pandas leaves its index column unnamed.
OTHER_HEADERS = {
    *(*IMAGE_HEADERS, *LABEL_HEADERS, "", "unnamed 0", "subject", "collection"),
    *("prediction", "predicted", "pred", "y pred", "predicted label", "predicted class", "confidence"),
}

# Up to this many other columns of numbers, such as the entropy, may be on each side of the probabilities.
_MOST_EXTRA_COLUMNS = 4

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?\s*%?|-inf", re.IGNORECASE)
_ACCOUNTING = re.compile(r"\([\d.,]+\)|[\d.,]+-")


class SavedOutputs(NamedTuple):
    """A model's saved scores. If they come from a table, `columns` and `images` name its columns and rows."""

    scores: Shaped[np.ndarray, "n k"]
    labels: Labels | None = None
    columns: list[str] | None = None
    images: list[str] | None = None


def read_outputs(given: Any, what: str, classes: Any = None, *, labelled: bool) -> SavedOutputs:
    """Reads logits or probabilities. Labels are read only if `labelled`, which a target never is."""
    if not is_path(given):
        return SavedOutputs(_checked(as_array(given, f"The {what}"), f"The {what}"))
    path = as_path(given)
    if is_table(path):
        return _from_table(as_files(given), classes, labelled)
    if not path.is_file() or not is_array_file(path):
        raise InputError(f"There is no .npy, .npz or CSV file of logits or probabilities at {path}.")
    labels = open_array(path, "labels").whole() if labelled and "labels" in array_names(path) else None
    return SavedOutputs(_checked(open_array(path, *_ARRAY_NAMES).whole(), f"The outputs in {path}"), labels)


def _checked(scores: np.ndarray, what: str) -> Shaped[np.ndarray, "n k"]:
    if scores.ndim not in (1, 2) or scores.size == 0 or scores.dtype.kind not in "biuf":
        raise InputError(
            f"{what} must be N x K logits or probabilities; got {scores.dtype} of shape {scores.shape}."
        )
    scores = scores.reshape(len(scores), -1)
    if len(faulty := np.flatnonzero(~(scores < np.inf).all(axis=1))):
        raise InputError(f"{what} have NaN or infinite values, as in row {faulty[0]}.")
    if scores.shape[1] == 1 and np.array_equal(scores, np.rint(scores)):
        raise InputError(f"{what} are predicted classes. Logits or probabilities are needed.")
    for total in (1, 100) if scores.shape[1] > 1 else ():
        if 0.5 < (fitting := rows_of_probabilities(scores / total)).mean() < 1:
            raise InputError(
                f"{what} are probabilities, but those of row {fitting.argmin()}, counted from 0, are "
                f"negative or do not sum to {total}."
            )
    return scores


def _from_table(files: Files, classes: Any, labelled: bool) -> SavedOutputs:
    path, expected = as_path(files), "a column of logits or probabilities for each class"
    table = part_of(files, read_table(path, _header_of, expected, headed=True))
    require_one_split(files, splits_in(files, table, table.column(LABEL_HEADERS)))
    headers = list(map(header_key, table.header))
    places = [at for at, name in enumerate(headers) if name not in files.where and _holds_scores(table, at)]
    if not places:
        raise InputError(f"{path} has no column of logits or probabilities.")
    scores = np.array([[number_in(table, row, place) for place in places] for row in table.rows])
    kept = _probability_columns(scores)
    scores, names = scores[:, kept], [table.header[place] for place in places[kept]]
    _require_scores_alone(table, places[kept], scores)
    label, image = table.column(LABEL_HEADERS) if labelled else None, image_column(table)
    images, labels = (table.cells(None if at in places else at) for at in (image, label))
    # Class names may share a prefix, as in prob_cat and prob_dog.
    prefix = re.match(r"(.*[ _:.-])?", os.path.commonprefix(names))[0]  # type: ignore[index]  # noqa: RUF071
    return SavedOutputs(
        _checked(scores, f"The outputs in {path}"),
        None if labels is None else LabelTable(table, None, labels).in_order(classes),
        [name.removeprefix(prefix) for name in names],
        images,
    )


def _require_scores_alone(table: TextTable, places: list[int], scores: Shaped[np.ndarray, "n k"]) -> None:
    """Refuses a column that is no class's scores, and predictions that do not follow from the scores."""
    whole, predicted = (scores == np.rint(scores)).all(axis=0), scores.argmax(axis=1)
    if scores.shape[1] == 1:
        predicted = scores[:, 0] > (0.5 if are_probabilities(scores) else 0)
    elif (
        len(scores) >= 10
        and whole.any()
        and not whole.all()
        and not are_probabilities(scores / scores[0].sum())
    ):
        raise InputError(
            f"The column {table.header[places[whole.argmax()]]} of {table.path} has whole numbers, and would "
            "count as a class's logits. Delete it."
        )
    for place, name in enumerate(table.header):
        cells = table.cells(place) or []
        if (
            place not in places
            and PREDICTION_HEADER.search(header_key(name))
            and not any(map(is_fraction, cells))
        ):
            pairs = Counter(zip(predicted.tolist(), cells, strict=True))
            # Rounded scores may tie in a few rows.
            if sum({k: n for (k, _), n in pairs.most_common()[::-1]}.values()) < 0.98 * len(cells):
                raise InputError(
                    f"The column {name} of {table.path} is not always the class with the highest score, "
                    "which is what these estimates are about. To estimate that all the same, delete the "
                    "column."
                )


def _holds_scores(table: TextTable, place: int) -> bool:
    """Whether a column holds a class's scores.

    A class may have a name such as "label" or "id". Such a column holds scores only if it has fractions.
    """
    name, numbers = (
        header_key(table.header[place]),
        filter(is_number, (row.cells[place] for row in table.rows)),
    )
    if name in (*LABEL_HEADERS, *IMAGE_HEADERS, *SUBJECT_HEADERS, SPLIT) or (
        PREDICTION_HEADER.search(name) and name not in OTHER_HEADERS
    ):
        return any(map(is_fraction, numbers))
    # A column in an accountant's notation must be refused, and not skipped as text.
    is_accounting = any(_ACCOUNTING.fullmatch(row.cells[place]) for row in table.rows[:1])
    return name not in OTHER_HEADERS and (any(numbers) or is_accounting)


def _probability_columns(scores: Shaped[np.ndarray, "n k"]) -> slice:
    """Returns the widest run of columns that are probabilities or, if there is none, all columns."""
    width = scores.shape[1]
    for before, after in sorted(product(range(_MOST_EXTRA_COLUMNS + 1), repeat=2), key=sum):
        run = scores[:1000, before : max(width - after, 0)]
        if run.shape[1] > 1 and any(rows_of_probabilities(run / total).mean() > 0.95 for total in (1, 100)):
            return slice(before, width - after)
    return slice(None)


def _header_of(cells: list[str]) -> list[str] | None:
    """Returns a header row as it is, made-up column names for a row of data, and None for a title.

    A row that counts up from 0 or 1 is a header, since pandas numbers unnamed columns.
    """
    numbers = [cell for cell in cells if is_number(cell)]
    counts_up = len(numbers) > 1 and any(
        numbers == [str(first + place) for place in range(len(numbers))] for first in (0, 1)
    )
    if counts_up or any(header_key(cell) in OTHER_HEADERS - {""} for cell in cells):
        return cells
    if not numbers or len(numbers) + sum(map(is_image_name, cells)) < sum(map(bool, cells)):
        return None
    return [f"column {place + 1}" if cell else "" for place, cell in enumerate(cells)]


def _in_ascii(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_in_ascii(cell)))


def is_fraction(cell: str) -> bool:
    return is_number(cell) and not plain_label(_in_ascii(cell)).lstrip("-").isdecimal()


def number_in(table: TextTable, row: Row, place: int) -> float:
    """Parses a cell. A comma is a decimal comma, since no logit or probability is in the thousands."""
    cell = _in_ascii(row.cells[place])
    if not is_number(cell):
        raise table.error(row, f"{cell!r} under {table.header[place]!r} is not a logit or a probability.")
    return float(cell.rstrip("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)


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


def is_of_probabilities(header: str, classes: set[str]) -> bool:
    """Whether a column's name says that it has probabilities. That of `p_label` does not."""
    named = (found[1] or found[2]) if (found := _OF_A_CLASS.fullmatch(header)) else header
    return header in _SINGLE or named in classes or named.isdecimal()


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
        chosen = np.array([[label_key(label) == label_key(name)] for label in predicted.tolist()])
        if shares.min() >= 0.5:
            shares = np.where(chosen, shares, 1 - shares)
        elif shares[~chosen].max(initial=0) > shares[chosen].min(initial=1):
            raise UnclearError(f"the probability is neither that of class {name} nor that of the prediction")
    return np.hstack([1 - shares, shares]), (others[0], name)


TRUTH_VALUES = {"false": "0", "true": "1"}

# These only show that a column may hold two classes. Scoring it takes `classes`, which says which is which.
_ANSWERS = {
    **dict.fromkeys(("false", "f", "no", "n", "negative", "neg", "-1"), "0"),
    **dict.fromkeys(("true", "t", "yes", "y", "positive", "pos"), "1"),
}
_OF_A_RUN = re.compile(r"\b(k?fold|run|seed|epoch|step|model|version|trial|repeat|rank|weight)")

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
    files, path, names = (
        as_files(given),
        as_path(given),
        [header_key(label_column)] if label_column else _LABELS,
    )
    table = read_table(
        path, partial(_header_with, names), f"columns named {label_column or 'label'} and prediction"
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
    labels, predicted = (np.array(list(map(spelled, cell)), str) for cell in cells)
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
    occurring = {label_key(label) for label in np.union1d(labels, predicted)}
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
    likeliest = probabilities and _answers(probabilities[1][at] for at in probabilities[0].argmax(axis=1))
    if rivals := [at for at in unnamed if _answers(map(spelled, table.cells(at) or ())) != likeliest]:
        raise _which_column(table, rivals)
    if found.predicted is None and probabilities is None:
        raise InputError(f"{path} has no column named prediction. To score a model on images, give --model.")
    return (
        found._replace(probabilities=probabilities[0], columns=probabilities[1]) if probabilities else found
    )


def _answers(cells: Iterable[str]) -> list[str]:
    return [_ANSWERS.get(key, key) for key in map(label_key, cells)]


def _header_with(names: Sequence[str], cells: list[str]) -> list[str] | None:
    return cells if sum(map(bool, cells)) > 1 and any(header_key(cell) in names for cell in cells) else None


def _prediction_column(
    table: TextTable, truth: int, is_truth_named: bool, wanted: str | None, files: Files
) -> tuple[int | None, list[int]]:
    """Finds the column of predicted classes, and says which other columns of classes are not used.

    If none is named as such, it also returns those that might be it.
    """
    headers = list(map(header_key, table.header))
    columns = [list(map(label_key, table.cells(place) or ())) for place in range(len(headers))]
    labels = {*columns[truth], *_answers(columns[truth])}

    def share_of_classes(place: int) -> float:
        return float(np.mean([answer in labels for answer in _answers(columns[place])]))

    def differ(one: int, other: int) -> bool:
        return columns_differ(columns[one], columns[other])

    others = [
        place
        for place, name in enumerate(headers)
        if place != truth
        and name not in (*files.where, *_NO_CLASSES)
        and not is_of_probabilities(name, labels)
        if name in _PREDICTIONS or not any(map(is_fraction, set(columns[place])))
    ]
    named = sorted((at for at in others if PREDICTION_HEADER.search(headers[at])), key=share_of_classes)[::-1]
    # A model may predict one class for every image. A column such as `seed` has one value too.
    of_classes = [
        at
        for at in others
        if share_of_classes(at) > 0.5
        and (len(set(columns[at])) > 1 or not (named or _OF_A_RUN.search(headers[at])))
    ]
    if wanted is None:
        if not named:
            return None, of_classes
        if any(differ(named[0], name) for name in named):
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
    for cell in (cell for cell in dict.fromkeys(cells) if cell not in classes):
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
