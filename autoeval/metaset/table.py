"""The meta-set table."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from autoeval.storage import Arrays


@dataclass(frozen=True, eq=False)
class Table:
    """One row for each set: its number, its true accuracy and an array for each representation.

    `hits` says which of a set's first images the model got right. It is there while estimators are fitted.
    """

    numbers: Int[np.ndarray, " sets"]
    accuracy: Float[np.ndarray, " sets"]
    columns: Arrays
    hits: Bool[np.ndarray, "sets images"] | None = None

    def __len__(self) -> int:
        return len(self.numbers)


def select_rows(table: Table, chosen: np.ndarray) -> Table:
    columns = {name: column[chosen] for name, column in table.columns.items()}
    hits = None if table.hits is None else table.hits[chosen]
    return Table(table.numbers[chosen], table.accuracy[chosen], columns, hits)
