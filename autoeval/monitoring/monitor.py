"""Brings a history up to date with a folder and its later labels, and says what an operator must hear."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from autoeval.core.defaults import OF_FOLDERS
from autoeval.core.errors import InputError, listed, one_line, report_guess
from autoeval.core.storage import digest, stored_checksum
from autoeval.data.labels import class_finder
from autoeval.evaluator.alerts import Outcome, Truth, baseline_of
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.known_labels import is_from_choose, known_labels_of
from autoeval.evaluator.results import as_json
from autoeval.io.datasets import open_labelled
from autoeval.io.files import Files, files_below, is_image_name, subfolders_of
from autoeval.io.label_tables import read_label_table, require_labels_in_their_column
from autoeval.io.layouts import label_tables_in
from autoeval.io.masks.pairs import masks_for
from autoeval.io.sources import FileImages, with_bit_depth
from autoeval.methods.intervals import COVERAGE
from autoeval.methods.signals import SIGNALS
from autoeval.metrics.metric import measure
from autoeval.monitoring.history import (
    Contents,
    Day,
    History,
    contents_of,
    in_day_order,
    read_history,
    series_of,
    write_history,
)
from autoeval.tasks.task import GivenData

# Folders that are numbered like all of a model's classes are labels, if there are at least this many.
_FEWEST_NUMBERS = 5


def table_beside(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.csv")


def truth_of(evaluator: Evaluator, folder: Files, settings: dict[str, Any]) -> Truth | None:
    """Returns None if there are no labels, and raises `InputError` if there are some that cannot be used.

    With labels for only some images, the truth is an estimate with an interval. `settings` are for that.
    """
    task, model = evaluator._state.task, evaluator._state.model
    source, bit_depth = task.open_images(folder), settings["bit_depth"]
    assert isinstance(source, FileImages)
    if "labels" not in task.options:
        has_masks = masks_for(folder, None, None) is not None
        return _measured(evaluator, GivenData(folder), "its masks", bit_depth) if has_masks else None
    if table := _label_table(source):
        (indices, labels), origin = known_labels_of(source, table, model), table.name
    elif _has_class_folders(source, evaluator):
        (_, indices, labels), origin = open_labelled(source, None, task.label_names(model)), "its subfolders"
    else:
        return None
    by_name = dict(zip(map(source.name, indices.tolist()), labels.tolist(), strict=True))
    if len(indices) < len(source) and len(indices) <= SIGNALS.cap:
        result = evaluator.estimate(folder, labels=table or by_name, **settings)
        return Truth(result.value, result.interval, result.labels, origin)
    return _measured(evaluator, GivenData(source, by_name), origin, bit_depth)


def for_a_whole_day(truth: Truth) -> Truth:
    """Takes what is left of a thinned day for a sample of it, with Clopper and Pearson's interval."""
    from scipy.stats import binomtest  # slow to import

    low, high = binomtest(round(truth.value * truth.labels), truth.labels).proportion_ci(COVERAGE)
    return truth._replace(interval=truth.interval or (float(low), float(high)))


def _label_table(source: FileImages) -> Path | None:
    """A table that is not filled in yet does not count."""
    chosen = filter(is_from_choose, sorted(source.folder.glob("*.csv")))
    found = dict.fromkeys([table_beside(source.folder), *label_tables_in(source), *chosen])
    tables = {each: read_label_table(each) for each in found if each.is_file()}
    for path, table in tables.items():
        require_labels_in_their_column(
            table, is_for_labels=path.stem.casefold() in ("labels", source.folder.name)
        )
    if len(filled := [path for path, table in tables.items() if any(table.labels or ())]) > 1:
        raise InputError(f"There are labels in {listed(list(map(str, filled)))}. Keep them in one table.")
    return filled[0] if filled else None


def _has_class_folders(source: FileImages, evaluator: Evaluator) -> bool:
    """Whether subfolders are plainly labels. Numbers may be cameras, and a lone name may be anything."""
    if asked := set(source.files.assume).intersection(OF_FOLDERS):
        return "no-classes" not in asked
    state, paths = evaluator._state, {tuple(name.split("/")[:-1]) for name in source.names}
    names, in_seed_set = (
        tuple(state.task.label_names(state.model)),
        np.flatnonzero(state.record.seed_class_mix),
    )
    for level in (set(each) - {None} for each in zip_longest(*paths)):
        classes = set(map(class_finder(names), level)).intersection(in_seed_set)
        if all(map(str.isdecimal, level)):
            is_plain = len(level) >= _FEWEST_NUMBERS and level == {names[each] for each in in_seed_set}
        else:
            is_plain = len(classes) > max(1, len(level) / 2)
        if is_plain:
            return True
        if classes:
            report_guess(
                f"The folders {listed(sorted(level))} in {source.folder} are not taken for labels. If they "
                "are, give --assume outer-classes."
            )
    return False


def _measured(evaluator: Evaluator, given: GivenData, origin: str, bit_depth: int | None) -> Truth | None:
    state = evaluator._state
    labelled = state.task.open_labelled(state.model, given)
    with_bit_depth(labelled.source, bit_depth)
    values = measure(state.model, state.task.scorer(state.model), labelled)
    value = float(np.mean([values if label is None else values[label] for label in state.learned]))
    return None if np.isnan(value) else Truth(value, None, len(labelled.indices), origin)


# With these warnings, the model may be failing although the estimate has not dropped.
_OF_THE_MODEL = ("class_collapse", "unknown_classes", "outside_metaset")

# Labels contradict an estimate if they lie this far outside its interval, which misses one day in ten.
_CONTRADICTION = 0.1


class Concern(NamedTuple):
    """`kind` says whether it has been announced. It is an alert, or else a fault of the day's files."""

    kind: str
    text: str
    is_alert: bool = True


def concerns_of(outcome: Outcome) -> list[Concern]:
    result, shown = outcome.result, outcome.result._metric.shown
    warnings, concerns = {each.code: each.message.removesuffix(".") for each in result.warnings}, []
    if outcome.has_dropped:
        concerns.append(Concern("alert", f"ALERT: a drop from {shown(outcome.level_before)}"))
    elif outcome.is_too_low:
        concerns.append(Concern("alert", f"ALERT: under the required {shown(outcome.fail_under or 0)}"))
    if _is_contradicted(outcome):
        concerns.append(Concern("labels", "ALERT: the labels contradict the estimate"))
    if "small_target" in warnings:  # A few images look unusual by chance.
        warnings.pop("outside_metaset", None)
    concerns += [Concern(code, warnings[code]) for code in _OF_THE_MODEL if code in warnings]
    if outcome.is_incomplete:
        text = f"{outcome.unreadable:,} of {outcome.unreadable + result.images:,} images cannot be read"
        concerns.append(Concern("unreadable_images", text, is_alert=False))
    if "blank_images" in warnings:
        concerns.append(Concern("blank_images", warnings["blank_images"], is_alert=False))
    return concerns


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
