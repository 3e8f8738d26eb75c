"""A model's saved logits or probabilities, from an array, an array file or a table."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Shaped

from autoeval.data import tables
from autoeval.data.array_files import array_names, is_array_file, open_array
from autoeval.data.image_files import is_image_name
from autoeval.data.images import as_array
from autoeval.data.label_tables import IMAGE_HEADERS, LabelTable
from autoeval.data.labels import Labels
from autoeval.data.readers import is_path
from autoeval.data.tables import LABEL_HEADERS, Row, TextTable, header_key, read_table
from autoeval.errors import InputError

_ARRAY_NAMES = ("logits", "probabilities", "probs", "outputs", "scores")

# Columns that hold no class's score. pandas leaves its index column unnamed.
_OTHER_HEADERS = {
    *(*IMAGE_HEADERS, *LABEL_HEADERS, "", "unnamed 0"),
    *("prediction", "predicted", "pred", "y pred", "predicted label", "predicted class", "confidence"),
}

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?\s*%?|-inf", re.IGNORECASE)


class SavedOutputs(NamedTuple):
    """`columns` name the scores, if a table's header does."""

    scores: Shaped[np.ndarray, "n k"]
    labels: Labels | None = None
    columns: list[str] | None = None


def read_outputs(given: Any, what: str, *, labelled: bool) -> SavedOutputs:
    """A target's labels stay unread."""
    if not is_path(given):
        return SavedOutputs(_checked(as_array(given, f"The {what}"), f"The {what}"))
    path = Path(given)
    if path.suffix.lower() in tables.SUFFIXES:
        return _from_table(path, labelled)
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
    return scores


def _from_table(path: Path, labelled: bool) -> SavedOutputs:
    table = read_table(path, _header_of, "a column of logits or probabilities for each class", headed=True)
    first = table.rows[0].cells
    places = [
        place
        for place, name in enumerate(table.header)
        if header_key(name) not in _OTHER_HEADERS and not is_image_name(first[place])
    ]
    if not places:
        raise InputError(f"{path} has no column of logits or probabilities.")
    scores = np.array([[_number(table, row, place) for place in places] for row in table.rows])
    label, labels = table.column(LABEL_HEADERS) if labelled else None, None
    if label is not None:
        labels = LabelTable(table, None, [row.cells[label] for row in table.rows]).in_order()
    names = [table.header[place] for place in places]
    # As in prob_cat, prob_dog.
    prefix = re.match(r"(.*[ _:.-])?", os.path.commonprefix(names))[0]  # type: ignore[index]  # noqa: RUF071
    columns = [name.removeprefix(prefix) for name in names]
    return SavedOutputs(_checked(scores, f"The outputs in {path}"), labels, columns)


def _header_of(cells: list[str]) -> list[str] | None:
    """Made-up names for a row of data. pandas numbers its columns, in a row that only looks like data."""
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    counts_up = len(numbers) > 1 and numbers == [str(place) for place in range(len(numbers))]
    if counts_up or any(header_key(cell) in _OTHER_HEADERS - {""} for cell in cells):
        return cells
    if not numbers or len(numbers) + sum(map(is_image_name, cells)) < sum(map(bool, cells)):
        return None
    return [f"column {place + 1}" if cell else "" for place, cell in enumerate(cells)]


def _number(table: TextTable, row: Row, place: int) -> float:
    """A comma is a decimal one: no logit or probability has thousands."""
    cell = row.cells[place].replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(cell):
        raise table.error(row, f"{cell!r} under {table.header[place]!r} is not a logit or a probability.")
    return float(cell.rstrip("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)
