"""Wraps long loops: a progress bar on a terminal, and threads that work ahead of need."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import track as rich_track

Item = TypeVar("Item")
Result = TypeVar("Result")
Sliced = TypeVar("Sliced", bound=Any)


def prefetched(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int = 1
) -> Generator[Result, None, None]:
    """Maps `work` over `items` in order, with up to two results for each thread made in advance.

    `items` are taken in the caller's thread, and only as they are needed.
    """
    pool, pending = ThreadPoolExecutor(threads), deque[Future[Result]]()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def side_by_side(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Is `prefetched` for compiled work. The first item goes alone, so that its programs compile once."""
    rest = iter(items)
    yield from map(work, islice(rest, 1))
    yield from prefetched(work, rest, threads)


def in_parts(items: Sliced, size: int) -> Iterator[Sliced]:
    return (items[start : start + size] for start in range(0, len(items), size))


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
