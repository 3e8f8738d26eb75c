"""Stores a meta-set in a folder: a header file with what all rows share, and a file for each piece."""

import itertools
import logging
import os
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from autoeval import migrations
from autoeval.core.cluster import from_first
from autoeval.core.errors import InputError
from autoeval.core.paths import as_path
from autoeval.core.storage import (
    Arrays,
    Content,
    DamagedError,
    PathLike,
    check_writable,
    prefixed,
    remove_scratch,
    under,
)
from autoeval.metaset.identity import differences
from autoeval.metaset.table import Table, pack_table, unpack_table

_HEADER = "groundwork.safetensors"
_PIECES = "sets_*_to_*.safetensors"
_OUTPUTS = "outputs_*.safetensors"
# The header's key for the state that all rows share: the companion and the representations' states.
_SHARED = "groundwork"

_log = logging.getLogger("autoeval")


@dataclass(frozen=True)
class ScratchFolder(os.PathLike[str]):
    """A folder that the user did not name. If its meta-set does not match the run, it is moved aside."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Store:
    """Reads and writes the pieces of a meta-set. Only the first process touches the folder.

    A piece is used only if it has the header's `token`, so pieces left by another run are ignored.
    """

    folder: Path
    token: str

    def pieces(self) -> Iterator[Table]:
        return map(unpack_table, self._read(_PIECES, "meta-set piece"))

    def add(self, piece: Table) -> None:
        name = f"sets_{piece.numbers[0]}_to_{piece.numbers[-1]}.safetensors"
        self._write(name, "meta-set piece", pack_table(piece))

    def outputs(self) -> dict[int, Arrays]:
        """Returns the stored part of the bank, by set number."""
        return {piece.description["number"]: piece.arrays for piece in self._read(_OUTPUTS, "bank piece")}

    def add_outputs(self, number: int, arrays: Arrays) -> None:
        self._write(f"outputs_{number}.safetensors", "bank piece", Content({"number": number}, arrays))

    def _read(self, pattern: str, kind: str) -> Iterator[Content]:
        names = from_first(lambda: Content({"names": sorted(p.name for p in self.folder.glob(pattern))}, {}))
        for name in names.description["names"]:
            content = from_first(partial(_read_or_remove, self.folder / name, kind))
            if content.description.get("token") == self.token:
                yield content

    def _write(self, name: str, kind: str, content: Content) -> None:
        description, path = {**content.description, "token": self.token}, self.folder / name
        from_first(partial(migrations.write, path, kind, Content(description, content.arrays)))


def _read_or_remove(path: Path, kind: str) -> Content | None:
    try:
        return migrations.read(path, kind)
    except DamagedError:
        _log.warning(f"{path} is damaged, so its sets are made again.")
        path.unlink()
        return None


def open_store(
    folder: PathLike, identity: Content, tolerance: float, make_shared: Callable[[], Content]
) -> tuple[Store, Content]:
    """Opens or creates the store. Returns it with the state that all its rows share.

    A stored meta-set with another identity is refused, unless the folder is a `ScratchFolder`.
    """
    description, arrays = from_first(partial(_read_or_begin, folder, identity, tolerance, make_shared))
    store = Store(as_path(folder), description["token"])
    return store, Content(description[_SHARED], under(_SHARED, arrays))


def stored_shifts(folder: PathLike | None) -> int | None:
    """Returns how many shifts the sets in a named folder are remixed from, which more sets must keep."""

    def read() -> Content | None:
        header = (
            None if folder is None or isinstance(folder, ScratchFolder) else _intact_header(as_path(folder))
        )
        return header and Content(header.description[_SHARED]["settings"]["recipe"], {})

    return from_first(read).description.get("shifts")


def read_store(folder: Path) -> tuple[dict[str, Any], list[Table]]:
    """Reads the description of the shared state, and the pieces, without changing the folder."""
    if not (folder / _HEADER).is_file():
        raise InputError(f"There is no stored meta-set at {folder}.")
    try:
        header = migrations.read(folder / _HEADER, "meta-set").description
        pieces = [migrations.read(path, "meta-set piece") for path in sorted(folder.glob(_PIECES))]
    except DamagedError as error:
        raise InputError(f"{error} Run the same `fit` again, which makes it anew.") from error
    return header[_SHARED], [
        unpack_table(piece) for piece in pieces if piece.description["token"] == header["token"]
    ]


def _intact_header(folder: Path) -> Content | None:
    path = folder / _HEADER
    return _read_or_remove(path, "meta-set") if path.is_file() else None


def _read_or_begin(
    folder: PathLike, identity: Content, tolerance: float, make_shared: Callable[[], Content]
) -> Content:
    check_writable(path := as_path(folder) / _HEADER)
    remove_scratch(path.parent)
    if header := _intact_header(path.parent):
        stored = Content(header.description["identity"], under("identity", header.arrays))
        if not (changed := differences(stored, identity, tolerance)):
            return header
        cause = f"The meta-set in {path.parent} differs from this run in: {', '.join(changed)}"
        if not isinstance(folder, ScratchFolder):
            raise InputError(f"{cause}. Name another folder, or delete that one.")
        _log.warning(f"{cause}. It is moved to {_move_aside(path.parent)}, which you may delete.")

    shared = make_shared()
    header = Content(
        {"token": uuid.uuid4().hex, "identity": identity.description, _SHARED: shared.description},
        prefixed("identity", identity.arrays) | prefixed(_SHARED, shared.arrays),
    )
    for piece in [*path.parent.glob(_PIECES), *path.parent.glob(_OUTPUTS)]:
        piece.unlink()
    migrations.write(path, "meta-set", header)
    return header


def _move_aside(folder: Path) -> Path:
    """Moves a meta-set to a new folder beside this one. It may have taken hours, so it is never deleted."""
    names = (folder.with_name(f"{folder.name}.earlier{number}") for number in itertools.count(1))
    aside = next(name for name in names if not name.exists())
    aside.mkdir()
    # The header goes last, so that an interrupted move leaves no pieces that the next run would delete.
    for path in [*folder.glob(_PIECES), *folder.glob(_OUTPUTS), folder / _HEADER]:
        path.rename(aside / path.name)
    return aside
