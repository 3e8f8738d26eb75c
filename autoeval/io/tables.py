"""Reads CSV tables and JSON records, in the forms that programs and spreadsheets save them in."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from bs4 import UnicodeDammit

from autoeval.core.errors import InputError
from autoeval.core.paths import as_path, is_path
from autoeval.core.tables import FORMULA

_JSON_LINES = (".jsonl", ".ndjson")
_SUFFIXES = (".csv", ".tsv", ".txt", *_JSON_LINES)

PREDICTION_HEADER = re.compile(r"\bpred(s|ict\w*|label|class)?\b|\by ?(hat|pred)\b")
LABEL_HEADERS = (
    *("label", "labels", "true label", "class", "class name", "classname", "class id"),
    *("category", "target", "y", "y true"),
)


_MOST_BYTES = 2**30

# In order of preference. The comma is last, since a file with semicolons may have decimal commas too.
_DELIMITERS = "\t;|,"

# Names may contain spaces, so a space separates cells in two formats only: numbers as `numpy.savetxt`
# writes them, and a file with its label as in ImageNet's lists.
_SPACED = re.compile(r"[-+.\deE]+( [-+.\deE]+)+|[^\s,;|]+\.[a-zA-Z]{3,4} [^\s,;|.]+")

# Titles and notes may stand above the header.
_HEADER_WITHIN = 30

# Takes a row's cells. Returns the table's header if the table starts at that row, and None otherwise.
HeaderRule = Callable[[list[str]], list[str] | None]


class NoHeaderError(InputError):
    """No row of a file looks like the start of the table that was expected."""


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class TextTable:
    """A table of text cells, stripped of spaces. Short rows are padded, and empty rows are left out."""

    path: Path
    header: list[str]
    rows: list[Row]

    def column(self, names: Collection[str]) -> int | None:
        """Returns the index of the first of `names` that the header has, or None."""
        keys = [header_key(cell) for cell in self.header]
        for name in filter(keys.__contains__, names):
            if keys.count(name) > 1:
                raise InputError(f"{self.path} has more than one column named {name!r}.")
            return keys.index(name)
        return None

    def cells(self, place: int | None) -> list[str] | None:
        return None if place is None else [row.cells[place] for row in self.rows]

    def error(self, row: Row, cause: str) -> InputError:
        return InputError(f"{self.path}, line {row.line}: {cause}")


def is_table(given: Any) -> bool:
    return is_path(given) and as_path(given).suffix.lower() in _SUFFIXES


def header_key(cell: str) -> str:
    return re.sub(r"[\W_]+", " ", cell).strip().casefold()


def read_table(path: Path, header_of: HeaderRule, expected: str, *, headed: bool = False) -> TextTable:
    """Reads a table, and skips any titles above it.

    Args:
        path: The file.
        header_of: Finds the table's first row. For a header row, it returns the row itself. For a row of
            data, it returns made-up column names. For a title, it returns None.
        expected: The columns that the table needs, in words, for the error message.
        headed: Whether a row of the same width right above the data is the header, whatever its names are.
    """
    if path.suffix.lower() in (*_JSON_LINES, ".json"):
        return _from_records(path)
    text = read_text(path)
    rows = _split(path, text, _table_delimiter(path, text, header_of))
    for place, row in enumerate(rows[:_HEADER_WITHIN]):
        if (header := header_of(row.cells)) is not None:
            if header == row.cells:
                return _table(path, header, rows[place + 1 :])
            above = rows[place - 1].cells if headed and place else []
            fits = len(above) == len(header) and all(map(bool, above[1 : len(list(filter(None, header)))]))
            return _table(path, above if fits else header, rows[place:])
    raise NoHeaderError(f"{path} must be a table with {expected}.")


def read_text(path: Path) -> str:
    """Reads a file in UTF-8, in Windows-1252, or in UTF-16 with a byte order mark."""
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is past the limit of 1 GiB for a table.")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty.")
    # Any bytes are valid Latin-1, so listing it last keeps the library from guessing at other encodings.
    decoded = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252", "latin-1"])
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding
    if encoding == "latin-1" or (encoding == "cp1252" and "\0" in text):
        raise InputError(f"{path} is not a text file. Save it in UTF-8.")
    return text


def read_json(path: Path) -> Any:
    return _parsed(read_text(path), str(path))


def _parsed(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{where} is not valid JSON: {error}.") from error


def _from_records(path: Path) -> TextTable:
    """Reads JSON lines, a JSON list of records, or a JSON dict from files to labels."""
    if path.suffix.lower() in _JSON_LINES:
        lines = enumerate(io.StringIO(read_text(path), newline=None), 1)
        records = {at: _parsed(line, f"{path}, line {at},") for at, line in lines if line.strip()}
    else:
        content = read_json(path)
        if isinstance(content, dict):
            content = [{"file": name, "label": label} for name, label in content.items()]
        records = dict(enumerate(content if isinstance(content, list) else [content], 1))
    records = {
        at: record if isinstance(record, dict) else {"label": record} for at, record in records.items()
    }
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = [Row(at, [as_cell(record.get(key)) for key in header]) for at, record in records.items()]
    return _table(path, header, rows)


def as_cell(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(str, value)) if len(value) < 2 else str(list(map(str, value)))
    return "" if value is None else str(value).strip()


def line_delimiter(line: str) -> str | None:
    """Returns the character that separates the line's cells, or None if it has only one cell."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        # The sniffer is slow on very long lines.
        return sniffer.sniff(line[:2000], _DELIMITERS).delimiter
    except csv.Error:
        return None


def _table_delimiter(path: Path, text: str, header_of: HeaderRule) -> str:
    """Returns the delimiter of the line at which the table starts. Titles and later rows may mislead."""
    last_lines = _filled_lines(text[-(2**20) :])[-_HEADER_WITHIN:]
    if all(map(_SPACED.fullmatch, last_lines)):
        return " "
    for line in _filled_lines(text[: 2**20])[:_HEADER_WITHIN]:
        delimiter = line_delimiter(line)
        # A title can look like a header, but then the rows lack its delimiter.
        in_the_rows = delimiter and 2 * sum(delimiter in line for line in last_lines) > len(last_lines)
        if delimiter and in_the_rows and any(header_of(row.cells) for row in _split(path, line, delimiter)):
            return delimiter
    return ","


def _filled_lines(text: str) -> list[str]:
    return [line.rstrip(" ") for line in text.splitlines() if line.strip().strip(_DELIMITERS)]


def _split(path: Path, text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [_unescape_formula(cell.strip()) for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: this is not CSV ({error}).") from error
    return [row for row in rows if any(row.cells)]


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell, 1) else cell


def _table(path: Path, header: list[str], rows: list[Row]) -> TextTable:
    width = len(header)
    filled = [Row(line, cells + [""] * (width - len(cells))) for line, cells in rows if cells != header]
    table = TextTable(path, header, filled)
    if not filled:
        raise InputError(f"{path} has a header, but no rows.")
    for row in filled:
        if any(row.cells[width:]):
            raise table.error(row, f"there are more than the {width} cells of the first row.")
    return table
