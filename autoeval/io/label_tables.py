"""Reads tables of images and their labels, and finds the files that the tables name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from autoeval.core.errors import InputError, listed
from autoeval.data.labels import MISSING, Labels, label_key, plain_label
from autoeval.io.image_files import is_image_name
from autoeval.io.tables import LABEL_HEADERS, SUBJECT_HEADERS, TextTable, header_key, read_table

IMAGE_HEADERS = (
    *("path", "file path", "filepath", "image path", "img path", "file", "file name", "filename"),
    *("image", "image name", "image file", "img", "image id", "index", "id", "name"),
)

_PLAIN_SUBJECTS = ("subject", "subject id", "groups")


@dataclass(frozen=True)
class LabelTable:
    """A table with each row's image name and label. `names` or `labels` is None if it lacks that column."""

    table: TextTable
    names: list[str] | None
    labels: list[str] | None

    def labelled(self, images: Sequence[int], classes: Any, *, partly: bool) -> dict[int, str]:
        """Returns a dict from image indices to labels. `images` has each row's image index.

        With `partly`, rows without a label are skipped. A label in `classes` is kept as written, even if it
        looks like another class or like a missing value. A leading apostrophe also turns a value such as NA
        into a label.
        """
        if self.labels is None:
            raise InputError(f"{self.table.path} has no column named label or class.")
        by_image: dict[int, str] = {}
        spellings: dict[str, str] = {}
        known = set() if classes is None else {plain_label(str(name)) for name in np.ravel(classes)}
        for row, image, label in zip(self.table.rows, images, map(plain_label, self.labels), strict=True):
            if label not in known and label.casefold() in MISSING:
                if partly:
                    continue
                raise self.table.error(row, "the label is missing.")
            label = label[1:] if label.startswith("'") and label[1:].casefold() in MISSING else label
            # "Cat" and "cat" are one class, which keeps its first spelling.
            label = label if label in known else spellings.setdefault(label_key(label), label)
            if by_image.setdefault(image, label) != label:
                raise self.table.error(row, f"this image has two labels, {by_image[image]} and {label}.")
        return by_image

    def in_order(self, classes: Any = None) -> Labels:
        return np.array(list(self.labelled(range(len(self.table.rows)), classes, partly=False).values()))

    def found_by(self, find: Callable[[str], Any]) -> list[Any]:
        """Applies `find` to each row's image name, and adds the line number to its errors."""
        if self.names is None:
            raise InputError(f"{self.table.path} has no column named file, path or image.")
        results = []
        for row, name in zip(self.table.rows, self.names, strict=True):
            try:
                results.append(find(name))
            except InputError as error:
                raise self.table.error(row, str(error)) from error
        return results


def read_label_table(path: Path) -> LabelTable:
    table = read_table(path, _header_of, "columns named file and label")
    name, label = image_column(table), table.column(LABEL_HEADERS)
    if label is None and name is not None and len(table.header) == 2 and not has_subjects(table):
        label = 1 - name
    return LabelTable(table, table.cells(name), table.cells(label))


def has_subjects(table: TextTable) -> bool:
    """Whether the table has a column of subjects.

    In a table of two columns, a column such as `writer` is taken to hold the labels.
    """
    place = table.column(SUBJECT_HEADERS)
    return place is not None and (
        len(table.header) != 2 or header_key(table.header[place]) in _PLAIN_SUBJECTS
    )


def image_column(table: TextTable) -> int | None:
    with_files = [place for place, cell in enumerate(table.rows[0].cells) if is_image_name(cell)]
    return with_files[0] if len(with_files) == 1 else table.column(IMAGE_HEADERS)


def _header_of(cells: list[str]) -> list[str] | None:
    if any(map(is_image_name, cells)):
        return ["file" if is_image_name(cell) else "" for cell in cells]
    known = (*IMAGE_HEADERS, *LABEL_HEADERS, *_PLAIN_SUBJECTS)
    return cells if any(header_key(cell) in known for cell in cells) else None


class FileFinder:
    """Finds the file that a name refers to, even if its folders, extension, case or slashes differ."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._exact = names, {name: index for index, name in enumerate(names)}
        self._by_last_part = defaultdict(list)
        for index, name in enumerate(names):
            last = _parts(name)[-1]
            for key in (last, last.rpartition(".")[0]):
                self._by_last_part[key].append(index)

    def __call__(self, name: str) -> int:
        if name in self._exact:
            return self._exact[name]
        *folders, last = _parts(name) or [""]
        matches = defaultdict(list)
        for index in self._by_last_part.get(last, ()):
            its_folders = _parts(self._names[index])[:-1]
            if all(a == b for a, b in zip(its_folders[::-1], folders[::-1], strict=False)):
                matches[min(len(its_folders), len(folders)), len(its_folders) == len(folders)].append(index)
        if not matches:
            raise InputError(f"there is no image named {name!r}.")
        if len(best := matches[max(matches)]) > 1:
            raise InputError(f"{name!r} could be any of {listed([self._names[i] for i in best])}.")
        return best[0]


def image_number(name: str, count: int) -> int:
    if not re.fullmatch(r"\d{1,12}", plain_label(name)) or int(plain_label(name)) >= count:
        raise InputError(f"an array's images are numbered from 0 to {count - 1}; got {name!r}.")
    return int(plain_label(name))


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", name).casefold().replace("\\", "/")).parts
