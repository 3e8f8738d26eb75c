"""A meta-set's folder: its groundwork in one file, and its table in pieces that are each written whole."""

import logging
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from autoeval.core.cluster import from_first
from autoeval.core.errors import InputError
from autoeval.core.storage import (
    Content,
    check_writable,
    prefixed,
    read_container,
    remove_scratch,
    under,
    write_container,
)
from autoeval.metaset.identity import differences
from autoeval.metaset.table import Table, pack_table, unpack_table

_FORMAT_VERSION = 1
_GROUNDWORK = "groundwork.safetensors"
_PIECES = "sets_*_to_*.safetensors"

_log = logging.getLogger("autoeval")


@dataclass(frozen=True)
class Store:
    """Only the first process touches the folder. A piece counts only if it bears the groundwork's `token`."""

    folder: Path
    token: str
    resumed: bool

    def pieces(self) -> Iterator[Table]:
        names = from_first(lambda: Content({"names": [path.name for path in self._paths()]}, {}))
        for name in names.description["names"]:
            content = from_first(partial(self._read_or_remove, self.folder / name))
            if content.description.get("token") == self.token:
                yield unpack_table(content)

    def add(self, piece: Table) -> None:
        description, arrays = pack_table(piece)
        path = self.folder / f"sets_{piece.numbers[0]}_to_{piece.numbers[-1]}.safetensors"
        description = {**description, "token": self.token}
        from_first(partial(write_container, path, "meta-set piece", _FORMAT_VERSION, description, arrays))

    def _paths(self) -> list[Path]:
        return sorted(self.folder.glob(_PIECES))

    def _read_or_remove(self, path: Path) -> Content | None:
        try:
            return read_container(path, "meta-set piece", _FORMAT_VERSION)
        except InputError:
            _log.warning(f"{path} is damaged, so its sets are made again.")
            path.unlink()
            return None


def open_store(
    folder: Path, identity: Content, lay: Callable[[], Content], replace: bool
) -> tuple[Store, Content]:
    """The store, and the groundwork that all its rows share: the stored one, or else a new one from `lay`.

    A meta-set of another identity is refused or, with `replace`, removed.
    """
    description, arrays = from_first(partial(_read_or_begin, folder, identity, lay, replace))
    store = Store(folder, description["token"], description.get("resumed", False))
    return store, Content(description["groundwork"], under("groundwork", arrays))


def stored_versions(folder: Path) -> dict[str, int]:
    """Those of the representations in the folder's meta-set, if it has one."""

    def read() -> Content | None:
        if not (folder / _GROUNDWORK).is_file():
            return None
        head = read_container(folder / _GROUNDWORK, "meta-set", _FORMAT_VERSION)
        return Content(head.description["identity"]["representations"], {})

    return {name: version for name, (version, *_) in from_first(read).description.items()}


def read_store(folder: Path) -> tuple[dict[str, Any], list[Table]]:
    """The groundwork's description and the pieces, without changing the folder."""
    if not (folder / _GROUNDWORK).is_file():
        raise InputError(f"There is no stored meta-set at {folder}.")
    head = read_container(folder / _GROUNDWORK, "meta-set", _FORMAT_VERSION)
    pieces = (
        read_container(path, "meta-set piece", _FORMAT_VERSION) for path in sorted(folder.glob(_PIECES))
    )
    token = head.description["token"]
    return head.description["groundwork"], [
        unpack_table(each) for each in pieces if each.description["token"] == token
    ]


def _read_or_begin(folder: Path, identity: Content, lay: Callable[[], Content], replace: bool) -> Content:
    path = check_writable(folder / _GROUNDWORK)
    remove_scratch(path)
    if path.exists():
        head = read_container(path, "meta-set", _FORMAT_VERSION)
        changed = differences(_identity(head), identity)
        if not changed:
            return Content({**head.description, "resumed": True}, head.arrays)
        cause = f"The meta-set in {folder} differs from this run in: {', '.join(changed)}"
        if not replace:
            raise InputError(f"{cause}. Name another folder, or delete that one.")
        _log.warning(f"{cause}. It is replaced.")
    groundwork = lay()
    head = Content(
        {"token": uuid.uuid4().hex, "identity": identity.description, "groundwork": groundwork.description},
        prefixed("identity", identity.arrays) | prefixed("groundwork", groundwork.arrays),
    )
    for piece in folder.glob(_PIECES):
        piece.unlink()
    write_container(path, "meta-set", _FORMAT_VERSION, *head)
    return head


def _identity(head: Content) -> Content:
    return Content(head.description["identity"], under("identity", head.arrays))
