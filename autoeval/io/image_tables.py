"""Matches the rows of tables to images, and finds the images that `where` selects."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from autoeval.core.errors import InputError
from autoeval.data.images import Indices
from autoeval.io.class_folders import label_tables_in
from autoeval.io.file_names import FileFinder
from autoeval.io.image_files import image_names, name_order
from autoeval.io.label_tables import LabelTable, image_number, read_label_table
from autoeval.io.selection import SPLIT, Files, admits, as_files, part_of, rows_of
from autoeval.io.sources import FileImages, ImageSource

# The rows of a table that are meant, and the index of each one's image.
MatchedTable = tuple[LabelTable, Sequence[int]]


def listed_files(given: Any, strict: bool = True) -> tuple[FileImages, MatchedTable]:
    """Opens a table's files, sorted as a folder's would be. If `strict`, it must have `where`'s columns."""
    files, table = as_files(given), read_label_table(Path(given))
    if strict:
        part_of(files, table.table)
    table, folder = table.only(rows_of(files, table.table)), table.table.path.parent
    below = cache(partial(image_names, folder, quiet=True))
    finder = cache(lambda: _finder(below(), folder, files))

    def file_of(name: str) -> str:
        return Path(name).as_posix() if os.path.isfile(folder / name) else below()[finder()(name)]  # noqa: PTH113

    names = table.found_by(file_of)
    places = {name: place for place, name in enumerate(sorted(set(names), key=name_order))}
    return FileImages(folder, list(places)).read_as(given), (table, [places[name] for name in names])


def matched_table(path: Path, source: ImageSource) -> MatchedTable:
    """Reads a table about the images of `source`. For an array, it may simply have a row for each."""
    whole = read_label_table(path)
    table = whole.only(rows := rows_of(source.files, whole.table))
    if table.names is not None or isinstance(source, FileImages):
        return table, table.found_by(finder_for(source))
    if (count := len(whole.table.rows)) != len(source):
        raise InputError(f"There are {len(source):,} images, but {path} has {count:,} rows.")
    return table, rows


def tables_in(source: FileImages, must_fit: bool = False) -> Iterator[MatchedTable]:
    """Yields the folder's tables about its images. Nobody named them, so no label is guessed.

    With `must_fit`, a table of labels that lists other images is an error, and otherwise it is skipped.
    """
    for path in label_tables_in(source):
        table = None
        try:
            table = read_label_table(path)
            table = LabelTable(table.table, table.names, None) if table.labels_are_guessed else table
            table = table.only(rows_of(source.files, table.table))
            # Each split's table may use the same names, so a table is about its own folder.
            inside = "".join(f"{part}/" for part in path.parent.relative_to(source.folder).parts)
            near = [index for index, name in enumerate(source.names) if name.startswith(inside)]
            names = [source.names[index].removeprefix(inside) for index in near]
            yield table, [near[at] for at in table.found_by(_finder(names, path.parent, source.files))]
        except InputError:
            if must_fit and table and table.names and table.labels:
                raise


def selected(source: ImageSource, tables: Sequence[MatchedTable]) -> Indices:
    """Returns the images that `where` asks for, by the columns of the `tables` or by the splits' folders."""
    files, chosen = source.files, np.arange(len(source))
    for column, wanted in files.where.items():
        if listing := [images for table, images in tables if table.table.column([column]) is not None]:
            admitted = [index for images in listing for index in images]
        elif column == SPLIT and type(source) is FileImages:
            folders = (name.split("/")[:-1] for name in source.names)
            is_meant = cache(partial(admits, files, SPLIT))
            admitted = [index for index, path in enumerate(folders) if any(map(is_meant, path))]
        else:
            raise InputError(f"No table of {files} has the column {column}, which `where` or --where names.")
        if not len(chosen := chosen[np.isin(chosen, admitted)]):
            raise InputError(f"No image of {files} has the {column} {wanted}.")
    return chosen


def finder_for(source: ImageSource) -> Callable[[str], int]:
    if isinstance(source, FileImages):
        return _finder(source.names, source.folder, source.files)
    return partial(image_number, count=len(source))


def _finder(names: Sequence[str], folder: Path, files: Files) -> FileFinder:
    return FileFinder(names, None if "same-images" in files.assume else folder)
