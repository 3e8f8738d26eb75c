"""A table of a study's page, as Markdown, as CSV and as LaTeX."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import autoeval

# A table of methods has one of these titles over its first column.
_OF_METHODS = ("Method", "Estimator", "Accuracy, %", "RMSE")


# Its columns that have a best figure, by the start of their titles.
_BEST = {r"RMSE(?! minus)|Mean error|Validation RMSE": min, r"Rank correlation|R²": max}


def title_of(method: str) -> str:
    """Returns a built-in method's published name, also where a remark follows it after a comma."""
    name, comma, remark = method.partition(",")
    return autoeval.METHODS[name].title + comma + remark if name in autoeval.METHODS else method


class Table(NamedTuple):
    """A table of methods gets their published names, and its best figures in bold."""

    name: str
    header: Sequence[Any]
    rows: Sequence[Sequence[Any]]

    @property
    def cells(self) -> list[list[str]]:
        header, *rows = (list(map(str, row)) for row in (self.header, *self.rows))
        named = title_of if header[0] in _OF_METHODS else str
        return [header, *([named(first), *rest] for first, *rest in rows)]

    def _styled(self, escape: Callable[[str], str], bold: str) -> list[tuple[str, ...]]:
        columns = []
        for title, *cells in zip(*self.cells, strict=True):
            figures = [
                float(found[0]) if (found := re.match(r"-?\d+\.?\d*", cell)) else None for cell in cells
            ]
            shown = [figure for figure in figures if figure is not None]
            is_contest = self.header[0] in _OF_METHODS and len(shown) > 1
            best = [pick(shown) for start, pick in _BEST.items() if is_contest and re.match(start, title)]
            styles = (bold if figure in best else "%s" for figure in figures)
            columns.append(
                [escape(title), *(style % escape(cell) for style, cell in zip(styles, cells, strict=True))]
            )
        return list(zip(*columns, strict=True))

    def markdown(self) -> str:
        header, *rows = self._styled(lambda cell: cell.replace("|", r"\|"), "**%s**")
        rule = ("---", *["---:"] * (len(header) - 1))
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))

    def csv(self) -> str:
        """For spreadsheets: it has a byte order mark, and no cell that would run as a formula."""
        text = io.StringIO()
        rows = ([re.sub(r"^(?![-+]?[\d.]*$)(?=[-+=@])", "'", cell) for cell in row] for row in self.cells)
        csv.writer(text, lineterminator="\n").writerows(rows)
        return f"\ufeff{text.getvalue()}"

    def latex(self) -> str:
        """For the booktabs package."""
        styled = self._styled(lambda cell: cell.translate(_IN_LATEX), r"\textbf{%s}")
        header, *rows = (" & ".join(row) + r" \\" for row in styled)
        begin = rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}"
        # After a line break, LaTeX would read these characters as its option.
        rows = ["{}" * row.startswith(("[", "*")) + row for row in rows]
        return "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", "\\end{tabular}\n"])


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
