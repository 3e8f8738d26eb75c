"""Times work in processes of its own, so that no side inherits another's memory, threads or programs."""

import importlib
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

_REPEATS = 3


@dataclass(frozen=True)
class Work:
    """`run` does `items` units of work. `warm_up` does a little of it, and returns what is compared."""

    items: int
    run: Callable[[], Any]
    warm_up: Callable[[], Any]
    compile: Callable[[], Any] | None = None
    repeats: int = _REPEATS


def measure(side: str, *shares: Sequence[Any]) -> tuple[dict[str, Any], Any]:
    """The figures and the output of the `Work` that the function named `side` makes.

    Each of `shares` has the arguments for one process. The processes run at once, and their rates add.
    """
    results = in_new_processes("timing:time_side", *((side, *share) for share in shares))
    figures = [found for found, _ in results]
    added = {name: sum(found[name] for found in figures) for name in ("items", "rate", "peak_gigabytes")}
    return {**figures[0], **added}, results[0][1]


def in_new_processes(function: str, *arguments: Sequence[Any]) -> list[Any]:
    """Uses a fork server, whose children start small, so that peak memory excludes the parent's."""
    with ProcessPoolExecutor(len(arguments), multiprocessing.get_context("forkserver")) as pool:
        return [future.result() for future in [pool.submit(_call, function, *share) for share in arguments]]


def time_side(side: str, *arguments: Any) -> tuple[dict[str, Any], Any]:
    return time_work(_call(side, *arguments))


def time_work(work: Work) -> tuple[dict[str, Any], Any]:
    compilation = seconds(work.compile) if work.compile else None
    start = time.perf_counter()
    output = work.warm_up()
    warm_up = time.perf_counter() - start
    rate = work.items / statistics.median(seconds(work.run) for _ in range(work.repeats))
    figures = {"items": work.items, "rate": rate, "compile_seconds": compilation, "warm_up_seconds": warm_up}
    return {**figures, "peak_gigabytes": peak_gigabytes()}, output


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_gigabytes() -> float:
    """Returns this process's peak memory. macOS reports bytes, and Linux kibibytes."""
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )


def _call(function: str, *arguments: Any) -> Any:
    module, name = function.split(":")
    return getattr(importlib.import_module(f"experiments.speed.{module}"), name)(*arguments)
