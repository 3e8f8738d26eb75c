"""Times work in processes of its own, so that no side inherits another's memory, threads or programs."""

import importlib
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

_REPEATS = 5


@dataclass(frozen=True)
class Work:
    """`run` does `items` units of work. `warm_up` does a little of it, and returns what is compared."""

    items: int
    run: Callable[[], Any]
    warm_up: Callable[[], Any]
    compile: Callable[[], Any] | None = None
    repeats: int = _REPEATS


# The name of a function that makes `Work`, and its arguments for each of the processes that share the work.
Side = tuple[Any, ...]
Measured = tuple[dict[str, Any], Any]


def side_by_side(sides: Mapping[str, Side]) -> dict[str, Measured]:
    """Returns each side's figures and output. The sides take turns, since the machine's speed drifts.

    A side's processes run at once. Its `ratio` is the median of the first side's rate over its own in the
    same round.
    """
    with ExitStack() as stack:
        workers = {
            name: [stack.enter_context(new_process()) for _ in shares] for name, (_, *shares) in sides.items()
        }
        prepared = {
            name: _all(
                worker.submit(_prepare, (name, index), function, *share)
                for index, (worker, share) in enumerate(zip(workers[name], shares, strict=True))
            )
            for name, (function, *shares) in sides.items()
        }

        def in_each(name: str, function: Callable[[tuple[str, int]], float]) -> list[float]:
            return _all(worker.submit(function, (name, index)) for index, worker in enumerate(workers[name]))

        items = {name: sum(figures["items"] for figures, _, _ in shares) for name, shares in prepared.items()}
        rounds = min(shares[0][2] for shares in prepared.values())
        rates = np.array([[items[name] / max(in_each(name, _run)) for name in sides] for _ in range(rounds)])
        memory = {name: sum(in_each(name, _finish)) for name in sides}
    measured = {}
    for name, own, ratios in zip(sides, rates.T, rates[:, 0] / rates.T, strict=True):
        figures, output, _ = prepared[name][0]
        spread = {"ratio": np.median(ratios), "lowest": ratios.min(), "highest": ratios.max()}
        measured[name] = (
            figures
            | {"items": items[name], "rate": np.median(own), "peak_gigabytes": memory[name], **spread},
            output,
        )
    return measured


def measure(*side: Any) -> Measured:
    return side_by_side({"": side})[""]


def _all(futures: Iterable[Future[Any]]) -> list[Any]:
    return [future.result() for future in list(futures)]


# In a side's process: its work, by the side's name and the share's number.
_WORK: dict[tuple[str, int], Work] = {}


def _prepare(key: tuple[str, int], function: str, *arguments: Any) -> tuple[dict[str, Any], Any, int]:
    work = _WORK[key] = _call(function, *arguments)
    compilation = seconds(work.compile) if work.compile else None
    start = time.perf_counter()
    output = work.warm_up()
    figures = {
        "items": work.items,
        "compile_seconds": compilation,
        "warm_up_seconds": time.perf_counter() - start,
    }
    return figures, output, work.repeats


def _run(key: tuple[str, int]) -> float:
    return seconds(_WORK[key].run)


def _finish(key: tuple[str, int]) -> float:
    del _WORK[key]
    return peak_gigabytes()


def new_process() -> Executor:
    """Uses a fork server, whose children start small, so that peak memory excludes the parent's."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"))


def in_a_new_process(function: str, *arguments: Any) -> Any:
    with new_process() as worker:
        return worker.submit(_call, function, *arguments).result()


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
