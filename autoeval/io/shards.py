"""Finds Parquet files and tar shards, and reads their rows with PyArrow and WebDataset."""

import gzip
import json
import os
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from itertools import count, islice, takewhile
from pathlib import Path
from typing import Any, BinaryIO

from braceexpand import braceexpand

from autoeval.core.errors import InputError
from autoeval.core.loops import prefetched
from autoeval.core.paths import as_path, is_path
from autoeval.io.files import (
    SPLIT,
    SPLIT_WORD,
    Files,
    admits,
    as_files,
    files_below,
    is_image_name,
    is_visible,
    pooled,
    require_one_split,
)

_PARQUET, _TAR = (".parquet", ".pq"), (".tar", ".tar.gz", ".tgz")
_SPLIT_IN_A_NAME = re.compile(rf"(?<![a-z]){SPLIT_WORD}(?![a-z])")
_ROWS_AT_ONCE, _BUFFER_BYTES = 64, 2**20

# Each file, with the split that its name states.
Shards = Mapping[Path, str | None]


def shards_at(given: Any) -> Shards:
    """Lists the files that a path, a pattern, a folder or a list stands for. Other input has none."""
    if isinstance(given, list | tuple) and given and all(is_path(one) and is_shard(one) for one in given):
        return dict.fromkeys(path for one in given for path in _expanded(one))
    if not is_path(given):
        return {}
    path = as_path(given)
    return _of_one_split(_in_folder(path) if path.is_dir() else _expanded(given), as_files(given))


def is_shard(path: Any, suffixes: tuple[str, ...] = _PARQUET + _TAR) -> bool:
    return str(path).lower().endswith(suffixes)


def _in_folder(folder: Path) -> list[Path]:
    """A folder with any image file is one of images. Beside tar shards, Parquet files only describe those."""
    paths = []
    for path in files_below(folder):
        if is_image_name(path.name):
            return []
        paths.append(path)
    tars, tables = ([path for path in paths if is_shard(path, kind)] for kind in (_TAR, _PARQUET))
    return sorted(tars or tables, key=str)


def _expanded(given: Any) -> list[Path]:
    """Expands braces, as in shard-{000..003}.tar, and wildcards. Every file must be there."""
    if not is_shard(path := as_path(given)) or path.is_file():
        return [path] if is_shard(path) else []
    try:
        patterns = list(braceexpand(str(path), escape=False))
    except ValueError:  # The braces do not pair.
        patterns = [str(path)]
    paths = []
    for pattern in patterns:
        found = as_path(pattern, like=path)
        depth = max((at for at, part in enumerate(reversed(found.parts), 1) if "*" in part), default=0)
        matches = found.parents[depth - 1].glob("/".join(found.parts[-depth:])) if depth else [found]
        if not (files := sorted((match for match in matches if match.is_file()), key=str)):
            raise InputError(f"There is no file at {found}.")
        paths += files
    return paths


def _of_one_split(paths: Sequence[Path], files: Files) -> Shards:
    """Hugging Face names a split's files as in train-00000-of-00002.parquet, or keeps them in its folder."""
    for level in (-1, -2):
        names = [path.parts[max(level, -len(path.parts))].lower() for path in paths]
        splits = [found[0] if (found := _SPLIT_IN_A_NAME.search(name)) else "" for name in names]
        if len(set(splits) - {""}) > 1:
            require_one_split(files, pooled(files, splits))
            shards = dict(zip(paths, splits, strict=True))
            meant = {
                path: split
                for path, split in shards.items()
                if SPLIT not in files.where or admits(files, SPLIT, split)
            }
            return meant or shards  # Reading them then says which splits there are.
    return dict.fromkeys(paths)


def rows_of_shards(shards: Shards) -> Iterator[dict[str, Any]]:
    """A thread reads ahead, so that the models do not wait for the storage."""
    rows = _rows(shards)
    for part in takewhile(bool, prefetched(lambda _: list(islice(rows, _ROWS_AT_ONCE)), count())):
        yield from part


def _rows(shards: Shards) -> Iterator[dict[str, Any]]:
    for path, split in shards.items():
        rows = _parquet_rows(path) if is_shard(path, _PARQUET) else _tar_samples(path)
        yield from ({SPLIT: split} | row for row in rows) if split else rows


def parquet_class_names(paths: Sequence[Path]) -> dict[str, list[str]]:
    """Reads the names of a column of `ClassLabel` or its lists, which Hugging Face keeps in the metadata."""
    found = []
    for path in paths if is_shard(paths[0], _PARQUET) else ():
        with _parquet_file(path) as table:
            described = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {}).items()
        kinds = {name: kind.get("feature", kind) for name, kind in features if isinstance(kind, dict)}
        found.append({name: kind["names"] for name, kind in kinds.items() if "names" in kind})
        if found[-1] != found[0]:
            raise InputError(f"{paths[0]} and {path} number their classes differently. Give them one by one.")
    return found[0] if found else {}


def _parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    with _parquet_file(path) as table:
        for batch in table.iter_batches(_ROWS_AT_ONCE, use_threads=False):
            yield from batch.to_pylist()


@contextmanager
def _parquet_file(path: Path) -> Iterator[Any]:
    parquet, arrow = _extra("pyarrow.parquet", "parquet", path), _extra("pyarrow", "parquet", path)
    with path.open("rb") as file, _reading(path, "Parquet", arrow.ArrowException, OSError):
        # With a buffer, a large group of rows is not read whole.
        yield parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _tar_samples(path: Path) -> Iterator[dict[str, Any]]:
    """Yields each sample's files as bytes. WebDataset's decoders are not used, since they unpickle."""
    library = _extra("webdataset.tariterators", "webdataset", path)

    def is_wanted(name: str) -> bool:
        return all(is_visible(part) or part == "." for part in name.split("/"))

    with (
        path.open("rb") as file,
        _reading(path, "tar", tarfile.TarError, ValueError, EOFError, gzip.BadGzipFile, zlib.error),
    ):
        stream = {"url": str(path), "stream": _whole_archive(file, path)}
        members = library.tar_file_expander([stream], select_files=is_wanted)
        for sample in library.group_by_keys(members):
            # A shard may also hold a licence or an index.
            if any(not name.startswith("__") and name not in ("txt", "md", "json", "csv") for name in sample):
                yield sample | {"__key__": sample["__key__"].removeprefix("./")}


def _whole_archive(file: BinaryIO, path: Path) -> Any:
    """Python's tar reader takes a file that is cut off at a member's header for a shorter one."""
    if not is_shard(path, (".tar",)):
        return gzip.open(file)
    if file.seekable():
        file.seek(max(0, file.seek(0, os.SEEK_END) - tarfile.BLOCKSIZE))
        if file.read() != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it lacks the mark of its end, so it is cut off or compressed.")
        file.seek(0)
    return file


def write_shard(path: Path, samples: Iterable[dict[str, bytes]]) -> None:
    with (
        path.open("wb") as file,
        _extra("webdataset", "webdataset", path).TarWriter(file, encoder=False) as shard,
    ):
        for number, sample in enumerate(samples):
            shard.write(sample | {"__key__": f"{number:07}"})


def _extra(module: str, extra: str, path: Path) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f'{path} needs {module.partition(".")[0]}: pip install ".[{extra}]".') from error


@contextmanager
def _reading(path: Path, kind: str, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        cause = str(error.args[0] if error.args else error).partition(" @ ")[0]
        raise InputError(f"{path} is damaged, or is not a {kind} file: {cause}") from error
