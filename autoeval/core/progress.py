"""Progress bars on standard error, shown only on a terminal."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track as rich_track

T = TypeVar("T")


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    console = Console(stderr=True)
    if not console.is_terminal:
        return items
    return rich_track(items, description, total=total, console=console, transient=True)
