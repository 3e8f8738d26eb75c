"""Atomic writes, and the container that every stored format uses: safetensors with JSON metadata."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from autoeval.core.errors import InputError
from autoeval.core.interrupts import UNFINISHED

Arrays = dict[str, np.ndarray]
PathLike = str | os.PathLike[str]


class DamagedError(InputError):
    """A stored file cannot be read, and not because a later release wrote it."""


class Content(NamedTuple):
    """What a container holds: JSON values and arrays."""

    description: dict[str, Any]
    arrays: Arrays


def check_writable(path: PathLike) -> Path:
    """Checks that `path` can be written, and makes its folder. Call it before long work, to fail early."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Give a file name.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path.parent}: {error.strerror}.") from error
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: its folder is not writable.")
    return path


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yields a scratch file that replaces `path` only when the block succeeds."""
    path = check_writable(path)
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    UNFINISHED.add(scratch)
    try:
        with naming_errors(path, scratch):
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
        UNFINISHED.discard(scratch)


@contextmanager
def naming_errors(path: PathLike, scratch: Path | None = None) -> Iterator[None]:
    """Makes system errors name `path` if they name `scratch` or, as on a full disk, no file."""
    try:
        yield
    except OSError as error:
        if error.errno and (not error.filename or str(error.filename) == str(scratch)):
            error.filename = str(path)
        raise


def remove_scratch(path: Path) -> None:
    """Removes the scratch files that a killed process left beside `path`, if they have its suffix."""
    for scratch in path.parent.glob(f".{'[0-9a-f]' * 32}{path.suffix}"):
        scratch.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_container(
    path: PathLike, kind: str, version: int, description: Mapping[str, Any], arrays: Arrays
) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(description, allow_nan=False)
    metadata = {
        "format": f"autoeval {kind}",
        "version": str(version),
        "description": text,
        "sha256": digest(text, arrays),
    }
    with atomic_path(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays, metadata))


@contextmanager
def _opened(path: Path, kind: str) -> Iterator[Any]:
    if not path.is_file():
        raise InputError(f"There is no {kind} file at {path}.")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise _damaged(path, kind) from error


def _damaged(path: Path, kind: str) -> DamagedError:
    return DamagedError(f"{path} is damaged, or is not an autoeval {kind} file.")


def read_container(path: PathLike, kind: str, newest_version: int) -> Content:
    with _opened(path := Path(path), kind) as file:
        metadata = file.metadata() or {}
        _check_format(path, metadata, kind, newest_version)
        arrays = {name: file.get_tensor(name) for name in list(file.keys())}
    if metadata.get("sha256") != digest(metadata.get("description", ""), arrays):
        raise DamagedError(f"{path} is damaged: its content does not match its checksum.")
    return Content(json.loads(metadata["description"]), arrays)


def stored_checksum(path: PathLike, kind: str) -> str:
    """Returns the checksum that a container states, without reading its arrays."""
    with _opened(path := Path(path), kind) as file:
        metadata = file.metadata() or {}
    if "sha256" not in metadata:
        raise _damaged(path, kind)
    return metadata["sha256"]


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """Returns the arrays whose names start with `prefix`, without it. This is the inverse of `prefixed`."""
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def pack_states(prefix: str, states: Mapping[str, Arrays]) -> Arrays:
    """Flattens several states into one dict, with keys of the form "prefix/state/array"."""
    return {
        key: array
        for name, state in states.items()
        for key, array in prefixed(f"{prefix}/{name}", state).items()
    }


def _check_format(path: Path, metadata: dict[str, str], kind: str, newest_version: int) -> None:
    stored_format = metadata.get("format", "")
    if stored_format != f"autoeval {kind}":
        instead = f": it is an {stored_format} file" if stored_format.startswith("autoeval ") else ""
        raise InputError(f"{path} is not an autoeval {kind} file{instead}.")
    if metadata.get("version") not in {str(version) for version in range(1, newest_version + 1)}:
        raise InputError(
            f"{path} has format version {metadata.get('version')}, and this release reads up to "
            f"{newest_version}. Upgrade autoeval."
        )


def digest(description: str, arrays: Arrays) -> str:
    checksum = hashlib.sha256(description.encode())
    for name, array in sorted(arrays.items()):
        checksum.update(f"{name} {array.dtype} {array.shape}".encode())
        checksum.update(np.ascontiguousarray(array).reshape(-1).data)
    return checksum.hexdigest()
