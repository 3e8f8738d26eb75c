"""A results page: paragraphs and named tables. Each table is also written as CSV and as LaTeX."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from autoeval.core.storage import write_text
from autoeval.core.tables import Rows, as_csv, latex_table, markdown_table

PAIRED = (
    "Each figure is over the targets, with its standard deviation if there are several seeds. The last "
    "column has a paired 90% interval, which takes the targets for independent samples:"
)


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
        write_text(out / "tables" / f"{name}.tex", latex_table(table.rows))
    page = (
        "\n\n".join(markdown_table(part.rows) if isinstance(part, Table) else part for part in parts) + "\n"
    )
    write_text(out / "results.md", page)
    return page


def lacking(missing: Sequence[str]) -> str:
    return f" Not in the data folder: {', '.join(missing)}." if missing else ""
