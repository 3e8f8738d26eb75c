"""Opens a labelled data set: its images, with the labels and subjects that its files or arguments give."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from autoeval.core.defaults import OF_FOLDERS
from autoeval.core.errors import InputError, listed
from autoeval.core.paths import as_path, is_path
from autoeval.data.images import Indices
from autoeval.data.labels import MISSING, Labels, checked_labels, class_names, has_label, label_key
from autoeval.data.subjects import Subjects, checked_subjects
from autoeval.io.arrays import array_names, is_array_file, is_idx, open_array
from autoeval.io.coco import CocoImages
from autoeval.io.dataset import Dataset
from autoeval.io.files import (
    Files,
    as_files,
    pooled,
    require_one_split,
    split_folders,
    states_its_split,
    to_assume,
)
from autoeval.io.label_tables import (
    NO_SUBJECTS,
    LabelTable,
    MatchedTable,
    is_label_table,
    repeating_columns,
    require_labels_in_their_column,
    subjects_in,
)
from autoeval.io.layouts import (
    class_folders,
    finder_for,
    images_of,
    listed_files,
    matched_table,
    selected,
    tables_in,
)
from autoeval.io.manifest import Manifest
from autoeval.io.readers import collected, open_images, open_whole
from autoeval.io.sources import FileImages, ImageSource
from autoeval.io.tables import is_table

_log = logging.getLogger("autoeval")

_FOLDERS, _OWN_LABELS = "the subfolders' names", "the data set's own labels"


def open_dataset(images: Any, labels: Any, groups: Any, classes: Any, needs_labels: bool = True) -> Dataset:
    """Opens images with their labels and subjects, from the arguments or else from the files at `images`."""
    if isinstance(images, Dataset):
        return images
    found = _find_labels(images := collected(images), labels, classes, needs_labels)
    subjects = read_subjects(images, found.source, groups, found.tables)
    columns = [
        table.table.header[place]
        for table, _ in [table for table in found.tables if table[1]][:1]
        for place in repeating_columns(table.table, table.labels or [])
    ]
    names = () if found.labels is None else class_names(found.with_named_labels().labels)
    line = summary(
        found.source.files if found.source.manifest else images,
        len(found.indices),
        names,
        found.origin,
        subjects,
        columns,
    )
    return replace(found, subjects=subjects and subjects[found.indices], summary=line)


def _find_labels(given: Any, labels: Any, classes: Any, required: bool) -> Dataset:
    """Opens images and their labels. Without `labels`, those come from the folder or file at `given`.

    Only a set that is about to be split needs no labels, and only that may pool splits unasked.
    """
    if isinstance(labels, Files):
        raise InputError("Give the images as autoeval.Files, and the labels as a plain path.")
    if labels is None and is_table(given):
        source, listing = listed_files(given)
        found = Dataset.of(source, tables=[listing])
        found = _from_tables(source, [listing], classes, required) if required or listing[0].labels else found
    elif isinstance(given, ImageSource) and given.manifest and (labels is None or names_a_column(labels)):
        found = _from_records(given, given.manifest, labels and str(labels), classes, required)
    elif is_label_table(labels):
        whole = open_whole(given)
        listing = matched_table(as_path(labels), whole)
        own = [whole.manifest.listing] if whole.manifest else []
        selected(whole, [listing, *own])
        found = _from_tables(whole, [listing], classes, required)
        found = replace(found, tables=[listing, *own])
    elif labels is None and (type(given) is FileImages or (is_path(given) and as_path(given).is_dir())):
        found = _from_folder(cast(FileImages, open_whole(given)), classes, required)
    else:
        found = _from_values(given, open_images(given), labels, classes, required)
    if labels is not None and is_path(given) and as_path(given).is_dir():
        folders = split_folders([found.source.name(at) for at in found.indices])
        if not any(states_its_split(table.table) for table, _ in found.tables):
            found = replace(found, splits=pooled(found.source.files, folders))
    return _only_those_meant(found, classes, required, selects=labels is None or is_label_table(labels))


def _only_those_meant(found: Dataset, classes: Any, required: bool, selects: bool) -> Dataset:
    """Applies `where`, and leaves out the images whose label says that they have none."""
    source, files = found.source, found.source.files
    splits = next(filter(None, [*(table.splits(files) for table, _ in found.tables), found.splits]), None)
    require_one_split(files, splits if required else None)
    meant = selected(source, found.tables) if selects else np.arange(len(source))
    kept = np.isin(found.indices, meant)
    if found.labels is not None:
        from_text = found.tables and found.origin not in (_FOLDERS, _OWN_LABELS)
        kept[kept] = has_label(found.labels[kept], classes, MISSING if from_text else ())
    if not kept.any():
        raise InputError("No image has a label.")
    if left_out := len(meant) - kept.sum():
        _log.warning(f"{left_out:,} of {len(meant):,} images have no label and are left out.")
    labels = None if found.labels is None else found.labels[kept]
    return replace(found, indices=found.indices[kept], labels=labels, splits=splits)


def _from_tables(
    source: ImageSource, tables: Sequence[MatchedTable], classes: Any, required: bool
) -> Dataset:
    for table, _ in tables if required else ():  # This comes first, since a test set's labels may be blank.
        require_one_split(source.files, table.splits(source.files))
    by_image: dict[int, str] = {}
    for table, images in tables:
        for image, label in table.labelled(images, classes, partly=False).items():
            if by_image.setdefault(image, label) != label:
                raise InputError(
                    f"{table.table.path} and another table give {source.name(image)} different labels. Name "
                    "the right table as `labels` or --labels."
                )
    origin = listed([str(table.table.path) for table, _ in tables], 3)
    return Dataset(source, *_in_image_order(by_image), origin, tables)


def _from_records(
    source: ImageSource, manifest: Manifest, column: str | None, classes: Any, required: bool
) -> Dataset:
    indices, labels, names = manifest.labels(column, classes)
    if not labels and not required:
        return Dataset.of(source, tables=[manifest.listing])
    if not labels:
        raise InputError(
            "No image has a label. Give (image, label) pairs or a column `label`. Or give the labels, or "
            "the name of their column, as `labels` or --labels."
        )
    checked = checked_labels(labels, len(labels))
    return Dataset(source, indices, checked, _OWN_LABELS, [manifest.listing], class_names=names)


def own_labels(images: Any) -> list[Any] | None:
    """Returns the labels that came with collected records, as they came."""
    manifest = images.manifest if isinstance(images, ImageSource) else None
    return manifest.labels(None, None)[1] if manifest else None


def _from_folder(source: FileImages, classes: Any, required: bool) -> Dataset:
    folders, of_splits = class_folders(source, classes)
    tables = list(tables_in(source, must_fit=not all(folders)))
    meant, with_labels = selected(source, tables), [table for table in tables if table[0].labels]
    used = sorted({part for at in meant for part in source.names[at].split("/")[:-1]} & set(of_splits))
    splits = pooled(source.files, used) if len(used) > 1 else None
    named = [folders[index] for index in meant]
    # One folder for all images is no class, if a table has labels for them.
    if all(named) and not (with_labels and len(set(folders)) == 1):
        if not set(OF_FOLDERS).intersection(source.files.assume):
            for table, images in with_labels:
                _require_agreement(source, table, [str(folders[at]) for at in images])
        tables = [
            (replace(table, labels=[str(folders[at]) for at in images]), images) for table, images in tables
        ]
        return Dataset(source, meant, np.array(named), _FOLDERS, tables, splits)
    if with_labels:
        require_one_split(source.files, splits if required else None)  # A test set's labels may be blank.
        wanted = [label for label in with_labels if np.isin(label[1], meant).any()]
        return replace(_from_tables(source, wanted, classes, required), tables=tables, splits=splits)
    if required or any(named):
        raise InputError(
            f"{source.folder / source.names[meant[named.index(None)]]} has no label: use one subfolder for "
            "each class, or give a table of files and labels as `labels` or --labels."
        )
    return Dataset(source, meant, None, "", tables, splits)


def _require_agreement(source: FileImages, table: LabelTable, folders: list[str]) -> None:
    """A table may number the classes that the folders name. Any other difference is a contradiction."""
    pairs = {(label_key(a), label_key(b)) for a, b in set(zip(folders, table.labels or (), strict=True))}
    are_numbered = all(b.isdecimal() and not a.isdecimal() for a, b in pairs)
    is_one_to_one = len(pairs) == len(dict(pairs)) == len({b for _, b in pairs})
    if (odd := sorted((a, b) for a, b in pairs if a != b)) and not (are_numbered and is_one_to_one):
        raise InputError(
            f"{table.table.path} has the label {odd[0][1]!r} for an image in the folder {odd[0][0]}. To use "
            "the table, give it as `labels` or --labels. Or are the folders right? "
            f"{to_assume('outer-classes')}"
        )


def _from_values(given: Any, source: ImageSource, labels: Any, classes: Any, required: bool) -> Dataset:
    origin = str(labels) if is_path(labels) else "`labels`"
    if labels is None and is_path(given):
        labels, origin = _stored_labels(as_path(given), source), _OWN_LABELS
    if labels is None and not required:
        return Dataset.of(source)
    try:
        return Dataset(source, *labels_for(source, labels, classes, partly=False), origin)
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
        table, images = matched_table(as_path(labels), source)
        require_labels_in_their_column(table)
        return _in_image_order(table.labelled(images, classes, partly=partly))
    if is_path(labels):
        labels = read_label_array(as_path(labels))
    elif isinstance(labels, Mapping):
        try:
            by_image = _by_image(labels, finder_for(source))
        except InputError as error:
            raise InputError(f"In the labels, {error}") from error
        return _in_image_order(by_image)
    return np.arange(len(source)), checked_labels(labels, len(source))[images_of(labels, source).argsort()]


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


def _in_image_order(labels: dict[int, Any]) -> tuple[Indices, Labels]:
    if not labels:
        raise InputError("No image has a label.")
    indices = sorted(labels)
    return np.array(indices), checked_labels([labels[index] for index in indices], len(indices))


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
    return is_path(groups) and not as_path(groups).suffix and not as_path(groups).exists()


def subjects_beside(labels: Any, source: ImageSource) -> Subjects | None:
    """Returns the subject of each image, if `labels` is a table with a column of subjects."""
    return (
        _subjects_from_tables([matched_table(as_path(labels), source)], source)
        if is_label_table(labels)
        else None
    )


def _from_data_set(
    given: Any, source: ImageSource, labels: Sequence[MatchedTable], column: str | None
) -> Subjects | None:
    if beside := _subjects_from_tables(labels, source, column, are_labels=True):
        return beside
    if source.listing:
        return _subjects_from_tables([source.listing], source, column)
    if column is not None:
        raise InputError(
            f"There is no file of subjects at {column}, and no table that could have that column."
        )
    if isinstance(source, CocoImages):
        return replace(checked_subjects(source.groups, len(source)), origin="the photographs' ids")
    if is_path(given) and as_path(given).is_file() and {*_ARRAY_NAMES} & {*array_names(as_path(given))}:
        return _from_array_file(as_path(given), len(source))
    return None


def _subjects_from_tables(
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
    return _subjects_by_image(joined, [image for _, images in found for image in images], source)


def _from_groups(groups: Any, source: ImageSource) -> Subjects:
    if is_label_table(groups):
        table, images = matched_table(as_path(groups), source)
        rows = subjects_in(table.table, [])
        if rows is None and table.labels is not None and len(table.table.header) == 2:
            rows = replace(checked_subjects(table.labels, len(table.labels)), origin=str(groups))
        if rows is None:
            raise InputError(f"{groups} has no column named subject.")
        return _subjects_by_image(rows, images, source)
    if is_path(groups):
        if not as_path(groups).is_file() or not is_array_file(as_path(groups)):
            raise InputError(f"There is no CSV table, .npy or .npz file of subjects at {groups}.")
        return _from_array_file(as_path(groups), len(source))[images_of(groups, source).argsort()]
    if isinstance(groups, Mapping):
        images = list(map(finder_for(source), map(str, groups)))
        return _subjects_by_image(checked_subjects(list(groups.values()), len(groups)), images, source)
    return checked_subjects(groups, len(source))[images_of(groups, source).argsort()]


def _from_array_file(path: Path, count: int) -> Subjects:
    collections = open_array(path, "collections").whole() if "collections" in array_names(path) else None
    groups = open_array(path, *_ARRAY_NAMES).whole()
    try:
        return replace(checked_subjects(groups, count, collections), origin=str(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _subjects_by_image(rows: Subjects, images: Sequence[int], source: ImageSource) -> Subjects:
    places, rows = np.array(images, int)[rows.recorded], rows[rows.recorded]
    collections, names = (np.zeros(len(source), array.dtype) for array in (rows.collections, rows.names))
    subject_ids = np.zeros(len(source), int)
    collections[places], names[places], subject_ids[places] = rows.collections, rows.names, rows.subject_ids
    if len(clashes := np.flatnonzero(subject_ids[places] != rows.subject_ids)):
        image, other = places[clashes[0]], rows.names[clashes[0]]
        both = "collections" if label_key(other) == label_key(names[image]) else f"{other} and {names[image]}"
        raise InputError(f"{source.name(image)} is listed for two subjects: {both}.")
    return Subjects(collections, names, rows.origin)


_CLASSES_SHOWN = 8


def summary(
    given: Any,
    count: int,
    classes: Sequence[str],
    origin: str,
    subjects: Subjects | None,
    columns: Sequence[str] = (),
) -> str:
    """`origin` says where the labels came from, and `columns` are those that might name subjects."""
    where = f" in {given}" if is_path(given) else ""
    where += "".join(f" with the {column} {value}" for column, value in as_files(given).where.items())
    labels = "no labels"
    if classes:
        counted = f"{len(classes):,} class{'es' * (len(classes) > 1)}"
        labels = f"{counted} ({listed(classes, _CLASSES_SHOWN)}) from {origin}"
    if subjects is not None:
        people = f"{len(np.unique(subjects.subject_ids)):,} subjects from {subjects.origin}"
    elif columns:
        people = (
            f"no subjects. If the column {' or '.join(columns)} names them, give it as `groups` or --groups"
        )
    else:
        people = "no subjects, so each image counts as one"
    return f"Found {count:,} images{where}; {labels}; {people}."
