"""Reads each image's subject from an argument, from a file of subjects, or from the data set itself."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from autoeval.core.errors import InputError
from autoeval.data.labels import label_key
from autoeval.data.subjects import Subjects, checked_subjects
from autoeval.io.array_files import array_names, is_array_file, open_array
from autoeval.io.coco import CocoImages
from autoeval.io.label_tables import LabelTable, has_subjects, read_label_table
from autoeval.io.readers import finder_for, is_path, listed_files
from autoeval.io.sources import FileImages, ImageSource
from autoeval.io.tables import COLLECTION_HEADERS, SUBJECT_HEADERS, TextTable, is_table

_ARRAY_NAMES = ("groups", "subjects")


def read_subjects(given: Any, source: ImageSource, groups: Any = None, labels: Any = None) -> Subjects | None:
    """Returns the subject of each image in `source`, which was opened from `given`. No label is used.

    Without `groups`, the subjects come from the table of `labels`, or else from the file at `given`.
    """
    subjects = _from_data_set(given, source, labels) if groups is None else _from_groups(groups, source)
    if subjects is None or not subjects.recorded.any():
        if groups is not None:
            raise InputError("The groups name no subject.")
        return None
    if lacking := np.sum(~subjects.recorded):
        logging.getLogger("autoeval").warning(
            f"{lacking:,} of {len(source):,} images have no subject, and each counts as one of its own."
        )
    return subjects


def subjects_in(table: TextTable) -> Subjects | None:
    """Returns the subject of each row, or None if the table has no column of subjects."""
    names = table.cells(table.column(SUBJECT_HEADERS))
    try:
        collections = table.cells(table.column(COLLECTION_HEADERS)) if names else None
        return None if names is None else checked_subjects(names, len(names), collections)
    except InputError as error:
        raise InputError(f"{table.path}: {error}") from error


def subjects_beside(labels: Any, source: ImageSource) -> Subjects | None:
    """Returns the subject of each image, if `labels` is a table with a column of subjects."""
    if is_table(labels):
        table = read_label_table(Path(labels))
        if has_subjects(table.table) and (rows := subjects_in(table.table)):
            return _by_image(rows, _images_of(table, source), source)
    return None


def _from_data_set(given: Any, source: ImageSource, labels: Any) -> Subjects | None:
    if beside := subjects_beside(labels, source):
        return beside
    if isinstance(source, CocoImages):
        return checked_subjects(source.groups, len(source))
    if is_table(given):
        table = read_label_table(Path(given))
        rows = subjects_in(table.table) if has_subjects(table.table) else None
        return rows and _by_image(rows, listed_files(table)[1], source)
    if is_path(given) and Path(given).is_file() and {*_ARRAY_NAMES} & {*array_names(Path(given))}:
        return _from_array_file(Path(given), len(source))
    return None


def _from_groups(groups: Any, source: ImageSource) -> Subjects:
    if is_table(groups):
        table = read_label_table(Path(groups))
        rows = subjects_in(table.table)
        if rows is None and table.labels is not None and len(table.table.header) == 2:
            rows = checked_subjects(table.labels, len(table.labels))
        if rows is None:
            raise InputError(f"{groups} has no column named subject.")
        return _by_image(rows, _images_of(table, source), source)
    if is_path(groups):
        if not Path(groups).is_file() or not is_array_file(Path(groups)):
            raise InputError(f"There is no CSV table, .npy or .npz file of subjects at {groups}.")
        return _from_array_file(Path(groups), len(source))
    if isinstance(groups, Mapping):
        images = list(map(finder_for(source), map(str, groups)))
        return _by_image(checked_subjects(list(groups.values()), len(groups)), images, source)
    return checked_subjects(groups, len(source))


def _from_array_file(path: Path, count: int) -> Subjects:
    collections = open_array(path, "collections").whole() if "collections" in array_names(path) else None
    groups = open_array(path, *_ARRAY_NAMES).whole()
    try:
        return checked_subjects(groups, count, collections)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _images_of(table: LabelTable, source: ImageSource) -> Sequence[int]:
    if table.names is not None or isinstance(source, FileImages):
        return table.found_by(finder_for(source))
    if (count := len(table.table.rows)) != len(source):
        raise InputError(f"There are {len(source):,} images, but {table.table.path} has {count:,} rows.")
    return range(count)


def _by_image(rows: Subjects, images: Sequence[int], source: ImageSource) -> Subjects:
    places, rows = np.array(images, int)[rows.recorded], rows[rows.recorded]
    collections, names = (np.zeros(len(source), each.dtype) for each in (rows.collections, rows.names))
    subject_ids = np.zeros(len(source), int)
    collections[places], names[places], subject_ids[places] = rows.collections, rows.names, rows.subject_ids
    if len(clashes := np.flatnonzero(subject_ids[places] != rows.subject_ids)):
        image, other = places[clashes[0]], rows.names[clashes[0]]
        both = "collections" if label_key(other) == label_key(names[image]) else f"{other} and {names[image]}"
        raise InputError(f"{source.name(image)} is listed for two subjects: {both}.")
    return Subjects(collections, names)
