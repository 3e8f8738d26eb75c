"""The user's names for mask values and colours."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageColor

from autoeval.core.errors import InputError
from autoeval.data.labels import is_background, plain_label
from autoeval.io.masks.files import code_of
from autoeval.io.readers import is_path
from autoeval.io.tables import header_key, is_table, line_delimiter, read_json, read_table, read_text

_NAMES = ("name", "label", "class", "class name", "label name", "category")
_VALUES = ("value", "id", "index", "pixel value", "class id", "label id")
_COLOURS = ("colour", "color", "rgb", "hex")


def code_from(given: Any) -> int:
    """Returns the code for a number, for #rrggbb, or for red, green and blue values."""
    text = plain_label(given.strip()) if isinstance(given, str) else " ".join(map(str, np.ravel(given)))
    numbers = list(map(int, re.findall(r"\d{1,9}", text)))
    if re.fullmatch(r"-?\d{1,7}", plain_label(text)):
        return int(plain_label(text))
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return int(code_of(np.array(ImageColor.getrgb(text))))
    if len(numbers) == 3 and max(numbers) < 256 and re.fullmatch(r"(rgb)?[\d\s,;()\[\]]+", text):
        return int(code_of(np.array(numbers)))
    raise InputError(
        f"A mask's value must be a whole number, or a colour as in #ff0000 or 255 0 0; got {given!r}."
    )


def read_ignored(ignore: Any) -> set[int]:
    given = ignore if isinstance(ignore, list | set) else [ignore]
    return {code_from(each) for each in given if each is not None}


def read_names(labels: Any) -> dict[int, str]:
    """Returns label names by code. A label may have several codes, such as a value and a colour."""
    if labels is None:
        return {}
    if is_path(labels):
        try:
            return _by_code(_pairs_in(Path(labels)))
        except InputError as error:
            raise InputError(str(error) if str(labels) in str(error) else f"{labels}: {error}") from error
    return _by_code(_pairs_of(labels))


def _pairs_of(labels: Any) -> list[tuple[Any, Any]]:
    """Returns (value, name) pairs. A list counts from 0 if it starts with the background, else from 1."""
    if isinstance(labels, list | tuple) and labels and all(isinstance(each, str) for each in labels):
        return list(enumerate(labels, int(not is_background(labels[0]))))
    if not isinstance(labels, Mapping) or not labels:
        raise InputError("labels must be a dict from values or colours to names, a list of names, or a file.")
    if all(isinstance(name, str) for name in labels.values()):
        return list(labels.items())
    return [(code, name) for name, code in labels.items()]


def _pairs_in(path: Path) -> list[tuple[Any, Any]]:
    if path.suffix.lower() == ".json":
        return _pairs_of(read_json(path))
    lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    if not is_table(path) or not any(map(line_delimiter, lines)):
        return _pairs_of(lines)
    table = read_table(
        path,
        lambda cells: cells if {*map(header_key, cells)} & {*_NAMES} and sum(map(bool, cells)) > 1 else None,
        "a column named name, and one named value or colour",
    )
    names = table.cells(table.column(_NAMES)) or []
    channels = [table.cells(table.column(each)) for each in (("r", "red"), ("g", "green"), ("b", "blue"))]
    columns = [table.cells(table.column(each)) for each in (_VALUES, _COLOURS)]
    if all(channels):
        columns.append(
            [" ".join(map(plain_label, each)) for each in zip(*filter(None, channels), strict=True)]
        )
    if not any(columns):
        raise InputError(f"{path} has no column named value or colour.")
    return [
        (cell, name)
        for column in filter(None, columns)
        for cell, name in zip(column, names, strict=True)
        if cell
    ]


def _by_code(pairs: list[tuple[Any, Any]]) -> dict[int, str]:
    names: dict[int, str] = {}
    for given, name in pairs:
        if not str(name).strip():
            raise InputError(f"The value {given} has no name.")
        if names.setdefault(code := code_from(given), str(name).strip()) != str(name).strip():
            raise InputError(f"The value {given} has two names, {names[code]} and {name}.")
    return names
