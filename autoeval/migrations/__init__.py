"""Reads and writes the stored formats. A file of an earlier release is upgraded once, as it is read.

No code outside this folder knows that other versions existed. To change a format, add an upgrade to its list.
"""

from collections.abc import Callable
from typing import Any

from autoeval.core.storage import Content, PathLike, read_container, write_container
from autoeval.migrations import version_1, version_2

# Each format's upgrades, from its version 1 on. Its present version is one more than their number.
_UPGRADES: dict[str, list[Callable[[Content], Content]]] = {
    "evaluator": [version_1.evaluator, version_2.without_retired_constants],
    "meta-set": [version_1.metaset],
    "meta-set piece": [version_1.table],
    "bank": [version_1.bank, version_2.without_retired_constants],
    "bank piece": [],
}


def read(path: PathLike, kind: str) -> Content:
    return read_container(path, kind, len(_UPGRADES[kind]) + 1, _UPGRADES[kind])


def write(path: PathLike, kind: str, content: Content) -> None:
    write_container(path, kind, len(_UPGRADES[kind]) + 1, *content)


HISTORY_VERSION = 2


def upgraded_history(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrades a monitor's history, which is a JSON file."""
    return version_1.history(stored) if stored["version"] == 1 else stored
