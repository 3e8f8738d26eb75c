"""Finds the labels that a folder holds: in the names of its subfolders, or in tables beside the images."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from autoeval.core.errors import Notice, listed
from autoeval.data.labels import label_key
from autoeval.io.sources import FileImages
from autoeval.io.tables import header_key

_SPLIT_WORD = (
    r"(train(ing)?|val|valid|validation|trainval|test(ing)?|dev|eval|holdout|unlabell?ed|fold|split)"
)
# As in val2017, Training Set or fold_3. With another word, as in seg_test, the name may be a class's.
_SPLIT = re.compile(rf"{_SPLIT_WORD} ?(set|data|images|\d+)?")
_MAYBE_A_SPLIT = re.compile(rf"\b{_SPLIT_WORD}(\b|\d)")
_CONTAINER = re.compile(r"(jpeg ?)?(image|img|photo|picture|data|dataset|file)s?")

# Other tables, such as predictions.csv, are read only if the user names them.
_LABEL_TABLE = re.compile(r"_?(metadata|labels?|classes|annotations?|ground.?truth)\.(csv|tsv|jsonl)")


def class_folders(source: FileImages, classes: Collection[str]) -> list[str | None]:
    """Returns each image's class folder, or None if it is in none. `classes` are the known names, if any."""
    # macOS stores accents apart from their letters; other systems do not.
    paths = [unicodedata.normalize("NFC", name).split("/")[:-1] for name in source.names]
    distinct = set(map(tuple, paths))
    levels = [
        sorted({path[depth] for path in distinct if len(path) > depth})
        for depth in range(max(map(len, distinct)))
    ]
    known = set(map(label_key, classes))
    fitting = [at for at, names in enumerate(levels) if set(map(label_key, names)) <= known]
    depth = max(fitting, key=lambda at: len(levels[at]), default=None)
    if depth is None:
        depth = next((at for at in range(len(levels)) if _may_be_classes(levels, at)), len(levels))
        _warn_if_crossed(source, distinct, depth)
    for names in (names for names in levels[:depth] if len(names) > 1):
        source.warn(
            Notice(
                "joined_folders",
                f"The folders {listed(names)} in {source.folder} are not taken for classes, and are read "
                "together. To use only one, such as the one that a model was not trained on, give that one.",
            )
        )
    others = {name for name in levels[depth] if not _is_structure(name)} if depth < len(levels) else set()

    def class_of(path: list[str]) -> str | None:
        # One split may be deeper than another, as in train/train/cat, or have no classes, as in val/images.
        if depth and not fitting and others and path[depth:] and _is_structure(path[depth]):
            inner = [name for name in path[depth:] if name in others]
            return next(iter(inner), None) if inner or path[depth] == "images" else path[depth]
        return path[depth] if len(path) > depth else None

    return list(map(class_of, paths))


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


def _may_be_classes(levels: list[list[str]], depth: int) -> bool:
    names = levels[depth]
    if depth == len(levels) - 1:
        # "freight train" is a class, and so is "train" beside "car".
        are_splits = all(_SPLIT.fullmatch(header_key(name)) for name in names)
        return not are_splits and (len(names) > 1 or not _is_structure(names[0]))
    if len(names) == 1:
        # A lone folder with others in it is what unpacking an archive leaves, unless it is a class's index.
        return names[0].isdecimal() and len(names[0]) < 4
    splits = sum(bool(_SPLIT.fullmatch(header_key(name))) for name in names)
    are_structure = all(_is_structure(name) or _MAYBE_A_SPLIT.search(header_key(name)) for name in names)
    return not are_structure and (splits < 2 or 2 * splits < len(names))


def _is_structure(name: str) -> bool:
    return bool(_SPLIT.fullmatch(header_key(name)) or _CONTAINER.fullmatch(header_key(name)))


def _warn_if_crossed(source: FileImages, paths: Collection[tuple[str, ...]], depth: int) -> None:
    """Warns if all class folders hold the same subfolders, since those may be the classes instead."""
    inside: dict[str, set[str]] = {}
    for path in (path for path in paths if len(path) > depth):
        inside.setdefault(path[depth], set()).update(path[depth + 1 : depth + 2])
    shared = set.intersection(*inside.values()) if len(inside) > 1 else set()
    fewest = 1 if any(map(_is_structure, inside)) else 2
    if len(shared) >= fewest and not all(map(_is_structure, shared)):
        source.warn(
            Notice(
                "unclear_labels",
                f"The classes in {source.folder} are taken to be {listed(sorted(inside))}, but each of those "
                f"has the subfolders {listed(sorted(shared))}. If these are the classes, name them as "
                "`classes` or --classes, or give the outer folders one by one.",
            )
        )
