"""The history file: every day's estimate, in order, with the images by which a day is recognised."""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from datetime import date
from functools import partial, reduce
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from autoeval import migrations
from autoeval.core.errors import InputError, one_line
from autoeval.core.storage import check_writable, local_path, write_text
from autoeval.evaluator.alerts import Baseline, Outcome, Truth, baselines_by_day, watching
from autoeval.evaluator.results import from_json
from autoeval.io.files import is_image_name
from autoeval.io.shards import is_shard
from autoeval.metrics.figures import Watched
from autoeval.metrics.metric import Metric
from autoeval.tasks.choice import TASKS

_FORMAT = "autoeval history"
_MOST_CHECKSUMS = 1000


class Contents(NamedTuple):
    """A folder's image files. The names are part of the history's format.

    Attributes:
        checksums: The lowest of the files' CRC-32 values, in hexadecimal. They are a random sample, and
            the same one in any folder that has these files. It is empty if they are not known.
        oldest: The time at which the first file was last changed.
        newest: That of the last file.
    """

    files: int
    checksums: str
    oldest: float
    newest: float

    def _samples(self, other: "Contents") -> tuple[set[int], set[int]]:
        """Returns the checksums of both, as far up as both were recorded."""
        both = [np.frombuffer(bytes.fromhex(contents.checksums), ">u4") for contents in (self, other)]
        limit = min(sample[-1] if len(sample) == _MOST_CHECKSUMS else 2**32 - 1 for sample in both)
        ours, theirs = (set(sample[sample <= limit].tolist()) for sample in both)
        return ours, theirs

    def is_same_day(self, other: "Contents") -> bool:
        """Whether most images of either are in the other too. Without evidence, they are taken to be."""
        ours, theirs = self._samples(other)
        return 2 * len(ours & theirs) >= min(len(ours), len(theirs))

    def changes_since(self, earlier: "Contents") -> tuple[int, bool]:
        """Returns how many images are lost at the least, and whether any are new."""
        ours, theirs = self._samples(earlier)
        # A large day's sample may miss a few new images, but their times show.
        is_later = earlier.files > _MOST_CHECKSUMS and self.newest > earlier.newest
        has_gained = bool(earlier.checksums and (ours - theirs or is_later))
        return max(len(theirs - ours), earlier.files - self.files), has_gained

    def was_moved_from(self, earlier: "Contents") -> bool:
        """Moving a file keeps its time."""
        return bool(self.files) and self.oldest <= earlier.newest and self.is_same_day(earlier)


def with_images(files: Sequence[Path]) -> list[Path]:
    """Returns the image files, or the Parquet files and tar shards of a day that has none."""
    return [file for file in files if is_image_name(file.name)] or list(filter(is_shard, files))


def contents_of(files: Sequence[Path]) -> Contents:
    checksums, times = [], []
    for path in with_images(files):
        with suppress(OSError), path.open("rb") as file:  # The estimate names a file that cannot be read.
            blocks = iter(partial(file.read, 2**24), b"")
            checksums.append(reduce(lambda so_far, block: zlib.crc32(block, so_far), blocks, 0))
            times.append(path.stat().st_mtime)
    lowest = np.unique(np.array(checksums, np.uint32))[:_MOST_CHECKSUMS].astype(">u4")
    return Contents(len(checksums), lowest.tobytes().hex(), min(times, default=0), max(times, default=0))


_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: number for number, name in enumerate(_NAMES.split(), 1) for end in (3, 4, None)}
_WEEKDAY = re.compile(r"(?<![a-z])(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?(?![a-z])")
_NO_DAY = re.compile(r"(?<![a-z])(archive[ds]?|backups?|bak|old|copy|trash|incoming)(?![a-z])", re.IGNORECASE)

# After the last month, day of a month, week or day of a year, a count may start again.
_LAST_NUMBERS = {12, *range(28, 32), *range(50, 54), *range(360, 367)}

_YEAR = r"(?P<year>(19|20)\d\d)"
# A number of one digit must stand alone.
_MONTH, _DAY = (rf"(?P<{part}>\d\d|(?<!\d)\d(?!\d))(?:st|nd|rd|th)?" for part in ("month", "day"))
_DATES = [
    re.compile(r"(?<!\d)" + "-?".join(parts))
    for parts in ((_YEAR, _MONTH, _DAY), (_DAY, _MONTH, _YEAR), (_MONTH, _DAY, _YEAR))
]


def in_day_order(times: Mapping[str, float]) -> list[str]:
    """Sorts folders, given their newest files' times. One that is no part of the series never comes last."""
    series = series_of(times)
    others = times.keys() - set(series)
    return [
        *sorted(others, key=lambda name: (not _NO_DAY.search(name), times[name], _by_numbers(name))),
        *series,
    ]


def series_of(times: Mapping[str, float]) -> list[str]:
    """Returns, in order, the names that are the days: dates, or names that start alike, as "week 9" does.

    Of several series, the one with the newest file wins. A lone name never wins over a longer series.
    """
    names = sorted([name for name in times if not _NO_DAY.search(name)] or times, key=_by_numbers)
    readings = [{name: day for name in names if (day := _date_in(name, date))} for date in _DATES]
    # In 03-04-2027 the day may come first or second. The reading that fits more names, or the times, wins.
    dated = max(
        (sorted(reading, key=reading.__getitem__) for reading in readings),
        key=lambda order: (len(order), sum(times[a] <= times[b] for a, b in pairwise(order))),
    )
    by_stem: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for name in (name for name in names if name not in dated):
        stem, *parts = re.split(r"(\d+)", _WEEKDAY.sub("0-0", _in_numbers(name)))
        if parts:
            by_stem[stem.strip("-")][name] = parts[::2]
    # A lone "scan2" is no series beside "north" and "south", but "day 1" is one beside "misc".
    counted = [_counted(same, times) for same in by_stem.values() if len(same) > 1 or len(names) <= 2]
    return max(
        [dated, *counted],
        key=lambda series: (min(len(series), 2), max(map(times.__getitem__, series), default=0)),
    )


def _counted(numbers: dict[str, list[str]], times: Mapping[str, float]) -> list[str]:
    """Sorts names by their numbers if those only ever count up, and otherwise by their times."""
    names = sorted(numbers, key=lambda name: list(map(int, numbers[name])))
    start_with_years = all(re.fullmatch(rf"{_YEAR}(\d\d)?", number[0]) for number in numbers.values())
    # Four or six digits may be a date, as in 1231 or 311227.
    are_counts = all(len(number) == 1 and len(number[0]) not in (4, 6) for number in numbers.values())
    if start_with_years or (are_counts and int(numbers[names[-1]][0]) not in _LAST_NUMBERS):
        return names
    return sorted(names, key=times.__getitem__)


def holds_days(name: str, subfolders: Collection[str]) -> bool:
    """Whether a folder's subfolders are days, as in 2027-03/08. An archive's or a week's are pooled."""

    def is_date(*readings: str) -> bool:
        return any(_date_in(text, date) for text in readings for date in _DATES)

    if is_date(name) or _NO_DAY.search(name) or "week" in name.casefold():
        return False
    return bool(subfolders) and all(
        is_date(f"{name}/{subfolder}", f"{subfolder}/{name}") for subfolder in subfolders
    )


def _in_numbers(name: str) -> str:
    """Writes months as numbers, and all separators as a hyphen."""
    text = re.sub(
        "[a-z]+", lambda word: f"-{_MONTHS[word[0]]}-" if word[0] in _MONTHS else word[0], name.casefold()
    )
    return re.sub(r"[\s_.,/-]+", "-", text)


def _date_in(name: str, pattern: re.Pattern[str]) -> date | None:
    if found := pattern.search(_in_numbers(name)):
        with suppress(ValueError):
            return date(**{part: int(number) for part, number in found.groupdict().items()})
    return None


def _by_numbers(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


@dataclass
class Day:
    """One subfolder's results.

    Attributes:
        signature: A hash of its files' names, sizes and times, and of the settings.
        estimate: The label-free estimate, as `estimate --json` prints it.
        truth: The fields of `Truth`, if labels have come.
        announced: The kinds of concern that a run has printed. Any other is still news.
        contents: The fields of `Contents`, for the images that the estimate is about.
        unreadable: How many of those could not be read.
        earlier: The records of other images that the folder had before.
        faults: A line on its "files" or its "labels", if some were not used.
    """

    signature: str
    estimate: dict[str, Any]
    truth: dict[str, Any] | None
    announced: list[str]
    contents: dict[str, Any]
    unreadable: int = 0
    earlier: list["Day"] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)

    @property
    def files(self) -> Contents:
        return Contents(**self.contents)


@dataclass
class History:
    """`evaluator` is the checksum of the evaluator that made the estimates. Days stay if their folders go."""

    evaluator: str
    task: str
    baseline: Baseline
    days: dict[str, Day] = field(default_factory=dict)

    @property
    def metric(self) -> Metric:
        return TASKS[self.task].metric

    def records(self) -> dict[str, Day]:
        """Returns every record, with the newest day last."""
        records: dict[str, Day] = {}
        for name in in_day_order({name: day.files.newest for name, day in self.days.items()}):
            records |= {
                f"{name} (earlier {at})": record for at, record in enumerate(self.days[name].earlier, 1)
            }
            records[name] = self.days[name]
        return records

    def outcomes(self, watched: Watched) -> list[Outcome]:
        """Judges every record, in order."""
        records = self.records()
        results = [from_json(day.estimate, self.metric) for day in records.values()]
        days = zip(records.items(), results, baselines_by_day(self.baseline, results), strict=True)
        outcomes = [
            Outcome(name, result, baseline, Truth(**day.truth) if day.truth else None, None, day.unreadable)
            for (name, day), result, baseline in days
        ]
        return watching(outcomes, watched)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """A second run waits for the first. The system frees the lock of a run that is killed."""
    real = check_writable(local_path(path))
    with FileLock(real.with_name(f".{real.name}.lock")):
        yield


def read_history(path: Path, evaluator: str) -> History | None:
    """Returns None if there is no history yet."""
    if not path.exists() or not path.stat().st_size:
        return None
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != _FORMAT:
            raise ValueError(f"Its format is {stored['format']}.")
        if stored["version"] > migrations.HISTORY_VERSION:
            raise InputError(f"{path} was written by a later release. Upgrade autoeval.")
        stored = migrations.upgraded_history(stored)
        days = {name: _stored_day(**stored_day) for name, stored_day in stored["days"].items()}
        history = History(stored["evaluator"], stored["task"], Baseline(**stored["baseline"]), days)
        history.outcomes({})
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is damaged, or is not a monitor's history, and is left as it is. Move it away to start "
            f"a new one. {one_line(error, 100)}"
        ) from error
    if history.evaluator != evaluator:
        raise InputError(f"{path} is the history of another evaluator. Give this one a --history of its own.")
    return history


def _stored_day(earlier: Sequence[dict[str, Any]], **stored: Any) -> Day:
    return Day(**stored, earlier=[Day(**record) for record in earlier])


def write_history(path: Path, history: History) -> None:
    write_text(
        path, json.dumps({"format": _FORMAT, "version": migrations.HISTORY_VERSION, **asdict(history)}) + "\n"
    )
