"""What records say beside their images: names, labels, masks and further columns."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from autoeval.core.errors import InputError, listed
from autoeval.core.paths import as_path
from autoeval.data.imagenet import WORDNET_ID
from autoeval.data.images import Indices
from autoeval.data.labels import class_finder
from autoeval.io.decoding import open_stored
from autoeval.io.files import is_image_name
from autoeval.io.label_tables import LABELS, LabelTable, MatchedTable
from autoeval.io.loaders import Loader, scalars
from autoeval.io.records import Record, is_annotation
from autoeval.io.tables import Row, TextTable, header_key

_LABEL_COLUMNS = (*LABELS, "cls", "fine label", "targets")
_MOST_TAGS = 255


@dataclass(eq=False)
class Manifest:
    """It grows as records are read, and is asked only once all have been.

    Attributes:
        keeps_annotations: Whether masks, and labels that are arrays, are kept. A target has no use for them.
        names: Each image's name, or words for its number.
        columns: The values of each field. One that a record lacks is None.
    """

    loader: Loader
    keeps_annotations: bool
    names: list[str] = field(default_factory=list)
    columns: dict[str, list[Any]] = field(default_factory=dict)
    _lacks_names: bool = False

    def add(self, record: Record) -> int:
        """Returns the record's index."""
        index, fields = len(self.names), scalars(record.fields)
        if self.keeps_annotations:
            fields |= {
                name: value
                for name, value in record.fields.items()
                if is_annotation(name) or _is_short(value)
            }
        self.names.append(record.name or f"number {index}")
        self._lacks_names |= not record.name
        for name in [name for name in fields if name not in self.columns]:
            self.columns[name] = [None] * index
        for name, values in self.columns.items():
            values.append(fields.get(name))
        return index

    @cached_property
    def is_named(self) -> bool:
        return not self._lacks_names and len(set(self.names)) == len(self.names)

    @cached_property
    def listing(self) -> MatchedTable:
        """The columns, as a CSV table that lists the images would have them."""
        cells = {"index": list(map(str, range(len(self.names))))} | {
            name: [self.loader.cell(name, value) for value in values]
            for name, values in self.columns.items()
            if not any(isinstance(value, np.ndarray | bytes) for value in values)
        }
        rows = [Row(at + 1, [column[at] for column in cells.values()]) for at in range(len(self.names))]
        table = TextTable(as_path(self.loader.files), list(cells), rows)
        return LabelTable(table, None, cells.get(self.label_column or "")), range(len(rows))

    @cached_property
    def label_column(self) -> str | None:
        usual = [name for key in _LABEL_COLUMNS for name in self.columns if header_key(name) == key]
        named = [name for name in self.loader.class_names if name in self.columns]
        found = [name for name in usual if not self._has_masks(name)] or (named if len(named) == 1 else [])
        return next(iter(found), None)

    def labels(self, column: str | None, classes: Any) -> tuple[Indices, list[Any], Sequence[str] | None]:
        """Returns the labelled images, their labels, and the names of the classes if the labels number them.

        Numbers that have names become those, if the known `classes` have them or are other classes.
        """
        name = self._column_named(column)
        values, names = self.columns.get(name, []), self.loader.class_names.get(name)
        is_numbered = names and all(value is None or isinstance(value, int) for value in values)
        kept = [at for at, value in enumerate(values) if _is_given(value) and not (is_numbered and value < 0)]
        labels = [values[at] for at in kept]
        if not (names and is_numbered) or max(labels, default=0) >= len(names):
            return np.array(kept, int), labels, None
        if _go_by_name(names, set(labels), classes):
            return np.array(kept, int), [names[label] for label in labels], None
        return np.array(kept, int), labels, names

    def label_names(self, column: str | None, classes: Sequence[str]) -> Sequence[str] | None:
        """Returns the names that a column's lists of numbers stand for, unless those are outputs."""
        names = self.loader.class_names.get(self._column_named(column))
        return None if names and classes and not _go_by_name(names, {*range(len(names))}, classes) else names

    def _column_named(self, column: str | None) -> str:
        wanted = [name for name in self.columns if column and header_key(name) == header_key(column)]
        if column and not wanted:
            raise InputError(
                f"There is no file of labels at {column}, and {self.loader.files} has no such column. "
                f"It has: {listed(self.listing[0].table.header)}."
            )
        return wanted[0] if wanted else self.label_column or ""

    @cached_property
    def masks(self) -> list[np.ndarray] | None:
        name = next(filter(self._has_masks, self.columns), None)
        return None if name is None else list(map(self._mask, self.columns[name], self.names))

    def _mask(self, value: Any, image: str) -> np.ndarray:
        if value is None:
            raise InputError(f"There is no mask for the image {image}.")
        if isinstance(value, bytes | str):
            file = io.BytesIO(value) if isinstance(value, bytes) else self.loader.unpacker.file(value)
            value = open_stored(file, f"The mask of the image {image}").picture
        mask = np.asarray(value)
        return mask[0] if mask.ndim == 3 and len(mask) == 1 else mask

    def _has_masks(self, column: str) -> bool:
        first: Any = next((value for value in self.columns[column] if value is not None), None)
        is_file = isinstance(first, bytes) or (isinstance(first, str) and is_image_name(first))
        is_nested = isinstance(first, list) and any(isinstance(row, list) for row in first[:1])
        return is_annotation(column) and (is_file or is_nested or getattr(first, "ndim", 0) > 1)


def _is_short(value: Any) -> bool:
    """A list of tags may be asked for as labels. An embedding or a second image would only fill memory."""
    is_flat = getattr(value, "ndim", 0) == 1 or (isinstance(value, list) and all(map(np.isscalar, value[:1])))
    return is_flat and len(value) <= _MOST_TAGS


def _is_given(label: Any) -> bool:
    return label is not None and not (isinstance(label, float) and np.isnan(label))


def _go_by_name(names: Sequence[str], used: set[int], classes: Any) -> bool:
    """Otherwise the numbers are the model's outputs, as for one whose classes are only called LABEL_0."""
    if classes is None:
        return all(WORDNET_ID.fullmatch(name) for name in names)
    known = tuple(map(str, np.ravel(classes)))
    find = class_finder(known)

    def place_of(name: str) -> int | None:
        with suppress(InputError):
            return find(name)
        return None

    if all(name.removeprefix("LABEL_").isdecimal() for name in known):
        return None not in map(place_of, names)
    found = {number: place_of(names[number]) for number in used}
    if None not in found.values():
        return True
    moved = sum(place not in (None, number) for number, place in found.items())
    # Long lists word a few classes differently, which then seem to be others.
    return len(known) != len(names) or moved > len(found) // 100
