"""Writes CSV tables that spreadsheets open safely, and never over one that a person has added to."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from autoeval.core.errors import InputError
from autoeval.core.storage import PathLike, check_writable, would_be_lost, write_text

FORMULA = re.compile(r"(?![-+]?[\d.]*$)[-+=@]")

# Takes a row's cells, and says whether they are as they were written.
IsUntouched = Callable[[list[str]], bool]


def as_csv(rows: Iterable[Iterable[Any]]) -> str:
    """Formats rows as CSV. The text starts with a byte order mark, which makes Excel read it as UTF-8."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(escape_formula, row) for row in rows)
    return f"\ufeff{text.getvalue()}"


def escape_formula(cell: Any) -> Any:
    """Puts an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def check_replaceable(path: PathLike, header: Sequence[str], is_untouched: IsUntouched) -> None:
    """Checks that `path` is free, or holds nothing but a table with this header, as it was written."""
    if not str(path).lower().endswith(".csv"):
        raise InputError(f"The name of the table to write must end in .csv; got {path}.")
    if not (real := check_writable(path)).exists():
        return
    with real.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = filter(any, csv.reader(file))
        try:
            is_ours = next(rows, list(header)) == list(header) and all(
                len(row) == len(header) and is_untouched(row) for row in rows
            )
        except csv.Error:
            is_ours = False
    if not is_ours:
        raise would_be_lost(path, "labels, notes or other changes")


def write_table(
    path: PathLike,
    header: Sequence[str],
    rows: Iterable[Iterable[Any]],
    is_untouched: IsUntouched,
    marked: bool = False,
) -> None:
    """Writes a table. Unless `marked`, one in ASCII has no byte order mark, which `csv` reads as a letter."""
    text = as_csv([header, *rows])
    check_replaceable(path, header, is_untouched)
    write_text(path, text[1:] if text[1:].isascii() and not marked else text)
