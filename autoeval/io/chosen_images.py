"""Writes and reads the table of the images that `choose` wants labelled."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from autoeval.core.errors import InputError
from autoeval.core.storage import PathLike, check_writable, write_text
from autoeval.data.images import Indices
from autoeval.data.labels import plain_label
from autoeval.io.label_tables import read_label_table
from autoeval.io.labelled import MatchedTable
from autoeval.io.sources import FileImages, ImageSource
from autoeval.io.tables import as_csv, header_key, unmarked_if_ascii

# How many of the target's images a chosen one represents. This column marks a table as one from `choose`.
_STANDS_FOR = "stands_for"


def check_replaceable(path: PathLike) -> None:
    """Labels take work, so a table that has any is never overwritten."""
    path = check_writable(path)
    if path.suffix.lower() != ".csv":
        raise InputError(f"The name of the table to write must end in .csv; got {path}.")
    if path.exists() and path.stat().st_size and any(read_label_table(path).labels or ()):
        raise InputError(f"{path} has labels in it, which would be lost. Choose another name.")


def write_chosen(
    path: PathLike, source: ImageSource, indices: Indices, stands_for: Sequence[int], classes: Sequence[str]
) -> None:
    """The predictions are left out, since they would sway whoever labels."""
    names = (source.name(index) if isinstance(source, FileImages) else index for index in indices.tolist())
    rows = ([name, "", size] for name, size in zip(names, stands_for, strict=True))
    text = as_csv([["image", "label", _STANDS_FOR], *rows])
    # Excel keeps a marked file in UTF-8, which the labels that are yet to be typed may need.
    write_text(path, unmarked_if_ascii(text) if "".join(classes).isascii() else text)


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
