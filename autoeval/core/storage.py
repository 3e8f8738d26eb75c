"""Atomic writes, and the container that every stored format uses: safetensors with JSON metadata."""

import hashlib
import json
import os
import re
import stat
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import safetensors
import safetensors.numpy

from autoeval.core.errors import InputError
from autoeval.core.interrupts import UNFINISHED
from autoeval.core.paths import as_path, is_on_the_web, is_remote, on_disk

Arrays = dict[str, np.ndarray]
PathLike = str | os.PathLike[str]

# safetensors allows no longer header.
_LONGEST_HEADER = 100_000_000

# How every release's reports look. A PDF that a reader has saved with notes has a second end.
_REPORT = re.compile(
    rb"(<!doctype html>.{0,300}img-src data:; style-src 'unsafe-inline'\">\s*<title>TITLE.*</html>"
    rb"|%PDF(?!.*%%EOF.*%%EOF).{0,30}ReportLab.*/Title \((\\376\\377)?TITLE.*%%EOF)?\s*".replace(
        b"TITLE", b"(Estimated |Segmentation scores)"
    ),
    re.DOTALL,
)


class DamagedError(InputError):
    """A stored file cannot be read, and not because a later release wrote it."""


class Content(NamedTuple):
    """What a container holds: JSON values and arrays."""

    description: dict[str, Any]
    arrays: Arrays


def local_path(path: PathLike) -> Path:
    """Is `path_to_write` for a file that must be on a disk, as one that is locked must."""
    if is_remote(found := path_to_write(path)):
        raise InputError(f"Cannot write {found}: it must be a local path. Write a local file, and copy that.")
    return found


def path_to_write(path: PathLike) -> Path:
    """Refuses a web address, and a name that would be written to a local folder called `~`."""
    if is_on_the_web(path):
        raise InputError(f"Cannot write {path}: a web address can only be read.")
    if (found := as_path(path)).parts[:1] == ("~",):
        raise InputError(f"Cannot write {found}: only a shell expands ~. Give {found.expanduser()}.")
    return found


def check_writable(path: PathLike) -> Path:
    """Checks that `path` can be written, and makes its folder. Call it before long work, to fail early.

    Returns the file that is written, which for a symbolic link is the one that it points to.
    """
    path = path_to_write(path)
    real = path if is_remote(path) else Path(os.path.realpath(path))
    if real.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Give a file name.")
    if real.is_symlink() or (path.exists() and not real.is_file()):
        raise InputError(f"Cannot write {path}: it is a device, a pipe or a loop of links. Give a file name.")
    try:
        if not real.parent.is_dir():
            real.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path.parent}: {error.strerror or error}.") from error
    if not is_remote(real) and not all(os.access(at, os.W_OK) for at in (real.parent, real) if at.exists()):
        raise InputError(f"Cannot write {path}: it or its folder is not writable.")
    return real


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yields a scratch file that replaces `path` only when the block succeeds. All writing goes through it.

    It follows links, keeps the file's mode and owner, and removes what a killed write to `path` left.
    Remote storage gets the finished file in one upload.
    """
    if is_remote(real := check_writable(path)):
        with tempfile.TemporaryDirectory() as folder:
            yield (scratch := Path(folder, real.name))
            with naming_errors(real):
                cast(Any, real).upload(scratch)
        return
    earlier = real.stat() if real.exists() else None
    mark = f".{zlib.crc32(os.fsencode(real.name)):08x}"
    scratch = real.with_name(f"{mark}{uuid.uuid4().hex[:24]}{as_path(path).suffix}")
    UNFINISHED.add(scratch)
    try:
        with naming_errors(path, scratch):
            scratch.touch(0o600 if earlier else 0o666)
            yield scratch
            _move_into_place(scratch, real, earlier)
    finally:
        scratch.unlink(missing_ok=True)
        UNFINISHED.discard(scratch)
    remove_scratch(real.parent, mark)


def _move_into_place(scratch: Path, path: Path, earlier: os.stat_result | None) -> None:
    try:
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if earlier:
            # Anyone may keep a group that they are in, and only root the owner. Windows has neither.
            with suppress(OSError, AttributeError):
                os.chown(scratch, -1, earlier.st_gid)
                os.chown(scratch, earlier.st_uid, -1)
            scratch.chmod(stat.S_IMODE(earlier.st_mode))
        scratch.replace(path)
    except FileNotFoundError:
        # Another process has written the same file meanwhile, and cleared ours. Then it counts as the later.
        if not path.exists() or (earlier and path.stat() == earlier):
            raise


@contextmanager
def naming_errors(path: PathLike, scratch: Path | None = None) -> Iterator[None]:
    """Makes system errors name `path` if they name `scratch` or, as on a full disk, no file."""
    try:
        yield
    except OSError as error:
        if error.errno and (not error.filename or str(error.filename) == str(scratch)):
            error.filename = str(path)
        raise


def remove_scratch(folder: Path, mark: str = f".{'[0-9a-f]' * 8}") -> None:
    """Removes the scratch files that killed processes left: those with one file's `mark`, or else all."""
    for scratch in folder.glob(f"{mark}{'[0-9a-f]' * 24}*"):
        with suppress(OSError):
            scratch.unlink()


def write_text(path: PathLike, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace")  # A file name need not be Unicode.


def would_be_lost(path: PathLike, what: str) -> InputError:
    return InputError(f"{path} has {what}, which would be lost. Choose another name, or delete it.")


def check_container(path: PathLike, kind: str) -> None:
    """Checks that `path` is free or empty, or holds a container of this kind, which may be damaged."""
    if (real := check_writable(path)).exists() and real.stat().st_size:
        with real.open("rb") as file:
            header = file.read(min(int.from_bytes(file.read(8), "little"), _LONGEST_HEADER))
        if not (header.startswith(b'{"') and f'"format":"autoeval {kind}"'.encode() in header):
            raise would_be_lost(path, f"something other than an autoeval {kind}")


def check_document(path: PathLike) -> None:
    """Checks that `path` is free or empty, or holds one of our reports."""
    # A PDF spells a title with unusual letters in UTF-16.
    if (real := check_writable(path)).exists() and not _REPORT.fullmatch(
        real.read_bytes().replace(rb"\000", b"")
    ):
        raise would_be_lost(path, "something other than an autoeval report")


def write_container(
    path: PathLike, kind: str, version: int, description: Mapping[str, Any], arrays: Arrays
) -> None:
    check_container(path, kind)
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
        with on_disk(path) as copy, safetensors.safe_open(copy, framework="numpy") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise _damaged(path, kind) from error


def _damaged(path: Path, kind: str) -> DamagedError:
    return DamagedError(f"{path} is damaged, or is not an autoeval {kind} file.")


def read_container(
    path: PathLike, kind: str, newest_version: int, upgrades: Sequence[Callable[[Content], Content]] = ()
) -> Content:
    """`upgrades` lead from version 1 to the newest, one version each."""
    with _opened(path := as_path(path), kind) as file:
        metadata = file.metadata() or {}
        _check_format(path, metadata, kind, newest_version)
        arrays = {name: file.get_tensor(name) for name in list(file.keys())}
    if metadata.get("sha256") != digest(metadata.get("description", ""), arrays):
        raise DamagedError(f"{path} is damaged: its content does not match its checksum.")
    content = Content(json.loads(metadata["description"]), arrays)
    for upgrade in upgrades[int(metadata["version"]) - 1 :]:
        content = upgrade(content)
    return content


def stored_checksum(path: PathLike, kind: str) -> str:
    """Returns the checksum that a container states, without reading its arrays."""
    with _opened(path := as_path(path), kind) as file:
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


def unpack_states(prefix: str, names: Iterable[str], arrays: Arrays) -> dict[str, Arrays]:
    """The inverse of `pack_states`."""
    return {name: under(f"{prefix}/{name}", arrays) for name in names}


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
