"""Finds the column of a table that names each image's subject."""

import re
from collections.abc import Sequence
from dataclasses import replace

from autoeval.core.errors import InputError, listed
from autoeval.data.subjects import Subjects, checked_subjects
from autoeval.io.tables import TextTable, header_key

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
