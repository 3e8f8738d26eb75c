"""A results page: paragraphs and named tables. Each table is also written as CSV and as LaTeX."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from autoeval.core.storage import write_text
from autoeval.core.text_tables import Rows, markdown_table, points
from autoeval.io.tables import as_csv


class Table(NamedTuple):
    """The first row is the header."""

    name: str
    rows: Rows


Page = Sequence[str | Table]


def write_page(out: Path, parts: Page) -> str:
    """Writes results.md, tables/NAME.csv and tables/NAME.tex, and returns the Markdown."""
    for table in (part for part in parts if isinstance(part, Table)):
        name = re.sub(r"\W+", "_", table.name.lower()).strip("_")
        write_text(out / "tables" / f"{name}.csv", as_csv(table.rows))
        write_text(out / "tables" / f"{name}.tex", _as_latex(table.rows))
    page = (
        "\n\n".join(markdown_table(part.rows) if isinstance(part, Table) else part for part in parts) + "\n"
    )
    write_text(out / "results.md", page)
    return page


def over_seeds(shares: Sequence[float]) -> str:
    """The mean in points and, for several seeds, the sample standard deviation."""
    mean = points(float(np.mean(shares)))
    return f"{mean} ± {points(float(np.std(shares, ddof=1)))}" if len(shares) > 1 and mean != "-" else mean


def lacking(missing: Sequence[str]) -> str:
    return f" Not in the data folder: {', '.join(missing)}." if missing else ""


def _as_latex(rows: Rows) -> str:
    """Formats a table for LaTeX's booktabs package."""
    aligned = ["left", *["right"] * (len(rows[0]) - 1)] if rows[1:] else None
    return tabulate(rows[1:], rows[0], "latex_booktabs", disable_numparse=True, colalign=aligned) + "\n"
