"""Reads lists of class names: typed with commas, or in a file that a tool has numbered or coloured."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from autoeval.core.errors import InputError, listed
from autoeval.core.paths import as_path, is_file, is_path
from autoeval.data.labels import plain_label
from autoeval.io.tables import header_key, line_delimiter, read_json, read_table, read_text


def parse_classes(given: Any) -> Any:
    """Turns text or a path into a list of names. Anything else is returned as it is."""
    if not is_path(given):
        return given
    text = str(given)
    if is_file(as_path(text)):
        names = in_order(read_name_list(as_path(text)))
        if len(names) != 1:
            return names
        text = names[0]
    if "," not in text:
        raise InputError(f"--classes must look like cat,dog or name a file of several names; got {given}.")
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True)) if name.strip()]


def parse_label_names(option: str, text: str | None) -> Path | list[str] | dict[str, str] | None:
    if text is None:
        return None
    if is_file(as_path(text)) or ("=" not in text and "," not in text and as_path(text).suffix):
        return as_path(text)
    items = [item.strip() for item in text.split(",")]
    pairs = dict(item.split("=", 1) for item in items if "=" in item)
    if len(pairs) not in (0, len(items)):
        raise InputError(
            f"{option} must look like artery,vein or 1=artery,2=vein, each value once; got {text!r}."
        )
    return pairs or items


_NAMES = ("name", "class name", "label name", "display name", "label", "class", "category")
_VALUES = ("value", "id", "index", "pixel value", "class id", "class index", "label id")
_COLOURS = ("colour", "color", "rgb", "hex")
# Where a configuration file keeps its list.
_LISTS = (
    "id2label",
    "label2id",
    "class_to_idx",
    "names",
    "classes",
    "class_names",
    "labels",
    "label_names",
    "categories",
)

_VALUE, _RGB = r"(?P<value>\d+)", r"(?P<rgb>\d+[\s,;]+\d+[\s,;]+\d+)"
_LINES = [
    re.compile(pattern)
    for pattern in (
        rf"{_VALUE}(?P<gap>\s+)(?P<name>\D.*?)\s+{_RGB}(\s+\d+)?",  # 1 leaf 128 0 0 255
        rf"(?P<name>.*?\D.*?)(?P<gap>[\s,;:=]+){_RGB}(:.*)?",  # leaf:128,0,0::
        rf"({_VALUE}\s+)?{_RGB}(?P<gap>[\s,;:=]+)([\d.]+\s+)*(?P<name>\D.*)",  # 1 128 0 0 1 "leaf"
        rf"{_VALUE}(?P<gap>\s*[,;:=|)\t]\s*|\.\s+|\s+-\s+|\s+)(?P<name>.+?),?",  # 1: leaf
        rf"(?P<name>.+?)(?P<gap>\s*[,;:=|\t]\s*|\s+){_VALUE}",  # leaf,1
    )
]
# A comment has a space after its sign, since "#" may be a class. LabelMe starts its lists with __ignore__.
_NO_NAME = re.compile(r"\s*(#\s+\S|##|__ignore__|$)")


class Entry(NamedTuple):
    """A name, with its number and its colour if the file gives them. They are text, or red, green, blue."""

    name: str
    value: Any = None
    colour: Any = None


def read_name_list(path: Path) -> list[Entry]:
    if path.suffix.lower() == ".json":
        return entries_of(read_json(path), str(path))
    text = read_text(path)
    if path.suffix.lower() in (".yaml", ".yml") or re.match(r"\s*(\{|\[\s*['\"])", text):
        try:
            # This loader builds only text, lists and dicts, so a class named "no" stays a name.
            return entries_of(yaml.load(text, yaml.BaseLoader), str(path))
        except yaml.YAMLError as error:
            raise InputError(f"{path} is not valid YAML, or a list of names in brackets.") from error
    lines = [line.strip() for line in text.splitlines() if not _NO_NAME.match(line)]
    if any(_header_of(line.split(line_delimiter(line) or "\n")) for line in lines[:5]):
        return _from_table(path)
    plain = list(filter(None, map(_cells_with_tabs, lines))) if path.suffix.lower() == ".csv" else lines
    numbered = (_parsed(plain, pattern, path) for pattern in _LINES)
    return next(filter(None, numbered), None) or list(map(Entry, lines))


def entries_of(content: Any, what: str) -> list[Entry]:
    """Reads a list of names or of records, or a dict between names and numbers or colours."""
    if isinstance(content, Mapping):
        inner = (content[key] for key in _LISTS if isinstance(content.get(key), list | dict))
        content = next(inner, content)
    if isinstance(content, list | tuple) and content and not isinstance(content[0], list | tuple):
        return [
            _from_record(entry, what) if isinstance(entry, Mapping) else Entry(str(entry))
            for entry in content
        ]
    if not isinstance(content, Mapping) or not content:
        raise InputError(f"{what} must be a list of names, or a dict between names and numbers or colours.")
    # YAML's numbers come as text, as in "cat: 0".
    gives_numbers = all(str(value).isdecimal() for value in content.values()) and not any(
        re.match(r"[-#(\d]", str(key)) for key in content
    )
    if not gives_numbers and all(
        np.asarray(name, object).size and _is_text(name) for name in content.values()
    ):
        return [Entry(" ".join(np.ravel(name)), value) for value, name in content.items()]
    return [Entry(str(name), value) for name, value in content.items()]


def in_order(entries: list[Entry]) -> list[str]:
    """Returns the names in the order of their numbers, if they have any."""
    values = [plain_label(str(entry.value)) for entry in entries]
    names = [entry.name for entry in entries]
    if not all(map(str.isdecimal, values)) or (numbers := list(map(int, values))) == sorted(numbers):
        return names
    if sorted(numbers) not in (list(range(first, first + len(names))) for first in (0, 1)):
        raise InputError(
            f"The classes have the numbers {listed(values)}, which may be their order or something else. "
            "List the names alone, in the order of the model's outputs."
        )
    return [names[place] for place in np.argsort(numbers)]


def _is_text(name: Any) -> bool:
    return all(isinstance(part, str) for part in np.ravel(np.asarray(name, object)))


def _cells_with_tabs(line: str) -> str:
    """Undoes a spreadsheet's quotes, empty cells and ways of writing numbers."""
    cells = next(csv.reader([line], delimiter=line_delimiter(line) or ","))
    return "\t".join(plain_label(cell.strip()) for cell in cells if cell.strip())


def _parsed(lines: list[str], pattern: re.Pattern[str], path: Path) -> list[Entry] | None:
    """Returns the entries if every line fits the pattern, and their numbers are not part of the names."""
    matches = [match.groupdict() for line in lines if (match := pattern.fullmatch(line))]
    entries = [Entry(match["name"].strip("'\""), match.get("value"), match.get("rgb")) for match in matches]
    if not entries or not all(entry.name for entry in entries):
        return None
    if all(entry.name.isdecimal() for entry in entries) and not any(
        re.search(r"\s", match["gap"]) for match in matches
    ):
        return None  # as in 1,5 or 16:9
    is_clear = all(match["gap"].strip(" ") or match.get("rgb") for match in matches)
    odd = [line for line in lines if not pattern.fullmatch(line)]
    has_title = is_clear and odd == lines[:1] and len(matches) > 1
    if odd and not has_title:
        if is_clear and len(matches) > len(odd):
            raise InputError(f"In {path}, most lines have a name with numbers, but {odd[0]!r} does not.")
        return None
    if is_clear:
        return entries if len({entry.name for entry in entries}) > len(entries) / 2 else None
    # With only a space between them, as in "1 euro" and "2 euro", it takes different names from 0 or 1 on.
    values, names = {int(entry.value) for entry in entries}, {entry.name for entry in entries}
    return (
        entries
        if len(values) == len(entries) and min(values) <= 1 and 2 * len(names) > len(entries) + 1
        else None
    )


def _from_record(record: Mapping[str, Any], what: str) -> Entry:
    fields = {header_key(key): value for key, value in record.items()}
    name, value, colour = (
        next((fields[key] for key in keys if key in fields), None) for keys in (_NAMES, _VALUES, _COLOURS)
    )
    if name is None:
        raise InputError(f"Each record in {what} needs a field called name.")
    return Entry(str(name), value, colour)


def _header_of(cells: list[str]) -> list[str] | None:
    keys = set(map(header_key, cells))
    is_header = (
        keys & {*_NAMES}
        and (len(cells) == 2 or sum(map(bool, cells)) > 1)
        and not any(key.isdecimal() for key in keys)
    )
    return cells if is_header else None


def _from_table(path: Path) -> list[Entry]:
    table = read_table(path, _header_of, "a column named name, and one named value or colour")
    names, values, colours, *channels = (
        table.cells(table.column(names))
        for names in (_NAMES, _VALUES, _COLOURS, ("r", "red"), ("g", "green"), ("b", "blue"))
    )
    if names is None or not all(names):
        raise table.error(table.rows[(names or [""]).index("")], "the name is missing.")
    if not (values or colours or all(channels)):
        columns = (table.cells(place) or [] for place in range(len(table.header)))
        values = next(
            (column for column in columns if column != names and all(map(str.isdecimal, column))), None
        )
    if all(channels):
        colours = [
            " ".join(map(plain_label, channel)) for channel in zip(*filter(None, channels), strict=True)
        ]
    blank = [None] * len(table.rows)
    rows = zip(names, values or blank, colours or blank, strict=True)
    return [Entry(name, value or None, colour or None) for name, value, colour in rows]
