"""Finds the labels that a folder holds: in the names of its subfolders, or in tables beside the images."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from autoeval.core.errors import InputError, listed
from autoeval.data.labels import class_finder
from autoeval.io.selection import MAYBE_A_SPLIT, SPLIT_WORD, to_assume
from autoeval.io.sources import FileImages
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
    folders = sorted({source.folder / each for parent in parents for each in (parent, *parent.parents)})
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
