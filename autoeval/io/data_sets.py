"""Opens images together with their labels and subjects, and says in one line what was understood."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autoeval.core.errors import listed
from autoeval.data.images import Indices
from autoeval.data.labels import Labels, class_names
from autoeval.data.subjects import Subjects
from autoeval.io.labelled import find_labels
from autoeval.io.readers import is_path
from autoeval.io.selection import as_files
from autoeval.io.sources import ImageSource
from autoeval.io.subject_columns import repeating_columns
from autoeval.io.subject_files import read_subjects

_CLASSES_SHOWN = 8


class OpenedDataSet(NamedTuple):
    """`labels` belong to the images at `indices`, and `subjects` to all images of `source`.

    `splits` are any that were pooled, which happens only without `needs_labels`.
    """

    source: ImageSource
    indices: Indices
    labels: Labels | None
    subjects: Subjects | None
    summary: str
    splits: list[str]


def open_data_set(
    images: Any, labels: Any, groups: Any, classes: Any = None, needs_labels: bool = True
) -> OpenedDataSet:
    found = find_labels(images, labels, classes, needs_labels)
    subjects = read_subjects(images, found.source, groups, found.tables)
    columns = [
        table.table.header[place]
        for table, _ in [each for each in found.tables if each[1]][:1]
        for place in repeating_columns(table.table, table.labels or [])
    ]
    names = () if found.labels is None else class_names(found.labels)
    line = summary(images, len(found.indices), names, found.origin, subjects, columns)
    return OpenedDataSet(
        found.source, found.indices, found.labels, subjects, line, found.splits[1] if found.splits else []
    )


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
