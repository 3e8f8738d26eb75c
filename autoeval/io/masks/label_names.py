"""The user's names for mask values and colours."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageColor

from autoeval.core.errors import InputError
from autoeval.data.labels import is_background, plain_label
from autoeval.io.masks.files import code_of
from autoeval.io.name_lists import Entry, entries_of, read_name_list
from autoeval.io.readers import is_path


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
    if not is_path(labels):
        return _by_code(_pairs_of(entries_of(labels, "labels")))
    try:
        return _by_code(_pairs_of(read_name_list(Path(labels))))
    except InputError as error:
        raise InputError(str(error) if str(labels) in str(error) else f"{labels}: {error}") from error


def _pairs_of(entries: list[Entry]) -> list[tuple[Any, str]]:
    """Returns (value, name) pairs. Bare names count from 0 if the first is the background, else from 1."""
    pairs = [(code, each.name) for each in entries for code in (each.value, each.colour) if code is not None]
    first = int(not entries or not is_background(entries[0].name))
    return pairs or [(code, each.name) for code, each in enumerate(entries, first)]


def _by_code(pairs: list[tuple[Any, Any]]) -> dict[int, str]:
    names: dict[int, str] = {}
    for given, name in pairs:
        if not str(name).strip():
            raise InputError(f"The value {given} has no name.")
        if names.setdefault(code := code_from(given), str(name).strip()) != str(name).strip():
            raise InputError(f"The value {given} has two names, {names[code]} and {name}.")
    return names
