"""A model's saved logits or probabilities, from an array, an array file or a table."""

import os
import re
import unicodedata
from collections import Counter
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Shaped

from autoeval.core.errors import InputError
from autoeval.data.images import as_array
from autoeval.data.labels import Labels, plain_label
from autoeval.data.probabilities import are_probabilities, rows_of_probabilities
from autoeval.io.array_files import array_names, is_array_file, open_array
from autoeval.io.image_files import is_image_name
from autoeval.io.label_tables import IMAGE_HEADERS, LabelTable, image_column
from autoeval.io.readers import is_path
from autoeval.io.selection import SPLIT, Files, as_files, part_of, require_one_split, splits_in
from autoeval.io.subject_columns import SUBJECT_HEADERS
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
    path = Path(given)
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
    path, expected = Path(files), "a column of logits or probabilities for each class"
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
