"""Reads each image's subject from an argument, from a file of subjects, or from the data set itself."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from autoeval.core.errors import InputError
from autoeval.data.labels import label_key
from autoeval.data.subjects import Subjects, checked_subjects
from autoeval.io.array_files import array_names, is_array_file, open_array
from autoeval.io.coco import CocoImages
from autoeval.io.image_tables import MatchedTable, finder_for, listed_files, matched_table
from autoeval.io.label_tables import is_label_table
from autoeval.io.readers import is_path
from autoeval.io.sources import ImageSource
from autoeval.io.subject_columns import NO_SUBJECTS, subjects_in
from autoeval.io.tables import is_table

_ARRAY_NAMES = ("groups", "subjects")


def read_subjects(
    given: Any, source: ImageSource, groups: Any = None, labels: Sequence[MatchedTable] = ()
) -> Subjects | None:
    """Returns the subject of each image in `source`, which was opened from `given`.

    Without `groups`, the subjects come from the tables of `labels`, or else from the file at `given`.
    """
    if is_path(groups) and str(groups) == NO_SUBJECTS:
        return None
    if groups is None or names_a_column(groups):
        subjects = _from_data_set(given, source, labels, groups and str(groups))
    else:
        subjects = _from_groups(groups, source)
    if subjects is None or not subjects.recorded.any():
        if groups is not None:
            raise InputError("The groups name no subject.")
        return None
    if lacking := np.sum(~subjects.recorded):
        logging.getLogger("autoeval").warning(
            f"{lacking:,} of {len(source):,} images have no subject, and each counts as one of its own."
        )
    return subjects


def names_a_column(groups: Any) -> bool:
    return is_path(groups) and not Path(groups).suffix and not Path(groups).exists()


def subjects_beside(labels: Any, source: ImageSource) -> Subjects | None:
    """Returns the subject of each image, if `labels` is a table with a column of subjects."""
    return _from_tables([matched_table(Path(labels), source)], source) if is_label_table(labels) else None


def _from_data_set(
    given: Any, source: ImageSource, labels: Sequence[MatchedTable], column: str | None
) -> Subjects | None:
    if beside := _from_tables(labels, source, column, are_labels=True):
        return beside
    if is_table(given):
        return _from_tables([listed_files(given, strict=False)[1]], source, column)
    if column is not None:
        raise InputError(
            f"There is no file of subjects at {column}, and no table that could have that column."
        )
    if isinstance(source, CocoImages):
        return replace(checked_subjects(source.groups, len(source)), origin="the photographs' ids")
    if is_path(given) and Path(given).is_file() and {*_ARRAY_NAMES} & {*array_names(Path(given))}:
        return _from_array_file(Path(given), len(source))
    return None


def _from_tables(
    tables: Sequence[MatchedTable], source: ImageSource, column: str | None = None, are_labels: bool = False
) -> Subjects | None:
    found = [
        (rows, images)
        for table, images in tables
        if images and (column or not table.labels_are_guessed)
        if (rows := subjects_in(table.table, (table.labels or []) if are_labels else None, column))
    ]
    if not found:
        return None
    joined = Subjects(
        np.concatenate([rows.collections for rows, _ in found]),
        np.concatenate([rows.names for rows, _ in found]),
        found[0][0].origin,
    )
    return _by_image(joined, [image for _, images in found for image in images], source)


def _from_groups(groups: Any, source: ImageSource) -> Subjects:
    if is_label_table(groups):
        table, images = matched_table(Path(groups), source)
        rows = subjects_in(table.table, [])
        if rows is None and table.labels is not None and len(table.table.header) == 2:
            rows = replace(checked_subjects(table.labels, len(table.labels)), origin=str(groups))
        if rows is None:
            raise InputError(f"{groups} has no column named subject.")
        return _by_image(rows, images, source)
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
        return replace(checked_subjects(groups, count, collections), origin=str(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _by_image(rows: Subjects, images: Sequence[int], source: ImageSource) -> Subjects:
    places, rows = np.array(images, int)[rows.recorded], rows[rows.recorded]
    collections, names = (np.zeros(len(source), each.dtype) for each in (rows.collections, rows.names))
    subject_ids = np.zeros(len(source), int)
    collections[places], names[places], subject_ids[places] = rows.collections, rows.names, rows.subject_ids
    if len(clashes := np.flatnonzero(subject_ids[places] != rows.subject_ids)):
        image, other = places[clashes[0]], rows.names[clashes[0]]
        both = "collections" if label_key(other) == label_key(names[image]) else f"{other} and {names[image]}"
        raise InputError(f"{source.name(image)} is listed for two subjects: {both}.")
    return Subjects(collections, names, rows.origin)
