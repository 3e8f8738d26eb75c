"""Brings a history up to date with a folder, doing only what is new or changed."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from autoeval.core.errors import InputError, listed, one_line
from autoeval.core.storage import digest, stored_checksum
from autoeval.evaluator.drops import baseline_of
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.result_json import as_json
from autoeval.io.image_files import files_below, is_image_name, subfolders_of
from autoeval.io.selection import Files
from autoeval.monitoring.contents import Contents, contents_of
from autoeval.monitoring.history import Day, History, read_history, write_history
from autoeval.monitoring.order import in_day_order, series_of
from autoeval.monitoring.truth import for_a_whole_day, table_beside, truth_of

# Sorting a day's images into class folders changes their order, which moves an estimate a little.
_SAME = 0.02

# Labels that are corrected may lose a few rows. Fewer than this share of the earlier ones do not replace
# those.
_CORRECTED = 0.9

_log = logging.getLogger("autoeval")


class Update(NamedTuple):
    """`present` are the subfolders with an estimate. A day that fails does not stop the others."""

    history: History
    present: list[str]
    errors: list[str]


class Scan(NamedTuple):
    """A folder as it is now. `signature` hashes its files' names, sizes and times, and the settings."""

    signature: str
    contents: Contents


def update_history(
    path: Path,
    folder: Files,
    evaluator_file: Path,
    open_evaluator: Callable[[], Evaluator],
    settings: dict[str, Any],
    report: Path | None,
) -> Update:
    """Estimates subfolders, and saves the history after each. `settings` are for `Evaluator.estimate`.

    The evaluator and its model are opened only if there is work for them. A subfolder that holds the
    history or the `report` is no day.
    """
    checksum, evaluator, root = (
        stored_checksum(evaluator_file, "evaluator"),
        cache(open_evaluator),
        Path(folder),
    )
    our_own = {parent for each in (path, report) if each for parent in each.resolve().parents}
    names = [name for name in subfolders_of(root) if (root / name).resolve() not in our_own]
    if not names:
        raise InputError(f"{root} has no subfolders. Put each day's images in one of their own.")
    history = read_history(path, checksum)
    if history is None:
        history = History(checksum, evaluator()._state.task.name, baseline_of(evaluator()._state))
    errors, scans = list(_check_loose_images(root)), dict[str, Scan]()
    signed = settings | ({"assume": folder.assume} if folder.assume else {})
    for name in names:
        with _noting_failure(root / name, errors):
            # This comes first, so that files which arrive meanwhile are noticed next time.
            if scan := _scan(root / name, signed, history.days.get(name)):
                scans[name] = scan
    _follow_renames(history, scans)
    for name in in_day_order({name: scan.contents.newest for name, scan in scans.items()}):
        day, scan = history.days.get(name), scans[name]
        if day and day.signature == scan.signature:
            if day.contents is None:
                day.contents = scan.contents._asdict()
                write_history(path, history)
            continue
        try:
            evaluator()
        except InputError as error:  # An earlier run's alerts must still be printed.
            errors.append(str(error))
            break
        with _noting_failure(root / name, errors):
            _update_day(history, name, scan, evaluator(), replace(folder, path=root / name), settings)
        write_history(path, history)
    return Update(history, [name for name in scans if name in history.days], errors)


@contextmanager
def _noting_failure(folder: Path, errors: list[str]) -> Iterator[None]:
    """A folder that has gone meanwhile is no failure. If it was renamed, the next run finds it."""
    try:
        yield
    except Exception as error:  # Nothing in one day may hold back the others' alerts.
        if folder.exists():
            errors.append(f"{folder.name}: {error if isinstance(error, InputError) else one_line(error)}")


def _check_loose_images(root: Path) -> Iterator[str]:
    if loose := sorted(
        each.name for each in root.glob("[!.]*") if is_image_name(each.name) and each.is_file()
    ):
        yield (
            f"{len(loose):,} images lie loose in {root}, and are not estimated: {listed(loose, 3)}. Put them "
            "in a day's subfolder."
        )


def _scan(folder: Path, settings: dict[str, Any], day: Day | None) -> Scan | None:
    """Returns None for a folder without files. Images are read only if something has changed."""

    def described(path: Path) -> tuple[str, int, int] | None:
        with suppress(FileNotFoundError):
            status = path.stat()
            return path.relative_to(folder.parent).as_posix(), status.st_size, status.st_mtime_ns
        return None

    if not (files := sorted(files_below(folder))):
        _log.info(f"{folder} is empty.")
        return None
    signature = digest(ascii([*map(described, [*files, table_beside(folder)]), sorted(settings.items())]), {})
    return Scan(
        signature, day.files if day and day.contents and day.signature == signature else contents_of(files)
    )


def _follow_renames(history: History, scans: dict[str, Scan]) -> None:
    """Moves a record to the folder that now has its images. A day that is archived keeps its name."""
    days = history.days
    settled = {
        name for name, scan in scans.items() if name in days and scan.contents.is_same_day(days[name].files)
    }
    series = set(series_of(dict.fromkeys([*days, *scans], 0)))
    left, moved = [name for name in days if name not in settled and days[name].contents], {}
    for name in (name for name in scans if name not in settled):
        for old in (old for old in left if name in series or old not in series):
            if scans[name].contents.was_moved_from(days[old].files):
                _log.info(f"{old} is now {name}.")
                moved[name] = days.pop(old)
                left.remove(old)
                break
    for name, day in moved.items():
        day.earlier = _set_aside(days.get(name)) + day.earlier
        days[name] = day


def _set_aside(day: Day | None) -> list[Day]:
    return [*day.earlier, replace(day, earlier=[])] if day else []


def _update_day(
    history: History, name: str, scan: Scan, evaluator: Evaluator, folder: Files, settings: dict[str, Any]
) -> None:
    """Never replaces a record with less. A failure keeps what was done, and the next run tries again."""
    before = history.days.get(name)
    day = before if before and scan.contents.is_same_day(before.files) else None
    is_thinned = day is not None and scan.contents.files < day.files.files
    if not is_thinned:
        _log.info(f"Estimating {folder}.")
        result = evaluator.estimate(folder, **settings)
        assert result._details is not None
        found = Day("", as_json(result), None, [], scan.contents._asdict(), result._details.unreadable)
        if day is None:
            day = replace(found, earlier=_set_aside(before))
        elif not (is_thinned := result.images < day.estimate["images"]):
            # New labels are no reason to repeat an alert.
            announced = day.announced * math.isclose(day.estimate["value"], result.value, abs_tol=_SAME)
            day = replace(found, truth=day.truth, announced=announced, earlier=day.earlier)
    assert day is not None
    history.days[name], known = day, day.truth["labels"] if day.truth else 0
    if is_thinned:
        _log.info(f"{folder} has fewer images than it had, so its record stays.")
    # Labels for images that are gone cannot be used again, and need not be.
    with suppress(InputError) if is_thinned and (known or not scan.contents.files) else nullcontext():
        truth = truth_of(evaluator, folder, settings)
        if truth and truth.labels >= (known + 1 if is_thinned else _CORRECTED * known):
            day.truth = (for_a_whole_day(truth) if is_thinned else truth)._asdict()
    day.signature = scan.signature
