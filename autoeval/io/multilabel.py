"""Reads images that have any number of labels each: from multi-hot arrays, lists, tables and COCO's JSON."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from autoeval.core.errors import InputError, listed, report_guess
from autoeval.core.paths import as_path, is_path
from autoeval.data.images import Indices
from autoeval.data.labels import MULTILABEL_HINT, Classes, class_finder, class_names, label_key, plain_label
from autoeval.io.arrays import array_names
from autoeval.io.coco import Annotation, Photograph, as_images, is_coco
from autoeval.io.dataset import Dataset
from autoeval.io.files import name_order, require_one_split
from autoeval.io.label_tables import LabelTable, MatchedTable, image_column, is_label_table
from autoeval.io.labelled import names_a_column, read_label_array, read_subjects, summary
from autoeval.io.layouts import finder_for, images_of, listed_files, matched_table, selected, tables_in
from autoeval.io.manifest import Manifest
from autoeval.io.readers import collected, open_images, open_whole
from autoeval.io.sources import FileImages, ImageSource
from autoeval.io.tables import LABEL_HEADERS, Row, TextTable, is_table, read_json, read_table

# 1 where an image has a label, and 0 where it has not.
Marks = Int[np.ndarray, "n k"]

_MARKS = dict.fromkeys(("1", "true", "yes"), 1) | dict.fromkeys(("0", "false", "no", ""), 0)
OF_LISTS = (*LABEL_HEADERS, "tags", "classes", "categories", "finding labels")
_DELIMITERS = ";|,"
_NO_LABEL = re.compile(r"|-|none|no (labels?|findings?)")


class LabelNames(NamedTuple):
    """What the columns of some marks stand for.

    Attributes:
        names: None if they are the model's outputs, in order.
        are_listed: Whether the file lists its labels. Otherwise these are the ones that occur, sorted.
    """

    names: tuple[str, ...] | None = None
    are_listed: bool = False

    def assumed_for(self, classes: Classes) -> tuple[str, ...] | None:
        """Returns the names that a model without any is taken to have, if there is one for each output."""
        if classes.names or not self.names or len(self.names) != classes.outputs:
            return None
        return None if all(map(str.isdecimal, self.names)) else self.names

    def aligned(self, marks: Marks, classes: Classes) -> Marks:
        """Returns the marks with a column for each of the model's outputs."""
        classes = replace(classes, names=classes.names or self.assumed_for(classes))
        if self.names is None or (self.are_listed and not classes.names):
            if marks.shape[1] != classes.outputs:
                raise InputError(
                    f"The multi-hot labels have {marks.shape[1]:,} columns"
                    + f" ({listed(self.names or ())})" * bool(self.names)
                    + f", and the model has {classes.outputs:,} outputs."
                    + " Name those in order, as `classes` or --classes." * bool(self.names)
                )
            return marks
        names = np.array(self.names, str)
        if self.are_listed:
            is_known = np.array([class_finder(classes.known)(name) is not None for name in self.names], bool)
            if not is_known.all():
                report_guess(f"The model has no output for {listed(names[~is_known].tolist())}.")
            names, marks = names[is_known], marks[:, is_known]
        outputs = classes.outputs_of(names) if len(names) else np.zeros(0, int)
        lacking = [name for output, name in enumerate(classes.known) if output not in outputs]
        if self.are_listed and lacking:
            raise InputError(f"The labels say nothing of {listed(lacking)}, which the model predicts.")
        return (marks @ (outputs[:, None] == np.arange(classes.outputs)) > 0).astype(np.int32)


def is_multi_hot(labels: Any) -> bool:
    """Whether these are rows of 0 and 1, of which some have several ones or none."""
    try:
        array = np.asarray(None if is_path(labels) else labels)
    except (ValueError, TypeError, RuntimeError):
        return False
    is_table_of_marks = array.ndim == 2 and array.shape[1] > 1 and np.isin(array, (0, 1)).all()
    return bool(is_table_of_marks and (array.sum(axis=1) != 1).any())


@contextmanager
def suggesting_multilabel(images: Any, labels: Any, classes: Any) -> Iterator[None]:
    """Adds the remedy to a classifier's `InputError`, if a file gives some image several labels."""
    try:
        yield
    except InputError as error:
        most = 0
        if (is_path(labels) or (labels is None and is_path(images))) and MULTILABEL_HINT not in str(error):
            with suppress(InputError):
                table = _table_for(images, labels)
                most = _from_table(*table, _known(classes))[0].labels.sum(axis=1).max() if table else 0
        if most > 1:
            raise InputError(f"{error} {MULTILABEL_HINT}") from error
        raise


def _known(classes: Any) -> tuple[str, ...]:
    return () if classes is None else tuple(map(str, np.ravel(classes)))


def open_photographs(given: Any, what: str = "images") -> ImageSource:
    """Opens images as `open_images` does, but a COCO file's whole photographs in the place of its objects."""
    if not (is_path(given) and is_coco(path := as_path(given))):
        return open_images(given, what)
    wholes = [
        Annotation(name, Photograph(name, name, 1, 1), None, (0, 0, 1, 1), 1, None, False, True)
        for name in sorted(_read_coco(path)[0], key=name_order)
    ]
    found = as_images(path, wholes, wholes)
    return FileImages(found.folder, [whole.photograph.name for whole in found.objects]).read_as(given)


def open_multilabel(images: Any, labels: Any, groups: Any, classes: Any) -> tuple[Dataset, LabelNames]:
    """Opens images with their marks and subjects. `classes` are the model's names, or None."""
    known, images = _known(classes), collected(images)
    if labels is None and is_path(images) and is_coco(as_path(images)):
        source = open_photographs(images)
        by_name, names = _read_coco(as_path(images))
        sets = [by_name[name] for name in sorted(by_name, key=name_order)]
        found, named = _from_sets(source, range(len(source)), sets, names)
    elif _is_coco_file(labels):
        source, (by_name, names) = open_photographs(images), _read_coco(as_path(labels))
        found, named = _from_sets(
            source, list(map(finder_for(source), by_name)), list(by_name.values()), names
        )
    elif isinstance(images, ImageSource) and images.manifest and (labels is None or names_a_column(labels)):
        found, named = _from_records(images, images.manifest, labels and str(labels), known)
    elif listing := _table_for(images, labels):
        found, named = _from_table(*listing, known)
    else:
        found, named = _from_values(open_photographs(images), images, labels)
    given = "the data set's own labels" if labels is None else str(labels) if is_path(labels) else "`labels`"
    subjects = read_subjects(images, found.source, groups, found.tables)
    shown = named.names or known or tuple(map(str, range(found.labels.shape[1])))
    line = summary(images, len(found.indices), shown, found.origin or given, subjects)
    return replace(found, subjects=subjects and subjects[found.indices], summary=line), named


def checked_marks(labels: Any, count: int) -> Marks:
    """Checks multi-hot labels for `count` images."""
    try:
        array = np.asarray(labels, float)
    except (ValueError, TypeError):
        array = np.zeros(0)
    if array.ndim != 2 or not np.isin(array, (0, 1)).all():
        raise InputError(
            "A multi-label model's labels must be N x K values of 0 and 1, or a list of names for each image."
        )
    if len(array) != count:
        raise InputError(f"There are {count:,} images but {len(array):,} rows of labels.")
    return array.astype(np.int32)


def _from_values(source: ImageSource, images: Any, labels: Any) -> tuple[Dataset, LabelNames]:
    if labels is None and is_path(images) and "labels" in array_names(as_path(images)):
        labels = images
    if labels is None:
        raise InputError(
            "The images have no labels. For a multi-label model, give a multi-hot array, a table or a COCO "
            "file as `labels` or --labels."
        )
    indices = images_of(labels, source)
    if is_path(labels):
        labels = read_label_array(as_path(labels))
    elif isinstance(labels, Mapping):
        indices, labels = np.array([finder_for(source)(str(name)) for name in labels]), list(labels.values())
    return _from_rows(source, indices, labels)


def _from_records(
    source: ImageSource, manifest: Manifest, column: str | None, known: tuple[str, ...]
) -> tuple[Dataset, LabelNames]:
    indices, labels, _ = manifest.labels(column, None)
    if not labels:
        return _from_table(source, manifest.listing, known)
    require_one_split(source.files, manifest.listing[0].splits(source.files))
    rows, names = [np.ravel(row).tolist() for row in labels], manifest.label_names(column, known)
    # A transform may have turned the numbers into marks.
    if names and all(
        len(row) == len({k for k in row if type(k) is int and 0 <= k < len(names)}) for row in rows
    ):
        return _from_sets(source, indices.tolist(), [[names[k] for k in row] for row in rows], names)
    are_text = all(isinstance(label, str) for label in labels)
    return _from_rows(source, indices, _split(labels, known) if are_text else rows)


def _from_rows(source: ImageSource, indices: Indices, labels: Any) -> tuple[Dataset, LabelNames]:
    if _are_lists_of_names(labels) and len(labels) == len(indices):
        return _from_sets(source, indices.tolist(), [list(map(str, names)) for names in labels])
    columns = tuple(getattr(labels, "columns", ()))  # of a DataFrame
    named = (
        LabelNames(columns, True) if columns and all(isinstance(c, str) for c in columns) else LabelNames()
    )
    order = np.argsort(indices)
    return Dataset(source, indices[order], checked_marks(labels, len(indices))[order]), named


def _are_lists_of_names(labels: Any) -> bool:
    """Rows of one length that hold only 0 and 1 are marks. Other numbers are those of outputs."""
    if not isinstance(labels, list | tuple) or not all(isinstance(row, list | tuple | set) for row in labels):
        return False
    return len(set(map(len, labels))) > 1 or any(name not in (0, 1) for row in labels for name in row)


def _from_sets(
    source: ImageSource, images: Sequence[int], sets: Sequence[Collection[str]], names: Sequence[str] = ()
) -> tuple[Dataset, LabelNames]:
    """An image that is listed twice has the labels of both rows. `names` are the file's list, if any."""
    spellings = {label_key(name): name for row in reversed(sets) for name in row}
    named = LabelNames(tuple(names) or class_names(np.array(list(spellings.values()), str)), bool(names))
    column_of = {label_key(name): column for column, name in enumerate(named.names or ())}
    indices, rows = np.unique(images, return_inverse=True)
    marks = np.zeros((len(indices), len(named.names or ())), np.int32)
    for row, of_image in zip(rows, sets, strict=True):
        marks[row, [column_of[label_key(name)] for name in of_image]] = 1
    return Dataset(source, indices, marks), named


def _is_coco_file(labels: Any) -> bool:
    if not (is_path(labels) and is_coco(path := as_path(labels))):
        return False
    return isinstance(content := read_json(path), dict) and "annotations" in content


def _read_coco(path: Path) -> tuple[dict[str, set[str]], list[str]]:
    """Returns the categories in each photograph, by its name, and all categories in the file's order."""
    content = read_json(path)
    try:
        categories = {str(entry["id"]): str(entry["name"]) for entry in content["categories"]}
        files = {str(entry["id"]): str(entry["file_name"]).replace("\\", "/") for entry in content["images"]}
        found = {name: set[str]() for name in files.values()}
        for entry in content["annotations"]:
            found[files[str(entry["image_id"])]].add(categories[str(entry["category_id"])])
    except (KeyError, TypeError) as error:
        cause = f"it lacks the field or id {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is not in COCO's format: {cause}.") from error
    if not any(str(entry["category_id"]) == "0" for entry in content["annotations"]):
        categories.pop("0", None)  # Roboflow's parent of all categories
    if not (found and categories):
        raise InputError(f"{path} lists no images, or no categories.")
    return found, list(dict.fromkeys(categories.values()))


def _table_for(images: Any, labels: Any) -> tuple[ImageSource, MatchedTable] | None:
    """Finds the table that is given as the labels or as the images, or that lies in their folder."""
    if is_label_table(labels):
        source = open_whole(images)
        return source, matched_table(as_path(labels), source)
    if labels is None and is_table(images):
        return listed_files(images)
    if labels is not None or not (is_path(images) and as_path(images).is_dir()):
        return None
    source = open_whole(images)
    assert isinstance(source, FileImages)
    if len(tables := [table for table in tables_in(source) if table[1]]) > 1:
        paths = listed([str(table.table.path) for table, _ in tables])
        raise InputError(f"There are labels in {paths}. Give one of them as `labels` or --labels.")
    return (source, tables[0]) if tables else None


def _from_table(
    source: ImageSource, matched: MatchedTable, known: tuple[str, ...]
) -> tuple[Dataset, LabelNames]:
    table, images = _with_every_name(matched[0].table), matched[1]
    others = [at for at, name in enumerate(table.header) if name and at != image_column(table)]
    lists, of_marks = table.column(OF_LISTS), [at for at in others if _has_marks(table, at)]
    of_classes = [at for at in others if class_finder(known)(table.header[at]) is not None]
    has_lists = lists in others and lists not in of_marks and len(of_classes) < max(len(known), 1)
    if has_lists or (len(others) == 1 and not of_classes):
        used = [lists if has_lists and lists is not None else others[0]]
        found, named = _from_sets(source, images, _split(table.cells(used[0]) or [], known))
    elif used := of_classes or of_marks:
        sets = [[table.header[at] for at in used if _mark(table, row, at)] for row in table.rows]
        first = dict(zip(reversed(images), reversed(sets), strict=True))
        for row, image, of_row in zip(table.rows, images, sets, strict=True):
            if of_row != first[image]:
                raise table.error(row, "this image is listed twice, with different labels.")
        found, named = _from_sets(source, images, sets, [table.header[at] for at in used])
    else:
        raise InputError(
            f"{table.path} must have a column of 0 and 1 for each label, or a column named labels with names "
            "such as cat;dog."
        )
    # Without their names, a label such as "person" cannot be taken for the subject.
    header = ["" if at in (*used, *of_marks) else name for at, name in enumerate(table.header)]
    rest = LabelTable(replace(table, header=header), matched[0].names, None)
    require_one_split(source.files, rest.splits(source.files))
    source.listing = source.listing and (rest, images)
    found = replace(found, origin=str(table.path), tables=[(rest, images)])
    return found.only(np.isin(found.indices, selected(source, found.tables))), named


def _with_every_name(table: TextTable) -> TextTable:
    """A table whose rows mostly have one label is read as one of classes, which hides its columns' names."""

    def header_of(cells: list[str]) -> list[str] | None:
        fits = len(cells) == len(table.header) and all(
            a in ("", b) for a, b in zip(table.header, cells, strict=True)
        )
        return cells if fits else None

    if all(table.header):
        return table
    try:
        return replace(table, header=read_table(table.path, header_of, "a header").header)
    except InputError:  # It has no header.
        return replace(table, header=[name or "labels" * (len(table.header) == 2) for name in table.header])


def _has_marks(table: TextTable, place: int) -> bool:
    cells = set(table.cells(place) or ())
    return any(cells) and all(label_key(cell) in _MARKS for cell in cells)


def _mark(table: TextTable, row: Row, place: int) -> int:
    if (mark := _MARKS.get(label_key(row.cells[place]))) is None:
        raise table.error(row, f"{table.header[place]} must be 0 or 1; got {row.cells[place]!r}.")
    return mark


def _split(cells: Sequence[str], known: tuple[str, ...]) -> list[list[str]]:
    """Splits cells such as cat;dog or ['cat', 'dog']. Spaces separate names only if nothing else does."""
    find, bare = class_finder(known), [re.sub(r"^[\[({](.*)[\])}]$", r"\1", cell) for cell in cells]
    delimiter = next((mark for mark in _DELIMITERS if any(mark in cell for cell in bare)), None)

    def is_name(text: str) -> bool:
        return find(text) is not None or not _NO_LABEL.fullmatch(label_key(text))

    def names_in(cell: str) -> list[str]:
        is_whole = find(cell.strip("'\"")) is not None or not is_name(cell)
        parts = (part.strip(" '\"\0") for part in ([cell] if is_whole else cell.split(delimiter)))
        return [plain_label(part) for part in parts if is_name(part)]

    return list(map(names_in, bare))
