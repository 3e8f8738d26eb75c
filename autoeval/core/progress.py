"""Progress bars on standard error, shown only on a terminal."""

import threading
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import track as rich_track

T = TypeVar("T")

# A bar inside another's loop is not shown.
_showing = threading.Lock()


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    console = Console(stderr=True)
    return _with_bar(items, description, total, console) if console.is_terminal else items


def _with_bar(items: Iterable[T], description: str, total: int | None, console: Console) -> Iterator[T]:
    if not _showing.acquire(blocking=False):
        yield from items
        return
    try:
        yield from rich_track(items, description, total=total, console=console, transient=True)
    finally:
        _showing.release()
