"""Brings a history up to date with a folder and its later labels, and says what an operator must hear."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from autoeval.core.defaults import OF_FOLDERS
from autoeval.core.errors import InputError, listed, one_line, report_guess
from autoeval.core.paths import as_path
from autoeval.core.storage import digest, stored_checksum
from autoeval.data.labels import class_finder
from autoeval.evaluator.alerts import Outcome, Truth, baseline_of, checked_for, why_lacking
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.known_labels import is_from_choose, known_labels_of
from autoeval.evaluator.results import about_figure
from autoeval.evaluator.slices import with_usual_slicing
from autoeval.io.files import Files, files_below, is_image_name, subfolders_of
from autoeval.io.label_tables import (
    NO_SUBJECTS,
    is_label_table,
    read_label_table,
    require_labels_in_their_column,
)
from autoeval.io.labelled import open_dataset
from autoeval.io.layouts import finder_for, label_tables_in
from autoeval.io.masks.pairs import masks_for
from autoeval.io.readers import without_mask_words
from autoeval.io.sources import FileImages, with_bit_depth
from autoeval.methods.intervals import COVERAGE
from autoeval.methods.signals import MOST_JUDGED
from autoeval.metrics.figures import Measured, Watched, checked_watched, figure_name
from autoeval.metrics.metric import run_on_labelled
from autoeval.monitoring.history import (
    Contents,
    Day,
    History,
    contents_of,
    holds_days,
    in_day_order,
    read_history,
    series_of,
    write_history,
)
from autoeval.tasks.task import GivenData

# Folders that are numbered like all of a model's classes are labels, if there are at least this many.
_FEWEST_NUMBERS = 5


_TABLES, _SPREADSHEETS = (".csv", ".tsv", ".jsonl"), (".xlsx", ".xls", ".ods")
_NOTES = (*_TABLES, *_SPREADSHEETS, ".json", ".txt", ".xml", ".yaml", ".yml", ".log", ".md", ".html", ".pdf")


class Scan(NamedTuple):
    """A folder as it is now, with the `tables` beside it that have its name.

    `signature` hashes their files' names, sizes and times, and the settings.
    """

    signature: str
    contents: Contents
    files: list[Path]
    tables: list[Path]


def truth_of(
    evaluator: Evaluator, folder: Files, scan: Scan, settings: dict[str, Any], is_thinned: bool
) -> Truth | None:
    """Returns None if there are no labels, and raises `InputError` if there are some that cannot be used.

    With labels for only some images, the truth is an estimate with an interval. `settings` are for that.
    """
    task, model = evaluator._state.task, evaluator._state.model
    source, bit_depth = task.open_images(folder), settings["bit_depth"]
    assert isinstance(source, FileImages)
    measured = partial(_measured, evaluator, bit_depth=bit_depth, is_thinned=is_thinned)
    if model.output.independent:
        table = _multilabel_table(source, scan.tables)
        return measured(GivenData(source, table), table.name) if table else None
    if "labels" not in task.takes:
        return None if masks_for(folder, None, None) is None else measured(GivenData(folder), "its masks")
    given: Path | dict[str, str] | None
    if table := (given := _label_table(source, scan.tables)):
        if is_thinned and not is_from_choose(table):  # What is left of those is no random sample.
            given = _labels_of_those_left(table, source, model.label_space.names)
        (indices, labels), origin = known_labels_of(source, given, model), table.name
    elif _has_class_folders(source, evaluator):
        found = open_dataset(source, None, NO_SUBJECTS, model.label_space.known)
        indices, labels, origin = found.indices, found.labels, "its subfolders"
    else:
        return None
    by_name = dict(zip(map(source.name, indices.tolist()), labels.tolist(), strict=True))
    if len(indices) < len(source) and len(indices) <= MOST_JUDGED:
        result = evaluator.estimate(folder, labels=given or by_name, **settings | {"by": None})
        views = (about_figure(result, name) for name in task.figure_names(task.label_names(model)))
        figures = {view.metric: (view.value, view.interval) for view in views if view}
        return Truth(result.value, result.interval, result.labels, origin, figures)
    return measured(GivenData(source, by_name), origin)


def _multilabel_table(source: FileImages, beside: list[Path]) -> Path | None:
    """A table with nothing but the images' names is not filled in yet."""
    tables = {
        path: read_label_table(path).table for path in (*beside, *label_tables_in(source)) if path.is_file()
    }
    return _only_one(
        [path for path, table in tables.items() if any(sum(map(bool, row.cells)) > 1 for row in table.rows)]
    )


def _only_one(filled: list[Path]) -> Path | None:
    if len(filled) > 1:
        raise InputError(f"There are labels in {listed(list(map(str, filled)))}. Keep them in one table.")
    return filled[0] if filled else None


def _labels_of_those_left(path: Path, source: FileImages, classes: Any) -> dict[str, str]:
    table, find, images = read_label_table(path), finder_for(source), {}
    for row, name in enumerate(table.names or ()):
        with suppress(InputError):
            images[row] = find(name)
    if not images:
        raise InputError(f"{path.name} names none of the images that are left.")
    labels = table.only(list(images)).labelled(list(images.values()), classes, partly=True)
    return {source.name(image): label for image, label in labels.items()}


def _has_labels(path: Path) -> bool:
    try:
        table = read_label_table(path)
    except InputError:
        return False
    return bool(table.names and any(table.labels or ()))


def _may_have_labels(path: Path) -> bool:
    return path.suffix.lower() in _SPREADSHEETS or (is_label_table(path) and _has_labels(path))


def _label_table(source: FileImages, beside: list[Path]) -> Path | None:
    """A table that is not filled in yet does not count."""
    chosen = filter(is_from_choose, sorted(source.folder.glob("*.csv")))
    found = dict.fromkeys([*beside, *label_tables_in(source), *chosen])
    tables = {concern: read_label_table(concern) for concern in found if concern.is_file()}
    for path, table in tables.items():
        require_labels_in_their_column(
            table, is_for_labels=path in beside or path.stem.casefold() == "labels"
        )
    filled = _only_one([path for path, table in tables.items() if any(table.labels or ())])
    if not filled and (others := list(filter(_may_have_labels, source.folder.glob("*[lL]abel*")))):
        raise InputError(f"{others[0]} is not read. If it has the day's labels, save it as labels.csv.")
    return filled


def _has_class_folders(source: FileImages, evaluator: Evaluator) -> bool:
    """Whether subfolders are plainly labels. Numbers may be cameras, and a lone name may be anything."""
    if asked := set(source.files.assume).intersection(OF_FOLDERS):
        return "no-classes" not in asked
    state, paths = evaluator._state, {tuple(name.split("/")[:-1]) for name in source.names}
    space = state.model.label_space
    names = space.known
    in_seed_set = np.array(space.kept or range(space.outputs))[np.flatnonzero(state.record.seed_class_mix)]
    for level in (set(pair) - {None} for pair in zip_longest(*paths)):
        classes = set(map(class_finder(names), level)).intersection(in_seed_set)
        if all(map(str.isdecimal, level)):
            is_plain = len(level) >= _FEWEST_NUMBERS and level == {names[label] for label in in_seed_set}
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


def _measured(
    evaluator: Evaluator, given: GivenData, origin: str, bit_depth: int | None, is_thinned: bool
) -> Truth | None:
    """What is left of a thinned day, or a labelled part of one, is taken for a sample of it."""
    state, task = evaluator._state, evaluator._state.task
    labelled = task.open_labelled(state.model, given)
    with_bit_depth(labelled.source, bit_depth)
    batches = (batch[1:] for batch in run_on_labelled(state.model, labelled))
    found, names, count = (
        task.figures(state.model, batches),
        task.label_names(state.model),
        len(labelled.indices),
    )
    parts = [
        task.metric.name if k is None else figure_name(task.metric.name, names[k]) for k in state.learned
    ]
    if not found.keys() >= set(parts):
        return None
    found[task.metric.name] = Measured(*np.mean([found[name] for name in parts], axis=0).tolist())
    is_sample = is_thinned or (state.model.output.independent and count < len(labelled.source))
    figures = {
        name: (value, _clopper_pearson(value, share * count) if is_sample else None)
        for name, (value, share) in found.items()
    }
    return Truth(*figures[task.metric.name], count, origin, figures)


def _clopper_pearson(share: float, images: float) -> tuple[float, float]:
    from scipy.special import betaincinv  # slow to import

    right, wrong, tail = share * images, (1 - share) * images, (1 - COVERAGE) / 2
    return (
        float(betaincinv(right, wrong + 1, tail)) if right else 0.0,
        float(betaincinv(right + 1, wrong, 1 - tail)) if wrong else 1.0,
    )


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
            if not record.truth and any(map(_has_labels, tables[name])):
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
        if path.suffix.lower() in (*_TABLES, *_SPREADSHEETS) and path.is_file():
            stems = path.stem, re.sub(r"(?i)[\W_]labels?$|^labels?[\W_]", "", path.stem)
            day = next((stem for stem in stems if stem in days and path.suffix.lower() in _TABLES), None)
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
    if unused := [table.name for table in tables if _may_have_labels(table)]:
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
            if truth := truth_of(evaluator, folder, scan, settings, is_thinned):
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
    images = [file for file in scan.files if is_image_name(file.name)]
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
