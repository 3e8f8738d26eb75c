"""Writes and reads the table of the images that `choose` wants labelled."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from autoeval.core.errors import InputError
from autoeval.core.storage import PathLike
from autoeval.core.written_tables import check_replaceable, write_table
from autoeval.data.images import Indices
from autoeval.data.labels import plain_label
from autoeval.io.image_tables import MatchedTable
from autoeval.io.label_tables import read_label_table
from autoeval.io.sources import FileImages, ImageSource
from autoeval.io.tables import header_key

# How many of the target's images a chosen one represents. This column marks a table as one from `choose`.
_STANDS_FOR = "stands_for"
_HEADER = ("image", "label", _STANDS_FOR)


def check_no_labels_lost(path: PathLike) -> None:
    check_replaceable(path, _HEADER, _is_unlabelled)


def _is_unlabelled(row: list[str]) -> bool:
    return not row[1] and row[2].isdecimal()


def write_chosen(
    path: PathLike, source: ImageSource, indices: Indices, stands_for: Sequence[int], classes: Sequence[str]
) -> None:
    """The predictions are left out, since they would sway whoever labels."""
    names = (source.name(index) if isinstance(source, FileImages) else index for index in indices.tolist())
    rows = ([name, "", size] for name, size in zip(names, stands_for, strict=True))
    # Excel keeps a marked file in UTF-8, which the labels that are yet to be typed may need.
    write_table(path, _HEADER, rows, _is_unlabelled, marked=not "".join(classes).isascii())


def is_from_choose(path: Path) -> bool:
    try:
        return read_label_table(path).table.column([header_key(_STANDS_FOR)]) is not None
    except InputError:
        return False


def read_stands_for(matched: MatchedTable, indices: Indices) -> Float[np.ndarray, " n"] | None:
    """Returns how many images each of those at `indices` stands for, or None if the table does not say."""
    table, images = matched[0].table, matched[1]
    if (cells := table.cells(table.column([header_key(_STANDS_FOR)]))) is None:
        return None
    sizes, wanted = {}, set(indices.tolist())
    for row, image, cell in zip(table.rows, images, map(plain_label, cells), strict=True):
        if image in wanted:
            if not (cell.isdecimal() and int(cell)):
                raise table.error(
                    row,
                    f"{_STANDS_FOR} must stay as `choose` wrote it, so add no rows; got {cell!r}.",
                )
            sizes[image] = int(cell)
    return np.array([sizes[index] for index in indices.tolist()], float)
