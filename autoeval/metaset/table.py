"""The meta-set table."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from autoeval.storage import Arrays


@dataclass(frozen=True, eq=False)
class Table:
    """One row for each set: its number, its true accuracy and an array for each representation."""

    numbers: Int[np.ndarray, " sets"]
    accuracy: Float[np.ndarray, " sets"]
    columns: Arrays

    def __len__(self) -> int:
        return len(self.numbers)


def select_rows(table: Table, chosen: np.ndarray) -> Table:
    columns = {name: column[chosen] for name, column in table.columns.items()}
    return Table(table.numbers[chosen], table.accuracy[chosen], columns)
