"""Finds the labels of images: in class folders, in tables, in array files or in an argument."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from autoeval.core.errors import InputError, Notice, listed
from autoeval.data.images import Indices
from autoeval.data.labels import Labels, checked_labels, label_key
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.array_files import array_names, is_array_file, is_idx, open_array
from autoeval.io.class_folders import class_folders, label_tables_in
from autoeval.io.coco import CocoImages
from autoeval.io.file_names import FileFinder
from autoeval.io.label_tables import LabelTable, image_number, is_label_table, read_label_table
from autoeval.io.readers import (
    ImageSet,
    is_path,
    listed_files,
    open_images,
    read_into_memory,
    warn_if_from_elsewhere,
)
from autoeval.io.sources import FileImages, ImageSource
from autoeval.io.tables import is_table

_log = logging.getLogger("autoeval")


# A table, and the index of each row's image.
MatchedTable = tuple[LabelTable, Sequence[int]]


class FoundLabels(NamedTuple):
    """The `labels` of the images at `indices`. `origin` tells the user where they were read from."""

    source: ImageSource
    indices: Indices
    labels: Labels | None
    origin: str
    tables: Sequence[MatchedTable] = ()


def open_labelled(given: Any, labels: Any = None, classes: Any = None) -> tuple[ImageSource, Indices, Labels]:
    """Returns the images, the indices of those that have a label, and their labels."""
    found = find_labels(given, labels, classes)
    assert found.labels is not None
    return found.source, found.indices, found.labels


def find_labels(given: Any, labels: Any, classes: Any, required: bool = True) -> FoundLabels:
    """Opens images and their labels. Without `labels`, those come from the folder or file at `given`."""
    if labels is None and is_table(given):
        table = read_label_table(Path(given))
        files, images = listed_files(table)
        if table.labels is None and not required:
            return FoundLabels(files, np.arange(len(files)), None, "", [(table, images)])
        return _from_tables(files, [(table, images)], classes)
    source = open_images(given)
    if labels is None and type(source) is FileImages:
        found = _from_folder(source, classes, required)
    elif is_label_table(labels):
        found = _from_tables(source, [matched_table(Path(labels), source)], classes)
    else:
        found = _from_values(given, source, labels, classes, required)
    if left_out := len(source) - len(found.indices):
        _log.warning(f"{left_out:,} of {len(source):,} images have no label and are left out.")
    return found


def _from_tables(source: ImageSource, tables: Sequence[MatchedTable], classes: Any) -> FoundLabels:
    by_image: dict[int, str] = {}
    for table, images in tables:
        for image, label in table.labelled(images, classes, partly=False).items():
            if by_image.setdefault(image, label) != label:
                raise InputError(
                    f"{table.table.path} and another table give {source.name(image)} different labels. Name "
                    "the right table as `labels` or --labels."
                )
    origin = listed([str(table.table.path) for table, _ in tables], 3)
    return FoundLabels(source, *_in_image_order(by_image), origin, tables)


def _from_folder(source: FileImages, classes: Any, required: bool) -> FoundLabels:
    folders = class_folders(source, () if classes is None else list(map(str, np.ravel(classes))))
    tables, everything = (
        list(_tables_in(source, must_fit=required and not all(folders))),
        np.arange(len(source)),
    )
    with_labels = [(table, images) for table, images in tables if table.labels]
    # One folder for all images is no class, if a table has labels for them.
    if all(folders) and not (with_labels and len(set(folders)) == 1):
        _warn_of_other_labels(source, set(map(label_key, map(str, folders))), with_labels)
        tables = [
            (replace(table, labels=[str(folders[at]) for at in images]), images) for table, images in tables
        ]
        return FoundLabels(source, everything, np.array(folders), "the subfolders' names", tables)
    try:
        if with_labels:
            return _from_tables(source, with_labels, classes)._replace(tables=tables)
    except InputError as error:
        if required:
            raise
        source.warn(Notice("unclear_labels", f"The images are taken to have no labels, because of {error}"))
    if required or any(folders):
        raise InputError(
            f"{source.folder / source.names[folders.index(None)]} has no label: use one subfolder for each "
            "class, or give a table of files and labels as `labels` or --labels."
        )
    return FoundLabels(source, everything, None, "", tables)


def _tables_in(source: FileImages, must_fit: bool) -> Iterator[MatchedTable]:
    """Yields the folder's tables about its images. Nobody named them, so no label is guessed.

    With `must_fit`, a table of labels that lists other images is an error, and otherwise it is skipped.
    """
    for path in label_tables_in(source):
        table = None
        try:
            table = read_label_table(path)
            table = LabelTable(table.table, table.names, None) if table.labels_are_guessed else table
            yield table, _images_near(table, source)
        except InputError:
            if must_fit and table and table.names and table.labels:
                raise


def _warn_of_other_labels(source: FileImages, classes: set[str], tables: list[MatchedTable]) -> None:
    for table, _ in tables:
        if not set(map(label_key, set(table.labels or ()))) <= classes:
            message = (
                f"The labels come from the subfolders of {source.folder}, but {table.table.path} has other "
                "ones. To use those, give that table as `labels` or --labels."
            )
            source.warn(Notice("unclear_labels", message))


def _images_near(table: LabelTable, source: FileImages) -> list[int]:
    """Finds a table's images in its own folder, since each split's table may use the same names."""
    inside = "".join(f"{part}/" for part in table.table.path.parent.relative_to(source.folder).parts)
    near = [index for index, name in enumerate(source.names) if name.startswith(inside)]
    names = [source.names[index].removeprefix(inside) for index in near]
    return [near[place] for place in _found_in(table, FileFinder(names, table.table.path.parent), source)]


def _from_values(given: Any, source: ImageSource, labels: Any, classes: Any, required: bool) -> FoundLabels:
    origin = str(labels) if is_path(labels) else "`labels`"
    if labels is None and is_path(given):
        labels, origin = _stored_labels(Path(given), source), "the data set's own labels"
    if labels is None and not required:
        return FoundLabels(source, np.arange(len(source)), None, "")
    try:
        return FoundLabels(source, *labels_for(source, labels, classes, partly=False), origin)
    except InputError as error:
        if not is_path(given) or is_path(labels):
            raise
        raise InputError(f"{given}: {error}") from error


def labels_for(source: ImageSource, labels: Any, classes: Any, *, partly: bool) -> tuple[Indices, Labels]:
    """Returns the indices of the labelled images, and their labels.

    `labels` is a label for each image, a dict from file names or image numbers to labels, or a file of
    labels.
    """
    if is_label_table(labels):
        table, images = matched_table(Path(labels), source)
        return _in_image_order(table.labelled(images, classes, partly=partly))
    if is_path(labels):
        labels = read_label_array(Path(labels))
    elif isinstance(labels, Mapping):
        try:
            by_image = _by_image(labels, find := finder_for(source))
        except InputError as error:
            raise InputError(f"In the labels, {error}") from error
        warn_if_from_elsewhere("`labels`", find, source)
        return _in_image_order(by_image)
    return np.arange(len(source)), checked_labels(labels, len(source))


def matched_table(path: Path, source: ImageSource) -> MatchedTable:
    """Reads a table about the images of `source`. For an array, it may simply have a row for each."""
    table = read_label_table(path)
    if table.names is not None or isinstance(source, FileImages):
        return table, _found_in(table, finder_for(source), source)
    if (count := len(table.table.rows)) != len(source):
        raise InputError(f"There are {len(source):,} images, but {path} has {count:,} rows.")
    return table, range(count)


def _found_in(table: LabelTable, find: Callable[[str], int], source: ImageSource) -> list[int]:
    images = table.found_by(find)
    warn_if_from_elsewhere(table.table.path, find, source)
    return images


def _by_image(labels: Mapping[Any, Any], find: Callable[[str], int]) -> dict[int, Any]:
    by_image: dict[int, Any] = {}
    for name, label in labels.items():
        if label is None:
            raise InputError(f"{name!r} has None for a label.")
        if str(first := by_image.setdefault(find(str(name)), label)) != str(label):
            raise InputError(f"the image {name!r} has two labels, {first} and {label}.")
    return by_image


def read_label_array(path: Path) -> np.ndarray:
    if not path.is_file() or not is_array_file(path):
        raise InputError(f"There is no CSV table, .npy, .npz or idx file of labels at {path}.")
    return open_array(path, "labels").whole()


def read_images(given: Any, preprocessing: Preprocessing, *, labelled: bool = False) -> ImageSet:
    if labelled:
        return read_into_memory(given, *open_labelled(given), preprocessing, with_masks=True)
    source = open_images(given)
    return read_into_memory(given, source, np.arange(len(source)), None, preprocessing)


def _stored_labels(path: Path, source: ImageSource) -> np.ndarray | None:
    if isinstance(source, CocoImages):
        return source.labels
    if is_idx(path):
        return read_label_array(_labels_beside(path))
    return read_label_array(path) if "labels" in array_names(path) else None


def _labels_beside(path: Path) -> Path:
    labels = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    if labels == path:
        raise InputError(f"{path} is not an idx images file, which is named like train-images-idx3-ubyte.")
    if not labels.is_file():
        raise InputError(f"{path} has no labels: expected the file {labels.name} beside it.")
    return labels


def finder_for(source: ImageSource) -> Callable[[str], int]:
    return (
        FileFinder(source.names, source.folder)
        if isinstance(source, FileImages)
        else partial(image_number, count=len(source))
    )


def _in_image_order(labels: dict[int, Any]) -> tuple[Indices, Labels]:
    if not labels:
        raise InputError("No image has a label.")
    indices = sorted(labels)
    return np.array(indices), checked_labels([labels[index] for index in indices], len(indices))
