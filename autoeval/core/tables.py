"""Writes tables: for a terminal, as Markdown, as LaTeX, and as CSV that spreadsheets open safely."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from autoeval.core.errors import InputError
from autoeval.core.storage import PathLike, check_writable, would_be_lost, write_text

Rows = Sequence[Sequence[str]]

_WIDEST_NAME = 36

_IN_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "²": r"$^2$",
    }
)


class Bold(str):
    """A cell that Markdown and LaTeX set in bold."""


def with_best(cells: Sequence[str], values: Sequence[float]) -> list[str]:
    """Makes the cell of the lowest value bold, with any that show the same figure, if there are several."""
    ranked = [(value, cell) for value, cell in zip(values, cells, strict=True) if not math.isnan(value)]
    best = min(ranked)[1].split()[0] if len(ranked) > 1 else None
    return [Bold(cell) if cell.split()[0] == best else cell for cell in cells]


def points(share: float | None) -> str:
    """Formats a fraction as percentage points."""
    return "-" if share is None or math.isnan(share) else f"{100 * share:.2f}"


def defined(value: Any) -> Any:
    """Replaces NaN with None, since JSON has no NaN."""
    return None if isinstance(value, float) and math.isnan(value) else value


def print_table(rows: Rows) -> None:
    """Prints a table. Cells are wrapped in `Text`, so that brackets in names are not read as markup."""
    # The first column stays on one line, unless its names are so long that they would squeeze the numbers.
    is_short = max(len(row[0]) for row in rows) <= _WIDEST_NAME
    columns = [
        Column(
            Text(rows[0][0]), overflow="fold", no_wrap=is_short, max_width=None if is_short else _WIDEST_NAME
        ),
        *(Column(Text(name), justify="right", overflow="fold") for name in rows[0][1:]),
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows[1:]:
        table.add_row(*map(Text, row))
    Console().print(table)


def markdown_table(rows: Rows) -> str:
    cells = [
        [("**{}**" if isinstance(cell, Bold) else "{}").format(cell.replace("|", r"\|")) for cell in row]
        for row in rows
    ]
    widths = [max(4, *map(len, column)) for column in zip(*cells, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = (
        [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        for row in [cells[0], rule, *cells[1:]]
    )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def latex_table(rows: Rows, comment: str = "") -> str:
    """Formats a table for LaTeX's booktabs package. Every cell is text, whatever characters it has."""

    def escaped(cell: str) -> str:
        text = " ".join(cell.split()).translate(_IN_LATEX).replace("--", "-{}-{}")
        return rf"\textbf{{{text}}}" if isinstance(cell, Bold) else text

    def line(row: Sequence[str]) -> str:
        cells = " & ".join(map(escaped, row))
        # After a line break or a rule, LaTeX would read these characters as its option.
        return ("{}" if cells.startswith(("[", "*")) else "") + cells + r" \\"

    lines = [rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\toprule", line(rows[0]), r"\midrule"]
    lines += [*map(line, rows[1:]), r"\bottomrule", r"\end{tabular}"]
    return "".join(f"{each}\n" for each in [*(f"% {part}" for part in comment.splitlines()), *lines])


def is_bare_table(text: str) -> bool:
    """Whether LaTeX source is empty, or one table as `latex_table` writes it, without a caption or prose."""
    return bool(
        re.fullmatch(r"((% .*\n)*\\begin\{tabular\}.*\n((\\\w+rule|.* \\\\)\n)*\\end\{tabular\})?\s*", text)
    )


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


def check_replaceable(path: PathLike, header: Sequence[str], is_untouched: IsUntouched | None) -> None:
    """Checks that `path` is free, or holds nothing but a table with this header, as it was written.

    `is_untouched` is None if the caller knows that much of the whole file.
    """
    if not str(path).lower().endswith(".csv"):
        raise InputError(f"The name of the table to write must end in .csv; got {path}.")
    if not (real := check_writable(path)).exists() or is_untouched is None:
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
    is_untouched: IsUntouched | None,
    marked: bool = False,
) -> None:
    """Writes a table. Unless `marked`, one in ASCII has no byte order mark, which `csv` reads as a letter."""
    text = as_csv([header, *rows])
    check_replaceable(path, header, is_untouched)
    write_text(path, text[1:] if text[1:].isascii() and not marked else text)
