"""`Files`: a path, with which of its images are meant and how to read what is ambiguous in it."""

import os
import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from autoeval.core.defaults import ASSUMPTIONS
from autoeval.core.errors import InputError, listed
from autoeval.data.labels import label_key
from autoeval.io.image_files import is_image_name
from autoeval.io.tables import TextTable, header_key

SPLIT, _EVERY = "split", "*"

SPLIT_WORD = r"(train(ing)?|val|valid|validation|trainval|test(ing)?|dev|eval|holdout|unlabell?ed|fold|split)"
MAYBE_A_SPLIT = re.compile(rf"\b{SPLIT_WORD}(\b|\d)")
_SPLIT_HEADER = re.compile(rf"(\w+ )?(split|partition)( \w+)?|k?fold|(is|for) ?{SPLIT_WORD}\b.*")
_MOST_SPLITS = 10


@dataclass(frozen=True, eq=False)
class Files(os.PathLike[str]):
    """A path with instructions for reading it. Give it wherever a path of images or a table is taken.

    Attributes:
        path: The folder or file.
        where: Which images to use, as a dict from a table's columns to a value, a list of values, or "*" for
            all. `{"split": "val"}` also chooses among folders such as `train` and `val`.
        assume: How to read what is ambiguous, as one or more of the words that the error names.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    where: Mapping[str, Any] = field(default_factory=dict)
    assume: str | Collection[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike) or not isinstance(self.where, Mapping):
            raise InputError('Files takes a path and a dict, as in Files("a.csv", where={"split": "val"}).')
        words = {self.assume} if isinstance(self.assume, str) else set(self.assume)
        if words.difference(*ASSUMPTIONS) or any(len(words.intersection(each)) > 1 for each in ASSUMPTIONS):
            choices = "; ".join(" or ".join(each) for each in ASSUMPTIONS)
            raise InputError(f"assume takes these words: {choices}. Got {listed(sorted(words))}.")
        object.__setattr__(self, "assume", tuple(sorted(words)))
        object.__setattr__(self, "where", {header_key(name): each for name, each in self.where.items()})

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return self.__fspath__()


def admits(files: Files, column: str, cell: str) -> bool:
    given = files.where[column]
    values = map(str, given if isinstance(given, list | tuple | set) else [given])
    return any(each == _EVERY or label_key(each) == label_key(cell) for each in values)


def rows_of(files: Files, table: TextTable) -> list[int]:
    """Returns the places of the rows that are meant, going by the columns that the table has."""
    places = range(len(table.rows))
    for column in files.where:
        if cells := table.cells(table.column([column])):
            admitted = {cell for cell in set(cells) if admits(files, column, cell)}
            places = [at for at in places if cells[at] in admitted]  # type: ignore[assignment]
    return list(places)


def part_of(files: Files, table: TextTable) -> TextTable:
    """Returns the rows that are meant, of a table that must have every column of `where`."""
    for column in files.where:
        if (cells := table.cells(table.column([column]))) is None:
            raise InputError(f"{table.path} has no column {column}. It has: {listed(table.header)}.")
        if not any(admits(files, column, cell) for cell in set(cells)):
            raise InputError(f"The column {column} of {table.path} has only {listed(sorted(set(cells)))}.")
    if not (rows := [table.rows[at] for at in rows_of(files, table)]):
        raise InputError(f"No row of {table.path} has all the values of `where` or --where.")
    return replace(table, rows=rows)


def splits_in(files: Files, table: TextTable, *of_classes: int | None) -> tuple[str, list[str]] | None:
    """Returns the name and values of a column of several splits, unless `where` chooses among them."""
    for place, name in enumerate(map(header_key, table.header)):
        if name and name not in files.where and place not in of_classes:
            values = sorted(set(table.cells(place) or ()))
            if len(values) > 1 and (_SPLIT_HEADER.fullmatch(name) or _are_splits(values)):
                return table.header[place], values
    return None


def require_one_split(files: Files, splits: tuple[str, list[str]] | None) -> None:
    if splits is not None:
        column, values = splits
        example = max(values, key=lambda each: ("val" in each.casefold(), "test" in each.casefold()))
        raise InputError(
            f"{files} has several splits: {listed(values)}. Images that a model was trained on would be "
            f"pooled with the others. Choose with --where {shlex.quote(f'{column}={example}')}, or "
            f"autoeval.Files(path, where={{{column!r}: {example!r}}}). The value * takes all."
        )


def _are_splits(values: list[str]) -> bool:
    if len(values) > _MOST_SPLITS or any(map(is_image_name, values)):
        return False
    named = sum(bool(MAYBE_A_SPLIT.search(header_key(each))) for each in values)
    return named > 1 or (named == 1 and len(values) == 2 and "" in values)


def as_files(given: Any) -> Files:
    """Returns the instructions that come with a path. An array has none."""
    if isinstance(given, Files):
        return given
    return Files(given if isinstance(given, str | os.PathLike) else "The data set")


def to_assume(*words: str) -> str:
    """Ends the message of an error that an assumption settles."""
    return (
        f"Say which with --assume {' or '.join(words)}, or as in autoeval.Files(path, assume={words[0]!r})."
    )
