"""Works out a folder's layout: its class folders, its splits, and the images that its tables name."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from autoeval.core.errors import InputError, listed
from autoeval.core.paths import as_path, is_address, is_file, is_on_the_web
from autoeval.data.images import Indices
from autoeval.data.labels import class_finder
from autoeval.io.files import (
    MAYBE_A_SPLIT,
    SPLIT,
    SPLIT_WORD,
    FileFinder,
    Files,
    admits,
    as_files,
    image_names,
    name_order,
    part_of,
    rows_of,
    to_assume,
)
from autoeval.io.label_tables import LabelTable, MatchedTable, image_number, read_label_table
from autoeval.io.sources import FileImages, ImageSource
from autoeval.io.tables import header_key

# As in val2017, Training Set or fold_3. With another word, as in seg_test, the name may be a class's.
_SPLIT = re.compile(rf"{SPLIT_WORD} ?(set|data|images|\d+)?")
_CONTAINER = re.compile(r"(jpeg ?)?(image|img|photo|picture|data|dataset|file)s?")

# Other tables, such as predictions.csv, are read only if the user names them.
_LABEL_TABLE = re.compile(r"_?(metadata|labels?|classes|annotations?|ground.?truth)\.(csv|tsv|jsonl)")


def class_folders(source: FileImages, classes: Any) -> tuple[list[str | None], list[str]]:
    """Returns each image's class folder, or None if it is in none, and any folders that are splits.

    `classes` are the known names, or None.
    """
    # macOS stores accents apart from their letters; other systems do not.
    paths = [unicodedata.normalize("NFC", name).split("/")[:-1] for name in source.names]
    distinct = set(map(tuple, paths))
    levels = [
        sorted({path[depth] for path in distinct if len(path) > depth})
        for depth in range(max(map(len, distinct)))
    ]
    find = class_finder(() if classes is None else tuple(map(str, np.ravel(classes))))
    fitting = [at for at, names in enumerate(levels) if all(find(name) is not None for name in names)]
    depth = _class_level(source, distinct, levels, fitting)
    splits = next((names for at, names in enumerate(levels) if at != depth and _has_splits(names)), [])
    others = {name for name in levels[depth] if not _is_structure(name)} if depth < len(levels) else set()

    def class_of(path: list[str]) -> str | None:
        # One split may be deeper than another, as in train/train/cat, or have no classes, as in val/images.
        if depth and not fitting and others and path[depth:] and _is_structure(path[depth]):
            inner = [name for name in path[depth:] if name in others]
            return next(iter(inner), None) if inner or path[depth] == "images" else path[depth]
        return path[depth] if len(path) > depth else None

    return list(map(class_of, paths)), splits


def label_tables_in(source: FileImages) -> list[Path]:
    """Returns the files that are named as tables of labels, in the images' folders and those above them."""
    parents = {Path(name.rpartition("/")[0]) for name in source.names}
    folders = sorted(
        {source.folder / ancestor.as_posix() for parent in parents for ancestor in (parent, *parent.parents)}
    )
    return [
        path
        for folder in folders
        for path in sorted([*folder.glob("*.[cCtT][sS][vV]"), *folder.glob("*.jsonl")])
        if _LABEL_TABLE.fullmatch(path.name.lower())
    ]


def _class_level(
    source: FileImages, paths: Collection[tuple[str, ...]], levels: list[list[str]], fitting: list[int]
) -> int:
    """Decides which level of folders has the classes. `fitting` are those with known classes alone."""
    possible, assumed = [at for at in range(len(levels)) if _may_be_classes(levels, at)], source.files.assume
    if "no-classes" in assumed or not (fitting or possible):
        return len(levels)
    if possible and ("outer-classes" in assumed or "inner-classes" in assumed):
        return possible[0 if "outer-classes" in assumed else -1]
    outer, *deeper = [at for at in fitting if at in possible] or fitting or possible
    for inner in (at for at in deeper if at < min(map(len, paths))):
        pairs = {(path[outer], path[inner]) for path in paths}
        is_lone, recurs = len(levels[outer]) == 1, len(pairs) > len(levels[inner]) > 1
        # Unpacking an archive leaves a lone folder: one with its parent's name, or with `images` or splits in
        # it.
        if (
            is_lone
            and not fitting
            and (inner > outer + 1 or levels[outer] == [source.folder.absolute().name])
        ):
            outer = inner
        elif (fitting or is_lone or recurs) and any(a != b for a, b in pairs):
            raise InputError(
                f"The classes in {source.folder} may be the folders {listed(levels[outer])}, or their "
                f"subfolders {listed(levels[inner])}. {to_assume('outer-classes', 'inner-classes')}"
                + " Or list them as `classes` or --classes."
                * (not fitting)
            )
    return outer


def _may_be_classes(levels: list[list[str]], depth: int) -> bool:
    names = levels[depth]
    splits = sum(bool(_SPLIT.fullmatch(header_key(name))) for name in names)
    if len(names) == 1:
        return not _is_structure(names[0])
    if depth == len(levels) - 1:  # "freight train" is a class, and so is "train" beside "car".
        return splits < len(names)
    are_structure = all(_is_structure(name) or MAYBE_A_SPLIT.search(header_key(name)) for name in names)
    return not are_structure and (splits < 2 or 2 * splits < len(names))


def _has_splits(names: list[str]) -> bool:
    return sum(bool(MAYBE_A_SPLIT.search(header_key(name))) for name in names) > 1


def _is_structure(name: str) -> bool:
    return bool(_SPLIT.fullmatch(header_key(name)) or _CONTAINER.fullmatch(header_key(name)))


def listed_files(given: Any, strict: bool = True) -> tuple[FileImages, MatchedTable]:
    """Opens a table's files, sorted as a folder's would be. If `strict`, it must have `where`'s columns."""
    files, table = as_files(given), read_label_table(as_path(given))
    if strict:
        part_of(files, table.table)
    table, folder = table.only(rows_of(files, table.table)), table.table.path.parent
    below = cache(partial(image_names, folder, quiet=True))
    finder = cache(lambda: _finder(below(), folder, files))

    @cache
    def has_copies() -> bool:
        """A table that was exported with addresses may lie beside copies of their files."""
        with suppress(InputError):
            return finder()(next(filter(is_address, table.names or ()))) >= 0
        return False

    def file_of(name: str) -> str:
        if is_address(name) and not is_on_the_web(name) and not has_copies():
            return name
        return Path(name).as_posix() if is_file(folder / name) else below()[finder()(name)]

    names = table.found_by(file_of)
    places = {name: place for place, name in enumerate(sorted(set(names), key=name_order))}
    source = FileImages(folder, list(places)).read_as(given)
    source.listing = table, [places[name] for name in names]
    return source, source.listing


def matched_table(path: Path, source: ImageSource) -> MatchedTable:
    """Reads a table about the images of `source`. For an array, it may simply have a row for each."""
    whole = read_label_table(path)
    table = whole.only(rows := rows_of(source.files, whole.table))
    if table.names is not None or (source.is_named and not source.manifest):
        return table, table.found_by(finder_for(source))
    if (count := len(whole.table.rows)) != len(source):
        raise InputError(f"There are {len(source):,} images, but {path} has {count:,} rows.")
    return table, rows


def tables_in(source: FileImages, must_fit: bool = False) -> Iterator[MatchedTable]:
    """Yields the folder's tables about its images. Nobody named them, so no label is guessed.

    With `must_fit`, a table of labels that lists other images is an error, and otherwise it is skipped.
    """
    for path in label_tables_in(source):
        table = None
        try:
            table = read_label_table(path)
            table = LabelTable(table.table, table.names, None) if table.labels_are_guessed else table
            table = table.only(rows_of(source.files, table.table))
            # Each split's table may use the same names, so a table is about its own folder.
            inside = "".join(f"{part}/" for part in path.parent.relative_to(source.folder).parts)
            near = [index for index, name in enumerate(source.names) if name.startswith(inside)]
            names = [source.names[index].removeprefix(inside) for index in near]
            yield table, [near[at] for at in table.found_by(_finder(names, path.parent, source.files))]
        except InputError:
            if must_fit and table and table.names and table.labels:
                raise


def tables_about(source: ImageSource) -> list[MatchedTable]:
    """Returns the table or the records that gave the images, or else the tables in their folder."""
    in_its_folder = tables_in(source) if type(source) is FileImages else ()
    return [source.listing] if source.listing else list(in_its_folder)


def cells_of(source: ImageSource, tables: Sequence[MatchedTable], column: str) -> list[str] | None:
    """Returns each image's cell in a column, which is empty if it has none. None if no table has it."""
    cells: dict[int, str] = {}
    for table, images in tables:
        cells |= zip(images, table.table.cells(table.table.column([header_key(column)])) or (), strict=False)
    return [cells.get(index, "") for index in range(len(source))] if cells else None


def column_of(source: ImageSource, column: str) -> list[str]:
    """Returns the cells of a column that the user names. A stream must have been read."""
    if (cells := cells_of(source, tables := tables_about(source), column)) is None:
        names = list(dict.fromkeys(name for table, _ in tables for name in table.table.header if name))
        raise InputError(
            f"{source.files} has no column {column}." + f" It has: {listed(names)}." * bool(names)
        )
    return cells


def selected(source: ImageSource, tables: Sequence[MatchedTable]) -> Indices:
    """Returns the images that `where` asks for, by the columns of the `tables` or by the splits' folders."""
    files, chosen = source.files, np.arange(len(source))
    for column, wanted in files.where.items():
        if listing := [images for table, images in tables if table.table.column([column]) is not None]:
            admitted = [index for images in listing for index in images]
        elif column == SPLIT and type(source) is FileImages:
            folders = (name.split("/")[:-1] for name in source.names)
            is_meant = cache(partial(admits, files, SPLIT))
            admitted = [index for index, path in enumerate(folders) if any(map(is_meant, path))]
        else:
            raise InputError(f"No table of {files} has the column {column}, which `where` or --where names.")
        if not len(chosen := chosen[np.isin(chosen, admitted)]):
            raise InputError(f"No image of {files} has the {column} {wanted}.")
    return chosen


def finder_for(source: ImageSource) -> Callable[[str], int]:
    if source.manifest and source.is_named:
        return FileFinder(source.manifest.names)
    if isinstance(source, FileImages) and source.is_named:
        return _finder(source.names, source.folder, source.files)
    return partial(image_number, count=len(source))


def images_of(values: Any, source: ImageSource) -> Indices:
    """Returns the image that each of a list of values is about.

    They follow a pandas index that names every image, or else the rows of the table that lists the images.
    """
    images = source.listing[1] if source.listing else range(len(source))
    if source.is_named and hasattr(values, "iloc") and all(isinstance(name, str) for name in values.index):
        with suppress(InputError):
            named = list(map(finder_for(source), values.index))
            images = named if len(set(named)) == len(source) else images
    return np.array(list(dict.fromkeys(images)), int)


def _finder(names: Sequence[str], folder: Path, files: Files) -> FileFinder:
    return FileFinder(names, None if "same-images" in files.assume else folder)
