"""Reads tables of images, with their labels and subjects."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from autoeval.core.errors import InputError, listed
from autoeval.core.paths import as_path, is_path
from autoeval.data.labels import MISSING, Labels, label_key, plain_label
from autoeval.data.subjects import Subjects, checked_subjects
from autoeval.io.files import SPLIT, Files, is_image_name, splits_in
from autoeval.io.tables import (
    LABEL_HEADERS,
    PREDICTION_HEADER,
    NoHeaderError,
    Row,
    TextTable,
    header_key,
    is_table,
    read_table,
)

# `group` and `dataset` are left out, since such columns often hold "treated" or "control", "train" or "test".
_USUAL = ("subject", "patient", "writer", "participant", "person")
_OTHERS = ("subj", "speaker", "signer", "author", "scribe", "volunteer", "donor", "individual", "user")
_ENDINGS = ("", " id", "id", " no", " nr", " number", " name", " code", " uid", "s")
SUBJECT_HEADERS = (
    *(f"{word}{end}" for word in _USUAL for end in _ENDINGS),
    "groups",
    *(f"{word}{end}" for word in _OTHERS for end in _ENDINGS),
)
NO_SUBJECTS = "none"
_COLLECTION_HEADERS = ("collection", "collections")

# As in lesion_id, CowID or "case no".
_IDENTIFIER = re.compile(r"[a-z]I[Dd]$|(?i:[\W_](id|uid|no|nr|number)\.?)$")
_ABOUT_SOMETHING_ELSE = re.compile(
    r"\b(class|label|categor|target|pred|image|img|file|path|annotat|review|fold|split|run|model|width|height)"
)
_FRACTION = re.compile(r"[01][.,]\d*[1-9]\d*|\d([.,]\d+)?e-\d+")
_FEWEST_SUBJECTS, _FEWEST_IDS = 3, 6
_CIRCUMSTANCE = re.compile("batch|camera|frame|site|device|source", re.IGNORECASE)


def named_subject_column(table: TextTable) -> int | None:
    """Returns the first column whose name is a usual word for a subject."""

    def may_hold_subjects(place: int) -> bool:
        cells = {row.cells[place] for row in table.rows}
        # A class may be called "person" and have probabilities, and an export may name its one "user".
        is_usual = header_key(table.header[place]).startswith((*_USUAL, "groups"))
        is_full = len(cells) >= _FEWEST_SUBJECTS and "" not in cells
        return not any(map(_FRACTION.fullmatch, cells)) and (is_usual or is_full)

    header = [
        name if header_key(name) in SUBJECT_HEADERS and may_hold_subjects(place) else ""
        for place, name in enumerate(table.header)
    ]
    return replace(table, header=header).column(SUBJECT_HEADERS)


def repeating_columns(table: TextTable, labels: Sequence[str]) -> list[int]:
    """Returns the columns that could name subjects: their values repeat, and do not follow from `labels`."""

    def repeats(cells: list[str]) -> bool:
        return (
            _FEWEST_SUBJECTS <= len(set(cells)) < len(cells)
            and len(set(zip(labels, cells, strict=False))) != (len(set(labels)) or None)
            and not any(map(_FRACTION.fullmatch, cells))
        )

    return [
        place
        for place, name in enumerate(table.header)
        if name and not _ABOUT_SOMETHING_ELSE.search(header_key(name)) and repeats(table.cells(place) or [])
    ]


def _holds_ids(table: TextTable, place: int) -> bool:
    """A wrong guess would change intervals and splits, so a column with few values is only suggested."""
    name, cells = table.header[place], {row.cells[place] for row in table.rows}
    is_named = _IDENTIFIER.search(name) and not _CIRCUMSTANCE.search(name)
    return bool(is_named) and len(cells) >= _FEWEST_IDS and "" not in cells


def subjects_in(
    table: TextTable, labels: Sequence[str] | None = None, wanted: str | None = None
) -> Subjects | None:
    """Returns the subject of each row, or None if the table has no column of subjects.

    `wanted` names the column. Given the rows' `labels`, a lone column of repeating ids counts too. A target
    has none to give, since its labels must not affect its estimate.
    """
    if wanted == NO_SUBJECTS:
        return None
    place = named_subject_column(table) if wanted is None else table.column([header_key(wanted)])
    if place is None and wanted is not None:
        raise InputError(
            f"There is no file of subjects at {wanted}, and {table.path} has no such column. It has: "
            f"{listed(list(filter(None, table.header)))}."
        )
    if place is None and labels is not None:
        ids = [at for at in repeating_columns(table, labels) if _holds_ids(table, at)]
        place = ids[0] if len(ids) == 1 else None
    if place is None:
        return None
    try:
        collections = table.cells(table.column(_COLLECTION_HEADERS))
        subjects = checked_subjects(table.cells(place), len(table.rows), collections)
    except InputError as error:
        raise InputError(f"{table.path}: {error}") from error
    return replace(subjects, origin=f"the column {table.header[place]} of {table.path}")


IMAGE_HEADERS = (
    *("path", "file path", "filepath", "image path", "img path", "file", "file name", "filename"),
    *("image", "image name", "image file", "img", "image id", "index", "id", "name"),
)

# Label Studio calls the label a choice.
LABELS = (*LABEL_HEADERS, "choice", "ground truth", "label name", "category name")
_TRUTH = re.compile(r"(true|actual|correct|corrected|gold|gt) (label|class)|(ground )?truth|y true|actual|gt")
_EXPECTED = "columns named file and label"
_WITHOUT_HEADER = {1: ["label"], 2: ["file", "value"]}

_MOST_ROWS = 0.8
_MARKS = {"1": True, "true": True, "0": False, "false": False, "": False}
_A_LIST = re.compile(r"""\[['"].*,.*\]|\[[\d, .]+,[\d, .]+,[\d, .]+\]|\[?\{['"].*\}\]?""")

_OUR_COLUMNS = ("target", "image", "prediction", "chance", "stands for")
_PLAIN_SUBJECTS = ("subject", "subject id", "groups")


@dataclass(frozen=True)
class LabelTable:
    """A table with each row's image name and label. `names` or `labels` is None if it lacks that column.

    `labels_are_guessed` if their column has another name, but is the only one beside the files.
    """

    table: TextTable
    names: list[str] | None
    labels: list[str] | None
    labels_are_guessed: bool = False

    def labelled(self, images: Sequence[int], classes: Any, *, partly: bool) -> dict[int, str]:
        """Returns a dict from image indices to labels. `images` has each row's image index.

        With `partly`, rows without a label are skipped. A label in `classes` is kept as written, even if it
        looks like another class or like a missing value. A leading apostrophe also turns a value such as NA
        into a label.
        """
        if self.labels is None:
            raise InputError(
                f"{self.table.path} has no column named label or class. Name the columns in its first row."
            )
        self._require_one_truth(self.labels)
        by_image: dict[int, str] = {}
        spellings: dict[str, str] = {}
        known = set() if classes is None else {plain_label(str(name)) for name in np.ravel(classes)}
        for row, image, label in zip(self.table.rows, images, map(plain_label, self.labels), strict=True):
            if label not in known and label.casefold() in MISSING:
                if partly:
                    continue
                raise self.table.error(row, "the label is missing.")
            if label not in known and _A_LIST.fullmatch(label):
                raise self.table.error(row, f"an image takes one class as its label; got {label[:80]}.")
            label = label[1:] if label.startswith("'") and label[1:].casefold() in MISSING else label
            # "Cat" and "cat" are one class, which keeps its first spelling.
            label = label if label in known else spellings.setdefault(label_key(label), label)
            if by_image.setdefault(image, label) != label:
                raise self.table.error(row, f"this image has two labels, {by_image[image]} and {label}.")
        return by_image

    def _require_one_truth(self, labels: list[str]) -> None:
        """Refuses a second column of labels that differs. One with coarser classes does not count."""
        classes = set(map(label_key, set(labels)))
        for place, name in enumerate(map(header_key, self.table.header)):
            if (name in LABELS or _TRUTH.fullmatch(name)) and (cells := self.table.cells(place)) != labels:
                filled = [
                    (a, b) for a, b in zip(labels, cells or (), strict=True) if b and not is_image_name(b)
                ]
                is_rival = 2 * sum(label_key(b) in classes for _, b in filled) > len(filled) or (
                    _TRUTH.fullmatch(name) and not any(_FRACTION.fullmatch(b) for _, b in filled)
                )
                if filled and is_rival and columns_differ(*zip(*filled, strict=True)):
                    raise InputError(
                        f"In {self.table.path}, the true classes may also be in the column "
                        f"{self.table.header[place]}, which differs from the labels. Name the right column "
                        "`label`, and the other one `ignored`."
                    )

    def only(self, places: Sequence[int]) -> "LabelTable":
        """Returns the table with some of its rows."""
        names, labels = (cells and [cells[at] for at in places] for cells in (self.names, self.labels))
        rows = [self.table.rows[at] for at in places]
        return replace(self, table=replace(self.table, rows=rows), names=names, labels=labels)

    def splits(self, files: Files) -> tuple[str, list[str]] | None:
        places = range(len(self.table.header))
        return splits_in(files, self.table, *(at for at in places if self.table.cells(at) == self.labels))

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


# The rows of a table that are meant, and the index of each one's image.
MatchedTable = tuple[LabelTable, Sequence[int]]


def columns_differ(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two columns differ, other than by one numbering the classes that the other names."""
    pairs = {(label_key(a), label_key(b)) for a, b in set(zip(one, other, strict=True))}
    are_numbered = all(a.isdecimal() != b.isdecimal() for a, b in pairs)
    is_one_to_one = len(pairs) == len(dict(pairs)) == len({b for _, b in pairs})
    return any(a != b for a, b in pairs) and not (are_numbered and is_one_to_one)


def is_label_table(given: Any) -> bool:
    """As labels, a JSON file is a table. As images, it is a COCO file."""
    return is_table(given) or (is_path(given) and as_path(given).suffix.lower() == ".json")


def read_label_table(path: Path) -> LabelTable:
    try:
        table = read_table(path, _header_of, _EXPECTED)
    except NoHeaderError:
        table = read_table(path, lambda cells: _WITHOUT_HEADER.get(sum(map(bool, cells))), _EXPECTED)
    name, label = image_column(table), table.column(LABELS)
    if table.header[:2] == ["target", "image"] and label == 0:
        label = None  # In the table of `estimate --predictions`, that column names the folder.
    if marked := _class_columns(table, name, label):
        # Without their names, a class such as "person" cannot be taken for the subject.
        header = ["" if place in marked else cell for place, cell in enumerate(table.header)]
        return LabelTable(replace(table, header=header), table.cells(name), _marked_classes(table, marked))
    if label is None and name is not None and len(table.header) == 2 and _may_have_labels(table, 1 - name):
        return LabelTable(table, table.cells(name), table.cells(1 - name), bool(table.header[1 - name]))
    return LabelTable(table, table.cells(name), table.cells(label))


def require_labels_in_their_column(table: LabelTable, is_for_labels: bool = False) -> None:
    """Refuses a table whose labels were typed into a column that is not read.

    It is one that we wrote, or one that `is_for_labels` alone.
    """
    header = list(map(header_key, table.table.header))
    typed = [
        table.table.header[place] or f"number {place + 1}"
        for place, name in enumerate(header)
        if name not in (*_OUR_COLUMNS, *SUBJECT_HEADERS) and any(cells := table.table.cells(place) or ())
        if cells != table.names
    ]
    if (
        typed
        and (is_for_labels or {"stands for", "chance"}.intersection(header))
        and not any(table.labels or ())
    ):
        raise InputError(
            f"{table.table.path} has no labels under `label`. If they are in the column {listed(typed)}, "
            "give it that name, and keep no other of that name."
        )


def _class_columns(table: TextTable, name: int | None, label: int | None) -> list[int]:
    """Returns the columns of 0 and 1, if the table has one for each class."""
    places = [
        place
        for place, header in enumerate(table.header)
        if header and place != name and all(label_key(row.cells[place]) in _MARKS for row in table.rows)
    ]
    with_one = np.mean([len(_marked(row, places)) == 1 for row in table.rows])
    # Flags such as "blurry" mark no class, and a class may be called "y" or "target".
    if label is None:
        return places if len(places) > 1 and with_one >= _MOST_ROWS else []
    return places if label in places and len(places) > 2 and with_one == 1 else []


def _marked(row: Row, places: list[int]) -> list[int]:
    return [place for place in places if _MARKS[label_key(row.cells[place])]]


def _marked_classes(table: TextTable, places: list[int]) -> list[str]:
    """Returns each row's class. A row with several has them as a list, which is refused if it is used."""
    found = ([table.header[place] for place in _marked(row, places)] for row in table.rows)
    return ["".join(names) if len(names) < 2 else str(names) for names in found]


def _may_have_labels(table: TextTable, place: int) -> bool:
    """Whether the only column beside the files may hold labels. One such as `writer` may."""
    name = header_key(table.header[place])
    return not (name in (*_PLAIN_SUBJECTS, SPLIT) or PREDICTION_HEADER.search(name))


def image_column(table: TextTable) -> int | None:
    with_files = [place for place, cell in enumerate(table.rows[0].cells) if is_image_name(cell)]
    return with_files[0] if len(with_files) == 1 else table.column(IMAGE_HEADERS)


def _header_of(cells: list[str]) -> list[str] | None:
    if any(map(is_image_name, cells)):
        return ["file" if is_image_name(cell) else "" for cell in cells]
    if len(cells) == 2 and re.search(r"\d", cells[0]) and header_key(cells[0]) != "unnamed 0":
        return None  # In "img_4,y", y is a label.
    known = (*IMAGE_HEADERS, *LABELS, *_PLAIN_SUBJECTS)
    return cells if any(header_key(cell) in known for cell in cells) else None


def image_number(name: str, count: int) -> int:
    if not re.fullmatch(r"\d{1,12}", plain_label(name)) or int(plain_label(name)) >= count:
        raise InputError(f"an array's images are numbered from 0 to {count - 1}; got {name!r}.")
    return int(plain_label(name))
