"""Reads `by`: the name of each image's slice, from its subfolder, a column or the user's values."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from jaxtyping import Shaped

from autoeval.core.errors import InputError
from autoeval.io.layouts import cells_of, column_of, finder_for, images_of, tables_about
from autoeval.io.sources import ImageSource

Names = Shaped[np.ndarray, " n"]

FOLDER, UNNAMED = "folder", "(none)"
MOST_SLICES = 1000


def slice_names(source: ImageSource, by: Any) -> Names:
    """Returns a name for each image. One without a subfolder or a value is `UNNAMED`."""
    if isinstance(by, str):
        if by == FOLDER and not (source.is_named or source.listing):
            raise InputError('by="folder" needs files. For an array, give a value for each image.')
        is_column = by != FOLDER or not source.is_named or cells_of(source, tables_about(source), by)
        values = column_of(source, by) if is_column else subfolders(source)
    elif isinstance(by, Mapping):
        find = finder_for(source)
        by_image = {find(str(name)): value for name, value in by.items()}
        values = [by_image.get(index) for index in range(len(source))]  # type: ignore[misc]
    elif isinstance(by, Iterable):
        if isinstance(by, np.ndarray) and by.dtype.kind == "M":  # As a list, times would be nanoseconds.
            by = np.datetime_as_string(by, "auto")
        listed = by.tolist() if hasattr(by, "tolist") else list(by)
        if len(listed) != len(source):
            raise InputError(f"There are {len(source):,} images, but `by` has {len(listed):,} values.")
        values = [listed[place] for place in images_of(by, source).argsort()]
    else:
        raise InputError(f'`by` must be "folder", "auto", a column or a value for each image; got {by!r}.')
    names = np.array(list(map(_name_of, values)), object)
    if (count := len(set(names))) > MOST_SLICES:
        raise InputError(f"`by` gives {count:,} slices, which is past the limit of {MOST_SLICES:,}.")
    return names


def _name_of(value: Any) -> str:
    """A column of whole numbers turns into floats if one is missing."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = str(value).strip()
    return UNNAMED if value is None or text in ("", "nan", "NaT", "<NA>") else text


def subfolders(source: ImageSource) -> list[str]:
    """Returns each image's folder, at the first level where the images part."""
    paths = [source.name(index).split("/")[:-1] for index in range(len(source))]
    folders = [""] * len(paths)
    for depth in range(max(map(len, paths))):
        if len(set(folders := ["".join(path[depth : depth + 1]) for path in paths])) > 1:
            break
    return folders


def known_groupings(source: ImageSource) -> Iterator[tuple[str, list[str]]]:
    """Yields the subfolders and the table's columns, each with the words that introduce one of its values."""
    if source.is_named:
        yield "from", subfolders(source)
    tables = tables_about(source)
    for column in dict.fromkeys(name for table, _ in tables for name in table.table.header if name):
        with suppress(InputError):  # Several columns have this name.
            if cells := cells_of(source, tables, column):
                yield f"with the {column}", cells
