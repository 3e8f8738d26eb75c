"""Brings a history up to date with a folder and its later labels, and says what an operator must hear."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from autoeval.core.defaults import OF_FOLDERS
from autoeval.core.errors import InputError, listed, one_line
from autoeval.core.paths import as_path
from autoeval.core.storage import digest, stored_checksum
from autoeval.evaluator.alerts import Outcome, Truth, baseline_of, checked_for, why_lacking
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.slices import with_usual_slicing
from autoeval.io.files import Files, files_below, is_image_name, subfolders_of
from autoeval.io.readers import without_mask_words
from autoeval.metrics.figures import Watched, checked_watched
from autoeval.monitoring.history import (
    Contents,
    Day,
    History,
    contents_of,
    holds_days,
    in_day_order,
    read_history,
    series_of,
    with_images,
    write_history,
)
from autoeval.monitoring.truth import SPREADSHEETS, TABLES, has_labels, may_have_labels, truth_of

_NOTES = (*TABLES, *SPREADSHEETS, ".json", ".txt", ".xml", ".yaml", ".yml", ".log", ".md", ".html", ".pdf")


class Scan(NamedTuple):
    """A folder as it is now, with the `tables` beside it that have its name.

    `signature` hashes their files' names, sizes and times, and the settings.
    """

    signature: str
    contents: Contents
    files: list[Path]
    tables: list[Path]


# With these warnings, the model may be failing although the estimate has not dropped.
_OF_THE_MODEL = ("class_collapse", "unknown_classes", "outside_metaset")

# Labels contradict an estimate if they lie this far outside its interval, which misses one day in ten.
_CONTRADICTION = 0.1


class Concern(NamedTuple):
    """`kind` says whether it has been announced. It is an alert, or else a fault of the day's files."""

    kind: str
    text: str
    is_alert: bool = True


def concerns_of(outcome: Outcome, day: Day) -> list[Concern]:
    result = outcome.result
    warnings = {warning.code: warning.message.removesuffix(".") for warning in result.warnings}
    concerns = list(_alerts(outcome, "", ""))
    for own in outcome.watched:
        concerns += _alerts(own, f" {own.result.metric}", f" in {own.result._metric.title}")
    concerns += [Concern(f"no {figure}", why_lacking(figure), is_alert=False) for figure in outcome.lacking]
    if "small_target" in warnings:  # A few images look unusual by chance.
        warnings.pop("outside_metaset", None)
    concerns += [Concern(code, warnings[code]) for code in _OF_THE_MODEL if code in warnings]
    if outcome.is_incomplete:
        text = f"{outcome.unreadable:,} of {outcome.unreadable + result.images:,} images cannot be read"
        concerns.append(Concern("unreadable_images", text, is_alert=False))
    if "blank_images" in warnings:
        concerns.append(Concern("blank_images", warnings["blank_images"], is_alert=False))
    return concerns + [Concern(text, text, is_alert=False) for text in day.faults.values()]


def _alerts(outcome: Outcome, kind: str, which: str) -> Iterator[Concern]:
    """`kind` and `which` tell one figure's alerts from another's, in the history and in words."""
    shown = outcome.result._metric.shown
    if outcome.has_dropped:
        yield Concern(f"alert{kind}", f"ALERT: a drop{which} from {shown(outcome.level_before)}")
    elif outcome.is_too_low:
        yield Concern(f"alert{kind}", f"ALERT: under the required {shown(outcome.fail_under or 0)}{which}")
    if _is_contradicted(outcome):
        yield Concern(f"labels{kind}", f"ALERT: the labels contradict the estimate{which}")


def _is_contradicted(outcome: Outcome) -> bool:
    if (truth := outcome.truth) is None:
        return False
    (low, high), (least, most) = outcome.result.interval or (0, 1), truth.interval or (truth.value,) * 2
    return outcome.needs_action != outcome.is_alert or max(low - most, least - high) > _CONTRADICTION


# Sorting a day's images into class folders changes their order, which moves an estimate a little.
_SAME = 0.02

# Labels that are corrected may lose a few rows. Fewer than this share of the earlier ones do not replace
# those.
_CORRECTED = 0.9

# The share of a day's files that may be of other kinds.
_MOST_OTHERS = 0.1

_log = logging.getLogger("autoeval")


class Update(NamedTuple):
    """`present` are the subfolders with an estimate. A day that fails does not stop the others."""

    history: History
    present: list[str]
    errors: list[str]
    outcomes: list[Outcome]


def update_history(
    path: Path,
    folder: Files,
    evaluator_file: Path,
    open_evaluator: Callable[[], Evaluator],
    settings: dict[str, Any],
    report: Path | None,
    typed: Watched,
) -> Update:
    """Estimates subfolders, and saves the history after each. `settings` are for `Evaluator.estimate`.

    The evaluator and its model are opened only if there is work for them. A subfolder that holds the
    history or the `report` is no day.
    """
    checksum, evaluator, root = (
        stored_checksum(evaluator_file, "evaluator"),
        cache(open_evaluator),
        as_path(folder),
    )
    our_own = {parent for file in (path, report) if file for parent in file.resolve().parents}
    if not (names := _day_folders(root, our_own)):
        raise InputError(f"{root} has no subfolders. Put each day's images in one of their own.")
    history = read_history(path, checksum)
    if history is None:
        history = History(checksum, evaluator()._state.task.name, baseline_of(evaluator()._state))
    try:
        watched = checked_watched(typed, [history.metric.name, *history.baseline.figures])
    except InputError:  # The evaluator knows more figures than an earlier release's history does.
        watched = checked_for(evaluator()._state, typed)
        history.baseline = replace(history.baseline, figures=baseline_of(evaluator()._state).figures)
    tables = _tables_by_day(root, {*names, *history.days})
    errors, scans = list(_check_strays(root, tables[None], history)), dict[str, Scan]()
    signed = settings | ({"assume": folder.assume} if folder.assume else {})
    for name in names:
        with _noting_failure(root / name, errors):
            # This comes first, so that files which arrive meanwhile are noticed next time.
            if scan := _scan(root / name, tables[name], signed, history.days.get(name)):
                scans[name] = scan
    _follow_renames(history, scans)
    for name, record in history.days.items():
        if not (name in scans and scans[name].contents.files):
            record.faults.pop("labels", None)
            if not record.truth and any(map(has_labels, tables[name])):
                record.faults["labels"] = "Its labels are not used, since its images are gone"
    for name in in_day_order({name: scan.contents.newest for name, scan in scans.items()}):
        day, scan = history.days.get(name), scans[name]
        if day and day.signature == scan.signature:
            if not day.files.checksums:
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
    return Update(
        history, [name for name in scans if name in history.days], errors, history.outcomes(watched)
    )


@contextmanager
def _noting_failure(folder: Path, errors: list[str]) -> Iterator[None]:
    """A folder that has gone meanwhile is no failure. If it was renamed, the next run finds it."""
    try:
        yield
    except Exception as error:  # Nothing in one day may hold back the others' alerts.
        if folder.exists():
            errors.append(f"{folder.name}: {error if isinstance(error, InputError) else one_line(error)}")


def _day_folders(root: Path, our_own: set[Path]) -> list[str]:
    """Lists the subfolders. One with a link such as `latest` counts once, under its name as a day."""
    names = subfolders_of(root)
    series, by_place = set(series_of(dict.fromkeys(names, 0))), dict[Path, str]()
    for name in sorted(names, key=lambda name: (name not in series, (root / name).is_symlink(), name)):
        by_place.setdefault((root / name).resolve(), name)
    return [name for place, name in by_place.items() if place not in our_own]


def _tables_by_day(root: Path, days: set[str]) -> dict[str | None, list[Path]]:
    """Sorts the tables beside the folders by the day that each is named for. The others are under None."""
    tables: dict[str | None, list[Path]] = defaultdict(list)
    for path in sorted(root.glob("[!.~]*")):
        if path.suffix.lower() in (*TABLES, *SPREADSHEETS) and path.is_file():
            stems = path.stem, re.sub(r"(?i)[\W_]labels?$|^labels?[\W_]", "", path.stem)
            day = next((stem for stem in stems if stem in days and path.suffix.lower() in TABLES), None)
            tables[day].append(path)
    return tables


def _check_strays(root: Path, tables: list[Path], history: History) -> Iterator[str]:
    """Names what lies in `root` and is not used: images, `tables` of no day, and links that lead nowhere."""
    entries = sorted(root.glob("[!.]*"))
    if loose := [entry.name for entry in entries if is_image_name(entry.name) and entry.is_file()]:
        yield (
            f"{len(loose):,} images lie loose in {root}, and are not estimated: {listed(loose, 3)}. Put them "
            "in a day's subfolder."
        )
    if unused := [table.name for table in tables if may_have_labels(table)]:
        yield (
            f"Tables lie loose in {root}, and are not used: {listed(unused, 3)}. Save a day's labels under "
            "its folder's name with .csv, and move other tables away."
        )
    for link in (entry for entry in entries if entry.is_symlink() and not entry.exists()):
        if not {link.name, link.readlink().name} & history.days.keys():
            yield f"{link} is not estimated: it links to {link.readlink()}, which is not there."


def _scan(folder: Path, tables: list[Path], settings: dict[str, Any], day: Day | None) -> Scan | None:
    """Returns None for a folder without files. Images are read only if something has changed."""

    def described(path: Path) -> tuple[str, int, int] | None:
        with suppress(FileNotFoundError):
            status = path.stat()
            return (
                path.relative_to(folder.parent).as_posix(),
                status.st_size,
                getattr(status, "st_mtime_ns", 0) or int(1e9 * status.st_mtime),
            )
        return None

    if not (files := sorted(files_below(folder))):
        _log.info(f"{folder} is empty.")
        return None
    inside = {file.parent.relative_to(folder).as_posix() for file in files if is_image_name(file.name)}
    if not set(settings.get("assume", ())).intersection(OF_FOLDERS) and holds_days(folder.name, inside):
        raise InputError(
            f"Its subfolders {listed(sorted(inside), 3)} look like days, and would be pooled. Put each day's "
            f"folder directly in {folder.parent}. If they are no days, give --assume no-classes or "
            "outer-classes."
        )
    # None stands for a missing table, as in the signatures that histories already hold.
    state = [*map(described, files), *(list(map(described, tables)) or [None])]
    signature = digest(ascii([*state, sorted(settings.items())]), {})
    is_known = day and day.files.checksums and day.signature == signature
    return Scan(signature, day.files if day and is_known else contents_of(files), files, tables)


def _follow_renames(history: History, scans: dict[str, Scan]) -> None:
    """Moves a record to the folder that now has its images. A day that is archived keeps its name."""
    days = history.days
    settled = {
        name for name, scan in scans.items() if name in days and scan.contents.is_same_day(days[name].files)
    }
    series = set(series_of(dict.fromkeys([*days, *scans], 0)))
    left, moved = [name for name in days if name not in settled and days[name].files.checksums], {}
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
    day = history.days.get(name)
    lost, has_gained = scan.contents.changes_since(day.files) if day else (0, True)
    if not (is_thinned := bool(lost) and not has_gained):
        _log.info(f"Estimating {folder}.")
        result = evaluator.estimate(folder, **with_usual_slicing(evaluator._state, settings))
        assert result._details is not None
        found = Day("", result.to_dict(), None, [], scan.contents._asdict(), result._details.unreadable)
        found.faults = _check_other_files(scan)
        if day is None or not _takes_in(found, day, lost):
            day = replace(found, earlier=_set_aside(day))
        elif not (is_thinned := result.images < day.estimate["images"]):
            # New labels are no reason to repeat an alert.
            announced = day.announced * math.isclose(day.estimate["value"], result.value, abs_tol=_SAME)
            day = replace(found, truth=day.truth, announced=announced, earlier=day.earlier)
    assert day is not None
    history.days[name] = day
    if is_thinned:
        _log.info(f"{folder} has fewer images than it had, so its record stays.")
    try:
        if scan.contents.files:
            day.faults.pop("labels", None)
            if truth := truth_of(evaluator, folder, scan.tables, settings, is_thinned):
                _record_truth(day, truth, is_thinned, history)
    except InputError as error:
        if not is_thinned:
            raise
        if not day.truth:  # Trying again would not bring the images back.
            day.faults["labels"] = f"It has lost images, and its labels are not used: {error}".rstrip(".")
    day.signature = scan.signature


def _takes_in(new: Day, old: Day, lost: int) -> bool:
    """Whether an estimate covers the images of an earlier one, although `lost` files have changed or gone.

    It does if they were unreadable and are now whole, or if only masks or metadata have changed.
    """
    is_same = all(new.estimate[key] == old.estimate[key] for key in ("images", "value"))
    return not lost or is_same or lost <= min(old.unreadable, new.estimate["images"] - old.estimate["images"])


def _check_other_files(scan: Scan) -> dict[str, str]:
    """Notes files that may be images in a format that is not read. One named after an image goes with it."""
    images = with_images(scan.files)
    taken = {without_mask_words(name.casefold()) for image in images for name in (image.stem, image.name)}
    others = [
        file.name
        for file in scan.files
        if file.suffix.lower() not in _NOTES and without_mask_words(file.stem.casefold()) not in taken
    ]
    if len(others) <= _MOST_OTHERS * (count := len(others) + len(images)):
        return {}
    return {"files": f"{len(others):,} of {count:,} files are in no format that is read, such as {others[0]}"}


def _record_truth(day: Day, truth: Truth, is_thinned: bool, history: History) -> None:
    """Keeps the true value that has more labels. A thinned day's fewer are news only if they differ."""
    kept = day.truth and Truth(**day.truth)
    low, high = truth.interval or (truth.value, truth.value)
    if not kept or truth.labels >= (kept.labels + 1 if is_thinned else _CORRECTED * kept.labels):
        day.truth = truth._asdict()
    elif not is_thinned or max(low - kept.value, kept.value - high) > _CONTRADICTION:
        day.faults["labels"] = (
            f"The {truth.labels:,} labels from {truth.origin} show {history.metric.shown(truth.value)}, but "
            f"do not replace the {kept.labels:,} earlier ones"
        )
