"""Finds image files: in a folder, by a name in a table, or as `Files` selects them."""

import logging
import os
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import zip_longest
from pathlib import Path, PurePosixPath
from typing import Any, cast
from urllib.parse import unquote

from autoeval.core.defaults import ASSUMPTIONS, ROLES
from autoeval.core.errors import InputError, listed
from autoeval.core.paths import is_path, is_remote
from autoeval.data.labels import label_key
from autoeval.io.tables import TextTable, header_key

SUFFIXES = {
    *(".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
    # Pillow may not support these. Such files are then reported as unreadable, and not skipped silently.
    *(".avif", ".heic", ".heif", ".jp2", ".jxl"),
}

_OF_LABELS = (".csv", ".tsv", ".jsonl", ".json")

_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}

_log = logging.getLogger("autoeval")


def find_images(folder: Path) -> list[Path]:
    return [folder / name for name in image_names(folder)]


def image_names(folder: Path, *, quiet: bool = False, also: tuple[str, ...] = ()) -> list[str]:
    """Lists the image files at any depth, relative to `folder` and in a fixed order.

    Hidden files and system files are skipped. `also` has further suffixes to accept.
    """
    if not folder.is_dir():
        raise InputError(f"There is no folder at {folder}.")
    images: list[str] = []
    others: list[str] = []
    for parent, names in _walk(folder):
        inside = "".join(f"{part}/" for part in parent.relative_to(folder).parts)
        for name in filter(is_visible, names):
            (images if is_image_name(name) or name.lower().endswith(also) else others).append(inside + name)
    if not images:
        raise InputError(f"There are no images in the folder {folder} (PNG, JPEG, WebP, BMP or TIFF).")
    if not quiet and (others := [name for name in others if not name.lower().endswith(_OF_LABELS)]):
        _log.info(f"Not read from {folder}, since they are not named as images: {listed(sorted(others))}.")
    return sorted(images, key=name_order)


def subfolders_of(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise InputError(f"There is no folder at {folder}.")
    return [entry.name for entry in folder.iterdir() if entry.is_dir() and is_visible(entry.name)]


def files_below(folder: Path) -> Iterator[Path]:
    """Lists the visible files of every kind, at any depth."""
    return (parent / name for parent, names in _walk(folder) for name in filter(is_visible, names))


def is_image_name(name: str) -> bool:
    return f".{name.rpartition('.')[2].lower()}" in SUFFIXES


def name_order(name: str) -> str:
    """Returns a key that sorts paths folder by folder, even on macOS, which stores accents separately."""
    return unicodedata.normalize("NFC", name).replace("/", "\0")


def _walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yields each visible folder with its files, once. Links come last, so a real folder keeps its name."""
    if is_remote(folder):
        for remote, subfolders, names in cast(Any, folder).walk(on_error=_raise):
            subfolders[:] = filter(is_visible, subfolders)
            yield remote, names
        return
    seen = {parent.resolve() for parent in (*folder.absolute().parents, *folder.resolve().parents)}
    seen.discard(folder.resolve())
    tops = [folder]
    for top in tops:
        for parent, subfolders, names in os.walk(top, onerror=_raise):
            if (real := Path(parent).resolve()) in seen:
                subfolders.clear()
                continue
            seen.add(real)
            subfolders[:] = sorted(filter(is_visible, subfolders))
            tops += filter(Path.is_symlink, (Path(parent, name) for name in subfolders))
            yield Path(parent), names


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FILES


def _raise(error: OSError) -> None:
    raise InputError(f"The folder {error.filename} cannot be read: {error.strerror}.") from error


SPLIT, _EVERY = "split", "*"

SPLIT_WORD = r"(train(ing)?|val|valid|validation|trainval|test(ing)?|dev|eval|holdout|unlabell?ed|fold|split)"
MAYBE_A_SPLIT = re.compile(rf"\b{SPLIT_WORD}(\b|\d)")
_SPLIT_HEADER = re.compile(rf"(\w+ )?(splits?|partition)( \w+)?|k?fold|(is|for) ?{SPLIT_WORD}\b.*")
# Such a column has splits if it holds numbers or truth values. A class "train" has its probabilities there.
_FLAG_HEADER = re.compile(rf"(\w+ )?k?folds?( \w+)?|subset|(in )?{SPLIT_WORD}( ?set)?")
_FLAG = re.compile(r"-?\d*|true|false|yes|no")
# In such a column, one value that is named like a split is enough.
_SET_HEADER = re.compile(r"(sub|data ?)?set|usage|phase|stage|role")
_SPLIT_NAME = re.compile(
    rf"\b(?:public|private)?({SPLIT_WORD}|query|gallery|ood|held ?out)(?:set|data)?(?: ?(\d+)|\b)"
)
_MOST_SPLITS = 10


@dataclass(frozen=True, eq=False)
class Files(os.PathLike[str]):
    """A path with instructions for reading it. Give it wherever a path of images or a table is taken.

    Attributes:
        path: The folder or file, or its address.
        where: Which images to use, as a dict from a table's columns to a value, a list of values, or "*" for
            all. `{"split": "val"}` also chooses among folders such as `train` and `val`.
        assume: How to read what is ambiguous, as one or more of the words that the error names.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    where: Mapping[str, Any] = field(default_factory=dict)
    assume: str | Collection[str] = ()

    def __post_init__(self) -> None:
        if not is_path(self.path) or not isinstance(self.where, Mapping):
            raise InputError('Files takes a path and a dict, as in Files("a.csv", where={"split": "val"}).')
        words = {self.assume} if isinstance(self.assume, str) else set(self.assume)
        if words.difference(*ASSUMPTIONS) or any(
            len(words.intersection(assumption)) > 1 for assumption in ASSUMPTIONS
        ):
            choices = "; ".join(" or ".join(assumption) for assumption in ASSUMPTIONS)
            raise InputError(f"assume takes these words: {choices}. Got {listed(sorted(words))}.")
        object.__setattr__(self, "assume", tuple(sorted(words)))
        object.__setattr__(self, "where", {header_key(name): wanted for name, wanted in self.where.items()})

    def __fspath__(self) -> str:
        return os.fspath(self.path) if isinstance(self.path, os.PathLike) else str(self.path)

    def __str__(self) -> str:
        return self.__fspath__()


def admits(files: Files, column: str, cell: str) -> bool:
    given = files.where[column]
    values = map(str, given if isinstance(given, list | tuple | set) else [given])
    return any(value == _EVERY or label_key(value) == label_key(cell) for value in values)


def _cells_of(table: TextTable, column: str) -> list[str] | None:
    """Returns a column's cells. A table that does not state its splits has those of its files' folders."""
    if (place := table.column([column])) is not None or column != SPLIT or states_its_split(table):
        return table.cells(place)
    paths = [at for row in table.rows[:1] for at, cell in enumerate(row.cells) if is_image_name(cell)]
    return split_folders(table.cells(paths[0]) or []) if paths else None


def states_its_split(table: TextTable) -> bool:
    """Whether the table has a column of splits, or is one from `split`, which may mix the earlier ones."""
    is_ours = table.path.stem in ROLES and all(row.cells[0].startswith(("./", "../")) for row in table.rows)
    return is_ours or table.column([SPLIT]) is not None


def split_folders(paths: Sequence[str]) -> list[str] | None:
    """Returns each file's folder, at the first level whose folders are several splits."""
    for level in zip_longest(*(re.split(r"[/\\]", path)[:-1] for path in paths), fillvalue=""):
        # Among many folders, "test tube" and "bullet train" are classes, and so are two kinds of train.
        found = [name.group(1, name.re.groups) for name in _split_names(set(level))]
        if len(set(found)) > 1 and 2 * len(found) >= len(set(level)):
            return list(level)
    return None


def _split_names(values: Collection[str]) -> list[re.Match[str]]:
    spaced = (header_key(re.sub("(?<=[a-z])(?=[A-Z])", " ", value)) for value in values)
    return list(filter(None, map(_SPLIT_NAME.search, spaced)))


def rows_of(files: Files, table: TextTable) -> list[int]:
    """Returns the places of the rows that are meant, going by the columns that the table has."""
    places = range(len(table.rows))
    for column in files.where:
        if cells := _cells_of(table, column):
            admitted = {cell for cell in set(cells) if admits(files, column, cell)}
            places = [at for at in places if cells[at] in admitted]  # type: ignore[assignment]
    return list(places)


def part_of(files: Files, table: TextTable) -> TextTable:
    """Returns the rows that are meant, of a table that must have every column of `where`."""
    for column in files.where:
        if (cells := _cells_of(table, column)) is None:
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
            values = sorted({label_key(cell): cell for cell in set(table.cells(place) or ())}.values())
            if len(values) > 1 and (_SPLIT_HEADER.fullmatch(name) or _are_splits(name, values)):
                return table.header[place], values
    if table.column([SPLIT]) is not None or (folders := _cells_of(table, SPLIT)) in map(
        table.cells, of_classes
    ):
        return None
    return pooled(files, folders)


def pooled(files: Files, folders: list[str] | None) -> tuple[str, list[str]] | None:
    """Returns the files' `split_folders` in the form of `splits_in`, unless `where` chooses among splits."""
    is_chosen = any(_SPLIT_HEADER.fullmatch(name) or _FLAG_HEADER.fullmatch(name) for name in files.where)
    if not folders or is_chosen or _split_names(list(map(str, files.where.values()))):
        return None
    return SPLIT, sorted(set(folders))


def require_one_split(files: Files, splits: tuple[str, list[str]] | None) -> None:
    if splits is not None:
        column, values = splits

        def is_held_out(value: str) -> tuple[bool, ...]:
            is_flagged = (label_key(value) in ("1", "true", "yes")) != ("train" in column.casefold())
            return (
                "val" in value.casefold(),
                "test" in value.casefold(),
                "train" not in value.casefold(),
                is_flagged,
            )

        example = max(values, key=is_held_out)
        raise InputError(
            f"{files} has several splits: {listed(values)}. Images that a model was trained on would be "
            f"pooled with the others. Choose with --where {shlex.quote(f'{column}={example}')}, or "
            f"autoeval.Files(path, where={{{column!r}: {example!r}}}). The value * takes all."
        )


def _are_splits(name: str, values: list[str]) -> bool:
    if len(values) > _MOST_SPLITS or any(map(is_image_name, values)):
        return False
    if _FLAG_HEADER.fullmatch(name) and all(_FLAG.fullmatch(label_key(value)) for value in values):
        return True
    is_one_enough = _SET_HEADER.fullmatch(name) or (len(values) == 2 and "" in values)
    return len(_split_names(values)) > (0 if is_one_enough else 1)


def as_files(given: Any) -> Files:
    """Returns the instructions that come with a path. An array has none."""
    if isinstance(given, Files):
        return given
    return Files(given if is_path(given) else "The data set")


def to_assume(*words: str) -> str:
    """Ends the message of an error that an assumption settles."""
    return (
        f"Say which with --assume {' or '.join(words)}, or as in autoeval.Files(path, assume={words[0]!r})."
    )


# Label Studio puts a hash before a file's name, and Roboflow one after it, as in a_png.rf.HASH.jpg.
_UPLOAD_HASH = re.compile(r"^(?!20\d\d[01]\d[0-3]\d)[0-9a-f]{8}(-[0-9a-f]{4}){0,3}(-[0-9a-f]{12})?-")
_EXPORT_HASH = re.compile(r"(?:_(jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-z]+(\.\w+)?$")


class FileFinder:
    """Finds a name among `names`, even if its folders, extension, case, slashes or decoration differ.

    A name from another folder than `folder` is refused, since that one's images may have the same names.
    """

    def __init__(self, names: Sequence[str], folder: Path | None = None) -> None:
        self._names, self._exact = names, {name: index for index, name in enumerate(names)}
        self._folder = folder and folder.absolute()
        # The folder may be reached through a link, and a table may use either path.
        self._roots = (
            [_parts(str(variant)) for variant in (folder.absolute(), folder.resolve())] if folder else []
        )
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_original: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            last = _parts(name)[-1]
            for keyed, key in ((self._by_name, last), (self._by_original, undecorated(last))):
                keyed[key].append(index)
                keyed[key.rpartition(".")[0]].append(index)

    def __call__(self, name: str) -> int:
        if name in self._exact:
            return self._exact[name]
        *folders, last = _parts(name) or [""]
        if last in self._by_name:
            index = self._closest(name, folders, self._by_name[last])
            self._check_folder(name, folders, index)
            return index
        # Only one side is undecorated at a time, since a serial number may look like a hash.
        *folders, last = _parts(without_query(unquote(name))) or [""]
        original = undecorated(last)
        by_name = (self._by_name.get(name) for name in (last, original, original.rpartition(".")[0]))
        found = next(filter(None, by_name), None) or self._by_original.get(last, [])
        # A server's folders say nothing about ours, unless they tell several files apart.
        index = found[0] if len(found) == 1 else self._closest(name, folders, found)
        if original == last and not re.search(r"://|\?", name):
            self._check_folder(name, folders, index)
        return index

    def _closest(self, name: str, folders: list[str], candidates: list[int]) -> int:
        matches = defaultdict(list)
        for index in candidates:
            its_folders = _parts(self._names[index])[:-1]
            if all(a == b for a, b in zip(its_folders[::-1], folders[::-1], strict=False)):
                matches[min(len(its_folders), len(folders)), len(its_folders) == len(folders)].append(index)
        if not matches:
            raise InputError(f"there is no image named {name!r}.")
        if len(best := matches[max(matches)]) > 1:
            raise InputError(f"{name!r} could be any of {listed([self._names[i] for i in best])}.")
        return best[0]

    def _check_folder(self, name: str, folders: list[str], index: int) -> None:
        above = folders[: max(0, len(folders) - len(_parts(self._names[index])) + 1)]
        # An absolute path may come from another machine, so only its last folder must be ours.
        above = [parent for parent in above if parent not in ("/", "..")][
            -1 if re.match(r"/|\\|\w:", name) else 0 :
        ]
        if above and self._roots and not any(list(root[-len(above) :]) == above for root in self._roots):
            raise InputError(
                f"{name!r} is in another folder than the images, which are in {self._folder}. "
                "Give the folder that it names, or its own table as `labels` or --labels. Or are these the "
                f"same images? {to_assume('same-images')}"
            )


def undecorated(name: str) -> str:
    """Returns the name that a file had before an annotation tool changed it. `name` is in lower case."""
    name = _EXPORT_HASH.sub(lambda found: f".{found[1]}" if found[1] else found[2] or "", name)
    return _UPLOAD_HASH.sub("", name)


def without_query(name: str) -> str:
    """Reduces an address to its path. In `/files/?d=a.png` the query is the path, and elsewhere a token."""
    return re.sub(r"\?.*", "", re.sub(r"^.*/\?\w+=", "", name))


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", name).casefold().replace("\\", "/")).parts
