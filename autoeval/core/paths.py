"""Paths on the local disk, and addresses such as s3://bucket/photos, which go through fsspec."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from autoeval.core.errors import InputError

# As in s3://bucket, of which `Path` drops one slash. A single letter is a drive.
_ADDRESS = re.compile(r"([A-Za-z][\w+.:-]+)://?")
_LOCAL, _WEB = ("file", "local"), ("http", "https")


def is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike) or _is_upath(given)


def _is_upath(given: Any) -> bool:
    return "upath" in sys.modules and isinstance(given, sys.modules["upath"].UPath)


def is_address(name: str) -> bool:
    return bool(_ADDRESS.match(name))


def is_on_the_web(name: Any) -> bool:
    return (address := _ADDRESS.match(str(name))) is not None and address[1].rpartition("::")[2] in _WEB


def as_path(given: Any, like: Any = None) -> Path:
    """Returns a `Path` or, for an address on other storage, a `RemotePath`, which has the same methods.

    It is opened with the credentials of `like`, or else with any that come with it.
    """
    if not (address := _ADDRESS.match(text := str(given) if _is_upath(given) else os.fspath(given))):
        return Path(text)
    protocol, rest = address[1], text[address.end() :]
    from autoeval.core.remote import RemotePath, local_name  # fsspec is slow to import

    if protocol in _LOCAL:
        return Path(local_name(text))
    holders: tuple[Any, ...] = (
        like,
        given,
        getattr(given, "path", None),
    )  # A `UPath` may be inside a `Files`.
    options: dict[str, Any] = next(
        (one.storage_options for one in holders if hasattr(one, "storage_options")), {}
    )
    try:
        path = RemotePath(f"{protocol}://{rest}", **options)
        path.fs  # noqa: B018, since this imports the storage's package
    except (ValueError, ImportError) as error:
        raise InputError(f"{protocol}://{rest} cannot be opened with fsspec. {error}") from error
    return cast(Path, path)


def is_remote(path: Path) -> bool:
    return not isinstance(path, Path)


def is_file(path: Path) -> bool:
    """Unlike `Path.is_file`, it is also False for a name that is too long to be one."""
    return path.is_file() if is_remote(path) else os.path.isfile(path)  # noqa: PTH113


def is_same_file(one: Path, other: Path) -> bool:
    if is_remote(one) or is_remote(other):
        return str(one.resolve()) == str(other.resolve())
    return other.exists() and one.samefile(other)


@contextmanager
def on_disk(path: Path) -> Iterator[Path]:
    """Yields a local file with the path's content, for a library that opens nothing else."""
    if not (is_remote(path) and path.is_file()):
        yield path
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        cast(Any, path).download(copy := Path(folder, path.name))
        yield copy
