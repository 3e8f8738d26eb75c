"""The meta-set table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped

from autoeval.core.storage import Arrays, Content, prefixed


@dataclass(frozen=True, eq=False)
class Table:
    """One row for each set: its number, its true accuracy and an array for each representation.

    `hits` says which of a set's first images the model got right. It is there while estimators are fitted.
    For a segmenter, `accuracy` has each label's Dice, and `hits` its shares of right and wrong pixels.
    """

    numbers: Int[np.ndarray, " sets"]
    accuracy: Float[np.ndarray, " sets *labels"]
    columns: Arrays
    hits: Shaped[np.ndarray, "sets images ..."] | None = None

    def __len__(self) -> int:
        return len(self.numbers)


def select_rows(table: Table, chosen: np.ndarray) -> Table:
    columns = {name: column[chosen] for name, column in table.columns.items()}
    hits = None if table.hits is None else table.hits[chosen]
    return Table(table.numbers[chosen], table.accuracy[chosen], columns, hits)


def assembled(pieces: Iterable[Table], numbers: Int[np.ndarray, " sets"]) -> Table:
    """The rows of the sorted `numbers`, which the pieces have between them. Pieces are not held on to."""
    description: dict[str, Any] = {}
    whole: Arrays = {}
    for piece in pieces:
        description, arrays = pack_table(piece)
        whole = whole or {name: np.empty((len(numbers), *a.shape[1:]), a.dtype) for name, a in arrays.items()}
        wanted = np.isin(piece.numbers, numbers)
        for name, array in arrays.items():
            whole[name][np.searchsorted(numbers, piece.numbers[wanted])] = array[wanted]
    return unpack_table(Content(description, whole))


def merged(pieces: Sequence[Table]) -> Table:
    return assembled(pieces, np.unique(np.concatenate([piece.numbers for piece in pieces])))


def pack_table(table: Table) -> Content:
    arrays = {"numbers": table.numbers, "accuracy": table.accuracy, **prefixed("column", table.columns)}
    return Content(
        {"columns": list(table.columns)}, arrays | ({} if table.hits is None else {"hits": table.hits})
    )


def unpack_table(content: Content) -> Table:
    description, arrays = content
    columns = {name: arrays[f"column/{name}"] for name in description["columns"]}
    return Table(arrays["numbers"], arrays["accuracy"], columns, arrays.get("hits"))
