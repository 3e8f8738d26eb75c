"""Brings a history up to date with a folder, doing only what is new or changed."""

import logging
import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from autoeval.core.errors import InputError
from autoeval.core.storage import digest, stored_checksum
from autoeval.evaluator.drops import baseline_of
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.result_json import as_json
from autoeval.io.image_files import files_below, subfolders_of
from autoeval.monitoring.history import Day, History, day_order, read_history, write_history
from autoeval.monitoring.truth import table_beside, truth_of

# Sorting a day's images into class folders changes their order, which moves an estimate a little.
_SAME = 0.02

_log = logging.getLogger("autoeval")


class Update(NamedTuple):
    """`present` are the subfolders with an estimate. A day that fails does not stop the others."""

    history: History
    present: list[str]
    errors: list[str]


def update_history(
    path: Path,
    folder: Path,
    evaluator_file: Path,
    open_evaluator: Callable[[], Evaluator],
    settings: dict[str, Any],
    report: Path | None,
) -> Update:
    """Estimates subfolders, and saves the history after each. `settings` are for `Evaluator.estimate`.

    The evaluator and its model are opened only if there is work for them. A subfolder that holds the
    history or the `report` is no day.
    """
    checksum, evaluator = stored_checksum(evaluator_file, "evaluator"), cache(open_evaluator)
    our_own = {parent for each in (path, report) if each for parent in each.resolve().parents}
    names = [
        name
        for name in sorted(subfolders_of(folder), key=day_order)
        if (folder / name).resolve() not in our_own
    ]
    if not names:
        raise InputError(f"{folder} has no subfolders. Put each day's images in one of their own.")
    history = read_history(path, checksum)
    if history is None:
        history = History(checksum, evaluator()._state.task.name, baseline_of(evaluator()._state))
    present, errors = [], []
    for name in names:
        # The signature comes first, so that files which arrive meanwhile are noticed next time.
        if (signature := _signature(folder / name, settings)) is None:
            _log.info(f"{folder / name} is still empty.")
            continue
        if name not in history.days or history.days[name].signature != signature:
            _log.info(f"Estimating {folder / name}.")
            day, error = _estimate_day(evaluator(), folder / name, signature, settings)
            errors += [f"{name}: {error}"] if error else []
            if day is None:
                continue
            if earlier := history.days.get(name):  # New labels are no reason to repeat an alert.
                day.is_announced = earlier.is_announced and math.isclose(
                    earlier.estimate["value"], day.estimate["value"], abs_tol=_SAME
                )
            history.days[name] = day
            write_history(path, history)
        present.append(name)
    return Update(history, present, errors)


def _estimate_day(
    evaluator: Evaluator, folder: Path, signature: str, settings: dict[str, Any]
) -> tuple[Day | None, InputError | None]:
    """Labels that cannot be read do not hold back the estimate. That day is tried again on the next run."""
    try:
        estimate = as_json(evaluator.estimate(folder, **settings))
    except InputError as error:
        return None, error
    try:
        truth = truth_of(evaluator, folder, settings)
    except InputError as error:
        return Day("", estimate, None), error
    return Day(signature, estimate, truth and truth._asdict()), None


def _signature(folder: Path, settings: dict[str, Any]) -> str | None:
    """Returns None for a folder without files."""

    def described(path: Path) -> tuple[str, int, int] | None:
        status = path.stat() if path.exists() else None
        return status and (path.relative_to(folder.parent).as_posix(), status.st_size, status.st_mtime_ns)

    files = sorted(files_below(folder))
    if not files:
        return None
    return digest(ascii([*map(described, [*files, table_beside(folder)]), sorted(settings.items())]), {})
