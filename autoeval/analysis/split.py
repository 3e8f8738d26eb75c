"""`split`: divides images into training, validation and test sets by subject, and saves them."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from autoeval.core.defaults import DEFAULT_SHARES, ROLES
from autoeval.core.errors import InputError, Notice, checked_seed, listed, logged, report_guess
from autoeval.core.loops import track
from autoeval.core.paths import as_path, is_address, is_path, is_remote
from autoeval.core.storage import PathLike, atomic_path, check_writable, digest
from autoeval.core.tables import Rows, as_csv, markdown_table
from autoeval.data.duplicates import THUMBNAIL, PerceptualHashes, connected, duplicate_sets, perceptual_hashes
from autoeval.data.images import Indices
from autoeval.data.labels import MISSING
from autoeval.data.subjects import Subjects, assign_roles
from autoeval.io.arrays import array_names, check_size, open_array
from autoeval.io.class_names import parse_classes
from autoeval.io.coco import CocoImages
from autoeval.io.dataset import Dataset
from autoeval.io.files import is_image_name
from autoeval.io.labelled import open_dataset
from autoeval.io.masks.pairs import images_in
from autoeval.io.shards import write_shard
from autoeval.io.sources import ArrayImages, FileImages, with_bit_depth
from autoeval.io.streams import sample_of


@dataclass(frozen=True, eq=False, kw_only=True)
class Part(Dataset):
    """One of the data sets that are being split. `collection` is for subjects that have only a number."""

    given: Any
    collection: str
    subjects: Subjects = field()


def destinations(folder: Path, data_sets: Sequence[Part], roles: Sequence[str]) -> dict[str, Path]:
    """Returns each role's path, and refuses to overwrite a file.

    A second split on top of a first could move test subjects into the training set.
    """
    suffix = _format_for(data_sets)[0]
    paths = {role: folder / f"{role}{suffix}" for role in roles}
    if taken := [path for path in paths.values() if check_writable(path).exists()]:
        raise InputError(f"{taken[0]} is there already. Delete that split, or choose another folder.")
    return paths


def write_split(folder: Path, data_sets: Sequence[Part], roles: Mapping[str, Indices]) -> list[Path]:
    paths, write = destinations(folder, data_sets, list(roles)), _format_for(data_sets)[1]
    starts = np.cumsum([0, *(len(data_set.source) for data_set in data_sets[:-1])])
    with ExitStack() as stack:
        for role, numbers in roles.items():
            if len(numbers):
                chosen = [
                    part.only(np.isin(start + part.indices, numbers))
                    for start, part in zip(starts, data_sets, strict=True)
                ]
                write(stack.enter_context(atomic_path(paths[role])), chosen, folder)
    return [paths[role] for role, numbers in roles.items() if len(numbers)]


def _format_for(data_sets: Sequence[Part]) -> tuple[str, Callable[[Path, Sequence[Part], Path], None]]:
    sources = [data_set.source for data_set in data_sets]
    if all(type(source) is FileImages for source in sources):
        return ".csv", _write_table
    if len(sources) == 1 and isinstance(sources[0], CocoImages):
        return ".json", _write_coco
    arrays = [source for source in sources if isinstance(source, ArrayImages)]
    if all(source.manifest for source in sources) and (
        len(arrays) < len(sources) or any(source.manifest and source.manifest.masks for source in sources)
    ):
        return ".tar", _write_shard
    if len(arrays) < len(sources) or len({(a.shape[1:], a.array.dtype == np.uint8) for a in arrays}) > 1:
        raise InputError(
            "Several data sets are saved together only if all are image files, or all are arrays of one "
            "image size and type. Split them one by one."
        )
    check_size((sum(map(len, arrays)), *arrays[0].shape[1:]), "The images")
    return ".npz", _write_arrays


_HEADERS = {"labels": "label", "groups": "subject", "collections": "collection"}


def _columns(data_sets: Sequence[Part]) -> dict[str, np.ndarray]:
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


def _write_arrays(path: Path, data_sets: Sequence[Part], folder: Path) -> None:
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
        is_path(data_set.given) and "masks" in array_names(as_path(data_set.given)) for data_set in data_sets
    ):
        arrays["masks"] = np.concatenate(
            [open_array(as_path(part.given), "masks")[part.indices] for part in data_sets]
        )
    groups = arrays.get("groups")
    if groups is not None and np.char.isdecimal(groups).all() and np.char.str_len(groups).max() < 19:
        arrays["groups"] = groups.astype(np.int64)
    np.savez_compressed(path, **arrays)  # type: ignore[arg-type]


def _write_shard(path: Path, data_sets: Sequence[Part], folder: Path) -> None:
    columns = {_HEADERS[name]: values.tolist() for name, values in _columns(data_sets).items()}
    images = [(data_set.source, index) for data_set in data_sets for index in data_set.indices.tolist()]
    write_shard(
        path,
        (
            sample_of(source, index)
            | {"json": json.dumps({name: cells[at] for name, cells in columns.items()}).encode()}
            for at, (source, index) in enumerate(images)
        ),
    )


def _write_table(path: Path, data_sets: Sequence[Part], folder: Path) -> None:
    files = [
        _relative(data_set.source.folder, data_set.source.names[index], folder)
        for data_set in data_sets
        if isinstance(data_set.source, FileImages)
        for index in data_set.indices
    ]
    columns = _columns(data_sets)
    if "labels" in columns:
        labels = columns["labels"].astype(str)
        columns["labels"] = np.where(
            np.isin(np.char.lower(labels), list(MISSING)), np.char.add("'", labels), labels
        )
    rows = zip(files, *(column.astype(str) for column in columns.values()), strict=True)
    try:
        path.write_text(as_csv([["file", *map(_HEADERS.get, columns)], *rows]), encoding="utf-8")
    except UnicodeEncodeError as error:
        near = error.object[max(0, error.start - 30) : error.end + 10].splitlines()[-1]
        raise InputError(f"A table cannot list a file whose name is not UTF-8: {near!a}.") from error


def _write_coco(path: Path, data_sets: Sequence[Part], folder: Path) -> None:
    """Writes the objects' whole photographs, with all their annotations."""
    source, content = data_sets[0].source, json.loads(as_path(data_sets[0].given).read_bytes())
    assert isinstance(source, CocoImages)
    photographs = [source.objects[index].photograph for index in data_sets[0].indices]
    files = {
        str(photograph.number): _relative(source.folder, photograph.name, folder)
        for photograph in photographs
    }
    if any(map(is_address, files.values())):
        raise InputError(
            f"A COCO file lists its photographs by relative paths. Save it beside {source.folder}."
        )
    content["images"] = [
        entry | {"file_name": files[str(entry["id"])]}
        for entry in content["images"]
        if str(entry["id"]) in files
    ]
    content["annotations"] = [entry for entry in content["annotations"] if str(entry["image_id"]) in files]
    path.write_text(json.dumps(content), encoding="utf-8")


def _relative(folder: Path, name: str, start: Path) -> str:
    """Returns a file's path from `start`. It begins with a dot, so no spreadsheet reads it as a formula.

    A file on other storage gets its address.
    """
    file, start = as_path(name) if is_address(name) else folder.resolve() / name, start.resolve()
    if (is_remote(file) or is_remote(start)) and str(file).split("/")[:3] != str(start).split("/")[:3]:
        return str(file) if is_remote(file) else f"file://{file.as_posix()}"
    relative = Path(os.path.relpath(file, start)).as_posix()
    return relative if relative.startswith("../") else f"./{relative}"


_MOST_IMAGES = 2_000_000
_MOST_CLASSES_SHOWN = 30
_BATCH_SIZE = 512
_IMAGES_IN_A_NAME = 16

# A set gets a warning if it misses its share of the images by more than this.
_TOLERANCE = 0.05


@dataclass(frozen=True, eq=False, kw_only=True)
class Split:
    """The result of `split`. Printing it gives a table of the subjects, images and classes in each set.

    Images are numbered from 0. With several data sets, the numbering continues from one to the next.

    Attributes:
        training: The numbers of the training images.
        validation: The numbers of the validation images.
        test: The numbers of the test images.
        groups: A group number for each image, or -1 if it was left out. Images share a group if they show one
            subject or are duplicates. `fit`, `estimate` and `score` take these numbers as `groups`.
        duplicates: How many images are exact or near-duplicates of an earlier one.
        warnings: Problems with the split. Each has a stable `code` and a `message`.
    """

    training: Indices
    validation: Indices
    test: Indices
    groups: Int[np.ndarray, " all"]
    duplicates: int
    warnings: list[Notice]
    _rows: Rows = field(repr=False)
    _parts: Sequence[Part] = field(repr=False)

    def save(self, folder: PathLike) -> list[Path]:
        """Writes a file for each of the three sets that has images.

        Image files are listed in a CSV table, and not copied. Arrays are written to an .npz file, and other
        records to a tar shard. An earlier split is never overwritten.

        Args:
            folder: The folder to write to.

        Returns:
            The paths of the files written.
        """
        return write_split(as_path(folder), self._parts, {role: getattr(self, role) for role in ROLES})

    def __str__(self) -> str:
        return markdown_table(self._rows)


def split(
    images: Any,
    labels: Any = None,
    *,
    groups: Any = None,
    shares: Sequence[float] = DEFAULT_SHARES,
    seed: int = 0,
    duplicates: bool = True,
    bit_depth: int | None = None,
    classes: Any = None,
) -> Split:
    """Splits images into training, validation and test sets, keeping each subject in one set.

    Each set gets about its share of each class. Split before any augmentation.

    Args:
        images: Up to 2,000,000 images, as in `fit`. It may also be a list of paths to several data sets,
            each of which holds its labels and subjects.
        labels: The labels, as in `fit`. They are optional.
        groups: Each image's subject, as in `fit`. Without subjects, each image counts as one.
        shares: The relative sizes of the training, validation and test sets. By default 60%, 20% and 20%.
        seed: The random seed.
        duplicates: Whether to look for exact and near-duplicates, and keep them in one set too.
        bit_depth: How many bits of 16-bit image files are in use, as in `fit`.
        classes: The class names, if the labels alone leave them unclear.

    Returns:
        The numbers of the images in each set. Call its `save` to write the sets to files.
    """
    return split_parts(open_parts(images, labels, groups, bit_depth, classes), shares, seed, duplicates)


def open_parts(images: Any, labels: Any, groups: Any, bit_depth: int | None, classes: Any) -> list[Part]:
    are_paths = isinstance(images, list | tuple) and images and is_path(images[0])
    given = list(images) if are_paths and not is_image_name(str(images[0])) else [images]
    if len(given) > 1 and (labels is not None or groups is not None):
        raise InputError("Several data sets must each hold their own labels and subjects.")
    if len(given) > 1 and not all(map(is_path, given)):
        raise InputError("Several data sets must all be given as paths.")
    if len(given) > 1 and len({as_path(given_path).resolve() for given_path in given}) < len(given):
        raise InputError("A data set is given twice.")
    parts = [_read_part(images_in(given_path), labels, groups, bit_depth, classes) for given_path in given]
    if len({part.labels is None for part in parts}) > 1:
        raise InputError("Some of the data sets have labels and others have none. Split them apart.")
    if (count := sum(len(part.source) for part in parts)) > _MOST_IMAGES:
        raise InputError(f"There are {count:,} images, past the limit of {_MOST_IMAGES:,} for a split.")
    return parts


def split_parts(parts: Sequence[Part], shares: Sequence[float], seed: int, duplicates: bool) -> Split:
    weights, seed = _checked_shares(shares), checked_seed(seed)
    kept, phashes = zip(*(_readable(part, duplicates) for part in parts), strict=True)
    parts = [part.only(rows) for part, rows in zip(parts, kept, strict=True)]
    starts = np.cumsum([0, *(len(part.source) for part in parts)])
    numbers = np.concatenate([start + part.indices for start, part in zip(starts, parts, strict=False)])
    subjects = Subjects(
        np.concatenate([part.subjects.collections for part in parts]),
        np.concatenate([part.subjects.names for part in parts]),
    )
    subject_ids, copies = subjects.subject_ids, 0
    if duplicates and len(numbers):
        sets = duplicate_sets(np.concatenate(phashes))
        first = np.unique(sets, return_index=True)[1]
        subject_ids, copies = (
            connected(len(subject_ids), subject_ids, subject_ids[first[sets]])[subject_ids],
            len(sets) - len(first),
        )
        parts = _with_copies_named(parts, subjects, subject_ids)
    if (count := len(np.unique(subject_ids))) < np.count_nonzero(weights):
        joined = " once duplicates are joined" if copies else ""
        raise InputError(
            f"Each of {np.count_nonzero(weights)} roles needs a subject, and there are {count}{joined}."
        )

    labels = [np.full(len(p.indices), "") if p.labels is None else p.labels.astype(str) for p in parts]
    names, classes = np.unique(np.concatenate(labels), return_inverse=True)
    order, roles = np.random.RandomState(seed).permutation(len(subject_ids)), np.empty(len(subject_ids), int)
    roles[order] = assign_roles(subject_ids[order], classes[order], weights.tolist())
    counts = np.bincount(classes * len(ROLES) + roles, minlength=len(names) * len(ROLES)).reshape(
        len(names), -1
    )
    group_of_image = np.full(starts[-1], -1)
    group_of_image[numbers] = subject_ids
    notices = [
        *(notice for part in parts for notice in part.source.notices),
        *(
            Notice(
                "joined_folders",
                f"The splits {listed(part.splits[1])} of {part.given} are pooled, and split anew.",
            )
            for part in parts
            if part.splits
        ),
        *_check_shares(counts, names, weights, subject_ids),
    ]
    return Split(
        **{role: numbers[roles == index] for index, role in enumerate(ROLES)},
        groups=group_of_image,
        duplicates=copies,
        warnings=list(logged(*notices)),
        _rows=_summary(
            counts, names, [len(np.unique(subject_ids[roles == index])) for index in range(len(ROLES))]
        ),
        _parts=parts,
    )


def _read_part(given: Any, labels: Any, groups: Any, bit_depth: int | None, classes: Any) -> Part:
    found = open_dataset(
        given, labels, groups, parse_classes(classes), needs_labels=False
    ).with_named_labels()
    report_guess(found.summary)
    source, indices = with_bit_depth(found.source, bit_depth), found.indices
    blank = np.full(len(indices), "")
    subjects = found.subjects or Subjects(blank, blank)
    # Unrelated data sets often share a file name, so the collection's name includes a hash of some images.
    first = perceptual_hashes(source.read(indices[:_IMAGES_IN_A_NAME], THUMBNAIL).images)
    name = f"{as_path(given).absolute().stem if is_path(given) else 'images'} {digest('', {'': first})[:6]}"
    collections = np.where(subjects.is_local, name, subjects.collections)
    named = replace(found, subjects=Subjects(collections, subjects.names))
    return Part(**vars(named), given=given, collection=name)


def _with_copies_named(parts: Sequence[Part], subjects: Subjects, subject_ids: Indices) -> Sequence[Part]:
    """Gives duplicates without a subject a common one, so that the saved files keep them together too."""
    if np.all(subjects.recorded | (np.bincount(subject_ids)[subject_ids] == 1)):
        return parts
    sizes, places = [len(part.indices) for part in parts], np.arange(len(subject_ids))
    recorded_first = np.argsort(~subjects.recorded, kind="stable")
    _, first, inverse = np.unique(subject_ids[recorded_first], return_index=True, return_inverse=True)
    leaders = np.empty_like(places)
    leaders[recorded_first] = recorded_first[first][inverse]
    new_names = np.char.add("image ", np.concatenate([part.indices for part in parts]).astype(str))
    named = Subjects(
        np.where(
            subjects.recorded, subjects.collections, np.repeat([part.collection for part in parts], sizes)
        ),
        np.where(subjects.recorded, subjects.names, new_names),
    )[np.where(subjects.recorded, places, leaders)]
    rows = np.split(places, np.cumsum(sizes)[:-1])
    return [replace(part, subjects=named[part_rows]) for part, part_rows in zip(parts, rows, strict=True)]


def _checked_shares(shares: Any) -> np.ndarray:
    try:
        weights = np.array(shares, float)
    except (TypeError, ValueError):
        weights = np.zeros(0)
    if weights.shape != (len(ROLES),) or not np.all((weights >= 0) & (weights < np.inf)) or not weights.any():
        raise InputError(
            f"shares must be three weights, for {', '.join(ROLES)}, as 60, 20, 20; got {shares!r}."
        )
    return weights / weights.sum()


def _readable(part: Part, with_hashes: bool) -> tuple[np.ndarray, PerceptualHashes | None]:
    """Returns which of the data set's images can be read, and their perceptual hashes."""
    if not with_hashes:
        return np.ones(len(part.indices), bool), None
    batches = part.source.batches(part.indices, THUMBNAIL, _BATCH_SIZE)
    read, phashes = [part.indices[:0]], [perceptual_hashes(np.zeros((0, *THUMBNAIL.shape)))]
    for indices, images in track(batches, "Looking for duplicates", -(-len(part.indices) // _BATCH_SIZE)):
        read.append(indices)
        phashes.append(perceptual_hashes(images[: len(indices)]))
    return np.isin(part.indices, np.concatenate(read)), np.concatenate(phashes)


def _check_shares(
    counts: Int[np.ndarray, "k roles"], names: np.ndarray, weights: np.ndarray, subject_ids: Indices
) -> list[Notice]:
    messages, actual = [], counts.sum(axis=0) / counts.sum()
    if np.abs(actual - weights).max() > _TOLERANCE:
        messages.append(
            f"The roles have {', '.join(f'{share:.0%}' for share in actual)} of the images, since up to "
            f"{np.bincount(subject_ids).max():,} belong to one subject or are joined by duplicates."
        )
    messages += [
        f"The {role} set lacks some classes, which have too few subjects: {listed(lacking)}."
        for role, column, weight in zip(ROLES, counts.T, weights, strict=True)
        if weight and (lacking := names[column == 0].tolist())
    ]
    return [Notice("uneven_split", message) for message in messages]


def _summary(counts: Int[np.ndarray, "k roles"], names: np.ndarray, subjects: list[int]) -> Rows:
    rows = [("Subjects", subjects), ("Images", counts.sum(axis=0))]
    if 1 < len(names) <= _MOST_CLASSES_SHOWN:
        rows += [(f"Class {name}", row) for name, row in zip(names, counts, strict=True)]
    return [["", *map(str.capitalize, ROLES)], *([name, *(f"{n:,}" for n in row)] for name, row in rows)]
