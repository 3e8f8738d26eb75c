"""Saves each role of a split, such as training or test, as a data set that every command can read."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from autoeval.core.errors import InputError
from autoeval.core.storage import atomic_path, check_writable
from autoeval.core.written_tables import as_csv
from autoeval.data.images import Indices
from autoeval.data.labels import MISSING, Labels
from autoeval.data.subjects import Subjects
from autoeval.io.array_files import array_names, check_size, open_array
from autoeval.io.coco import CocoImages
from autoeval.io.readers import is_path
from autoeval.io.sources import ArrayImages, FileImages, ImageSource


class DataSet(NamedTuple):
    """One of the data sets that are being split.

    `labels` and `subjects` belong to the images at `indices`. `collection` is the collection for subjects
    that have only a number. `splits` are any that it had before.
    """

    collection: str
    given: Any
    source: ImageSource
    indices: Indices
    labels: Labels | None
    subjects: Subjects
    splits: Sequence[str]

    def only(self, rows: Any) -> "DataSet":
        labels = None if self.labels is None else self.labels[rows]
        return self._replace(indices=self.indices[rows], labels=labels, subjects=self.subjects[rows])


def destinations(folder: Path, data_sets: Sequence[DataSet], roles: Sequence[str]) -> dict[str, Path]:
    """Returns each role's path, and refuses to overwrite a file.

    A second split on top of a first could move test subjects into the training set.
    """
    suffix = _format_for(data_sets)[0]
    paths = {role: folder / f"{role}{suffix}" for role in roles}
    if taken := [path for path in paths.values() if check_writable(path).exists()]:
        raise InputError(f"{taken[0]} is there already. Delete that split, or choose another folder.")
    return paths


def write_split(folder: Path, data_sets: Sequence[DataSet], roles: Mapping[str, Indices]) -> list[Path]:
    paths, write = destinations(folder, data_sets, list(roles)), _format_for(data_sets)[1]
    starts = np.cumsum([0, *(len(data_set.source) for data_set in data_sets[:-1])])
    with ExitStack() as stack:
        for role, numbers in roles.items():
            if len(numbers):
                chosen = [
                    each.only(np.isin(start + each.indices, numbers))
                    for start, each in zip(starts, data_sets, strict=True)
                ]
                write(stack.enter_context(atomic_path(paths[role])), chosen)
    return [paths[role] for role, numbers in roles.items() if len(numbers)]


def _format_for(data_sets: Sequence[DataSet]) -> tuple[str, Callable[[Path, Sequence[DataSet]], None]]:
    sources = [data_set.source for data_set in data_sets]
    if all(type(source) is FileImages for source in sources):
        return ".csv", _write_table
    if len(sources) == 1 and isinstance(sources[0], CocoImages):
        return ".json", _write_coco
    arrays = [source for source in sources if isinstance(source, ArrayImages)]
    if len(arrays) < len(sources) or len({(a.shape[1:], a.array.dtype == np.uint8) for a in arrays}) > 1:
        raise InputError(
            "Several data sets are saved together only if all are image files, or all are arrays of one "
            "image size and type. Split them one by one."
        )
    check_size((sum(map(len, arrays)), *arrays[0].shape[1:]), "The images")
    return ".npz", _write_arrays


def _columns(data_sets: Sequence[DataSet]) -> dict[str, np.ndarray]:
    """Joins the data sets' labels, subjects and collections, if they have any, under their .npz names."""
    columns = {
        "labels": [data_set.labels for data_set in data_sets if data_set.labels is not None],
        "groups": [data_set.subjects.names for data_set in data_sets],
        "collections": [data_set.subjects.collections for data_set in data_sets],
    }
    joined = {name: np.concatenate(values) for name, values in columns.items() if values}
    return {
        name: values for name, values in joined.items() if values.dtype.kind != "U" or (values != "").any()
    }


def _write_arrays(path: Path, data_sets: Sequence[DataSet]) -> None:
    sources = [
        (data_set.source, data_set.indices)
        for data_set in data_sets
        if isinstance(data_set.source, ArrayImages)
    ]
    arrays = _columns(data_sets)
    arrays["images"] = np.concatenate([s.array[rows].reshape(-1, *s.shape[1:]) for s, rows in sources])
    if len(sources[0][0].array.shape) == 3:
        arrays["images"] = arrays["images"][..., 0]
    if all(
        is_path(data_set.given) and "masks" in array_names(Path(data_set.given)) for data_set in data_sets
    ):
        arrays["masks"] = np.concatenate(
            [open_array(Path(each.given), "masks")[each.indices] for each in data_sets]
        )
    groups = arrays.get("groups")
    if groups is not None and np.char.isdecimal(groups).all() and np.char.str_len(groups).max() < 19:
        arrays["groups"] = groups.astype(np.int64)
    np.savez_compressed(path, **arrays)  # type: ignore[arg-type]


def _write_table(path: Path, data_sets: Sequence[DataSet]) -> None:
    files = [
        _relative(data_set.source.folder, data_set.source.names[index], path)
        for data_set in data_sets
        if isinstance(data_set.source, FileImages)
        for index in data_set.indices
    ]
    headers, columns = (
        {"labels": "label", "groups": "subject", "collections": "collection"},
        _columns(data_sets),
    )
    if "labels" in columns:
        labels = columns["labels"].astype(str)
        columns["labels"] = np.where(
            np.isin(np.char.lower(labels), list(MISSING)), np.char.add("'", labels), labels
        )
    rows = zip(files, *(each.astype(str) for each in columns.values()), strict=True)
    try:
        path.write_text(as_csv([["file", *map(headers.get, columns)], *rows]), encoding="utf-8")
    except UnicodeEncodeError as error:
        near = error.object[max(0, error.start - 30) : error.end + 10].splitlines()[-1]
        raise InputError(f"A table cannot list a file whose name is not UTF-8: {near!a}.") from error


def _write_coco(path: Path, data_sets: Sequence[DataSet]) -> None:
    """Writes the objects' whole photographs, with all their annotations."""
    source, content = data_sets[0].source, json.loads(Path(data_sets[0].given).read_bytes())
    assert isinstance(source, CocoImages)
    photographs = [source.objects[index].photograph for index in data_sets[0].indices]
    files = {str(each.number): _relative(source.folder, each.name, path) for each in photographs}
    content["images"] = [
        each | {"file_name": files[str(each["id"])]} for each in content["images"] if str(each["id"]) in files
    ]
    content["annotations"] = [each for each in content["annotations"] if str(each["image_id"]) in files]
    path.write_text(json.dumps(content), encoding="utf-8")


def _relative(folder: Path, name: str, table: Path) -> str:
    """Returns a file's path from the table. It starts with a dot, so no spreadsheet reads it as a formula."""
    relative = Path(os.path.relpath(folder.resolve() / name, table.parent.resolve())).as_posix()
    return relative if relative.startswith("../") else f"./{relative}"
