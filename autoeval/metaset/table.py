"""The meta-set table."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped

from autoeval.core.storage import Arrays, Content, prefixed
from autoeval.core.tables import latex_table
from autoeval.metaset.representation import Representation
from autoeval.metrics.errors import spearman
from autoeval.metrics.metric import mean_of_defined
from autoeval.shifts.plan import is_validation

# The most numbers that a column may have for a set, to be shown or to be read by default.
_NARROW = 64


@dataclass(frozen=True, eq=False)
class Table:
    """The meta-set as a table, with one row for each sample set. `len` gives the number of sets.

    Attributes:
        numbers: The sets' numbers. The unshifted sets have negative ones.
        accuracy: Each set's true value of the metric. For a segmenter, it holds each label's Dice.
        columns: A dict with an array for each representation. The first axis runs over the sets.
        hits: Whether the model got each of a set's first 512 images right. For a segmenter, it holds each
            image's true positives, false positives and false negatives, as shares of the pixels. It is None
            in `Evaluator.metaset`.
        counts: Each class's true positives, false positives and false negatives in the whole set. Any metric
            can be computed from these. It is None in `Evaluator.metaset`, and if the sets were stored
            without.
        entries: The `entries` of each representation that has them.
        label_axes: The `label_axis` of each representation that has one.
        by_image: The names of the columns that have a row for each image.
    """

    numbers: Int[np.ndarray, " sets"]
    accuracy: Float[np.ndarray, " sets *labels"]
    columns: Arrays
    hits: Shaped[np.ndarray, "sets images ..."] | None = None
    counts: Float[np.ndarray, "sets classes 3"] | None = None
    entries: Mapping[str, Sequence[str]] = field(default_factory=dict)
    label_axes: Mapping[str, int] = field(default_factory=dict)
    by_image: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.numbers)

    def to_pandas(self) -> Any:
        """Returns a `DataFrame` with a row for each set, and a column for each number in its summaries.

        Rows by image are averaged. Representations with over 64 numbers are left out.
        """
        import pandas  # slow to import

        truth = _named_parts("accuracy", self.accuracy, ())
        values = {"validation": np.asarray(is_validation(self.numbers)), **truth, **single_numbers(self)}
        return pandas.DataFrame(values, pandas.Index(self.numbers, name="set"))

    def to_latex(self) -> str:
        """Returns a table for LaTeX's booktabs: each number's range, and how it follows the true values."""
        truth = mean_over_labels(self)
        rows, defined = [["Column", "Lowest", "Median", "Highest", "Spearman's rho"]], ~np.isnan(truth)
        for name, values in {"accuracy": truth, **single_numbers(self)}.items():
            spread, rho = np.nanpercentile(values, [0, 50, 100]), spearman(values[defined], truth[defined])
            rows.append([name, *(f"{bound:.3g}" for bound in spread), "-" if np.isnan(rho) else f"{rho:.2f}"])
        return latex_table(rows)


def narrow_columns(table: Table) -> Arrays:
    """Returns the columns with few numbers for a set, after averaging those that are by image."""
    columns = {
        name: column.mean(axis=1) if name in table.by_image else column
        for name, column in table.columns.items()
    }
    return {name: column for name, column in columns.items() if math.prod(column.shape[1:]) <= _NARROW}


def single_numbers(table: Table) -> dict[str, Float[np.ndarray, " sets"]]:
    """Splits the narrow columns into their entries, which are named "NAME/ENTRY"."""
    parts = (
        _named_parts(name, column, table.entries.get(name, ()))
        for name, column in narrow_columns(table).items()
    )
    return {name: values for part in parts for name, values in part.items()}


def _named_parts(name: str, column: np.ndarray, entries: Sequence[str]) -> dict[str, np.ndarray]:
    parts = column.reshape(len(column), -1).T
    if len(parts) == 1:
        return {name: parts[0]}
    names = entries if len(entries) == len(parts) else range(len(parts))
    return {f"{name}/{entry}": part for entry, part in zip(names, parts, strict=True)}


def one_row(row: Arrays, representations: Sequence[Representation]) -> Table:
    """Makes a table from one set's representations. The set's number and true value are placeholders."""
    columns = {name: value[None] for name, value in row.items()}
    return described_by(Table(np.zeros(1, int), np.full(1, np.nan), columns), representations)


def described_by(table: Table, representations: Sequence[Representation]) -> Table:
    """Adds the representations' `entries`, `label_axes` and `by_image` to a table."""
    return replace(
        table,
        entries={
            representation.name: representation.entries
            for representation in representations
            if representation.entries
        },
        label_axes={
            representation.name: representation.label_axis
            for representation in representations
            if representation.label_axis is not None
        },
        by_image=[representation.name for representation in representations if representation.by_image],
    )


def with_columns(table: Table, representations: Sequence[Representation]) -> Table:
    return replace(
        table,
        columns={
            representation.name: table.columns[representation.name] for representation in representations
        },
    )


def select_rows(table: Table, chosen: np.ndarray) -> Table:
    description, arrays = pack_table(table)
    return unpack_table(Content(description, {name: array[chosen] for name, array in arrays.items()}))


def select_label(table: Table, label: int | None) -> Table:
    """Returns one label's part of a table whose metric is by class. With None, it returns the table."""
    if label is None:
        return table
    columns = dict(table.columns)
    for name in table.label_axes.keys() & columns.keys():
        part = columns[name].take(label, axis=1 + table.label_axes[name])
        columns[name] = part if part.ndim > 1 else part[:, None]
    return Table(
        table.numbers,
        table.accuracy if table.accuracy.ndim == 1 else table.accuracy[:, label],
        columns,
        None if table.hits is None else table.hits[:, :, label],
        None if table.counts is None else table.counts[:, [label]],
        table.entries,
        by_image=table.by_image,
    )


def mean_over_labels(table: Table) -> Float[np.ndarray, " sets"]:
    """Each set's true value as one number."""
    return mean_of_defined(table.accuracy.reshape(len(table), -1))


def assembled(pieces: Iterable[Table], numbers: Int[np.ndarray, " sets"]) -> Table:
    """Joins pieces into one table with the rows of the sorted `numbers`, holding one piece at a time.

    An array that any piece lacks is left out.
    """
    description: dict[str, Any] = {}
    joined: Arrays = {}
    for piece in pieces:
        description, arrays = pack_table(piece)
        joined = joined or {
            name: np.empty((len(numbers), *a.shape[1:]), a.dtype) for name, a in arrays.items()
        }
        joined = {name: array for name, array in joined.items() if name in arrays}
        wanted = np.isin(piece.numbers, numbers)
        for name, array in joined.items():
            array[np.searchsorted(numbers, piece.numbers[wanted])] = arrays[name][wanted]
    return unpack_table(Content(description, joined))


def merged(pieces: Sequence[Table]) -> Table:
    return assembled(pieces, np.unique(np.concatenate([piece.numbers for piece in pieces])))


def pack_table(table: Table) -> Content:
    arrays = {
        "numbers": table.numbers,
        "accuracy": table.accuracy,
        "hits": table.hits,
        "counts": table.counts,
    }
    return Content(
        {
            "columns": list(table.columns),
            "entries": dict(table.entries),
            "label_axes": dict(table.label_axes),
            "by_image": list(table.by_image),
        },
        {name: array for name, array in arrays.items() if array is not None}
        | prefixed("column", table.columns),
    )


def unpack_table(content: Content) -> Table:
    description, arrays = content
    return Table(
        arrays["numbers"],
        arrays["accuracy"],
        {name: arrays[f"column/{name}"] for name in description["columns"]},
        arrays.get("hits"),
        arrays.get("counts"),
        description["entries"],
        description["label_axes"],
        description["by_image"],
    )
