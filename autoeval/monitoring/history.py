"""The history file: every day's estimate, and all else that alerts and the report need."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from autoeval.core.errors import InputError, one_line
from autoeval.core.storage import check_writable, write_text
from autoeval.evaluator.drops import Baseline, baselines_by_day
from autoeval.evaluator.outcome import Outcome, Truth
from autoeval.evaluator.result_json import from_json
from autoeval.metrics.base import Metric
from autoeval.monitoring.contents import Contents
from autoeval.monitoring.order import in_day_order
from autoeval.tasks.choice import stored_task

_FORMAT, _FORMAT_VERSION = "autoeval history", 1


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
    """

    signature: str
    estimate: dict[str, Any]
    truth: dict[str, Any] | None
    announced: list[str] = field(default_factory=list)
    contents: dict[str, Any] | None = None
    unreadable: int = 0
    earlier: list["Day"] = field(default_factory=list)

    @property
    def files(self) -> Contents:
        """A day from an earlier release has only its number of images."""
        return Contents(**self.contents) if self.contents else Contents(self.estimate["images"], "", 0, 0)


@dataclass
class History:
    """`evaluator` is the checksum of the evaluator that made the estimates. Days stay if their folders go."""

    evaluator: str
    task: str
    baseline: Baseline
    days: dict[str, Day] = field(default_factory=dict)

    @property
    def metric(self) -> Metric:
        return stored_task({"task": self.task}, None).metric

    def records(self) -> dict[str, Day]:
        """Returns every record, with the newest day last."""
        records: dict[str, Day] = {}
        for name in in_day_order({name: day.files.newest for name, day in self.days.items()}):
            records |= {f"{name} (earlier {at})": each for at, each in enumerate(self.days[name].earlier, 1)}
            records[name] = self.days[name]
        return records

    def outcomes(self, fail_under: float | None) -> list[Outcome]:
        """Judges every record, in order."""
        records = self.records()
        results = [from_json(day.estimate, self.metric) for day in records.values()]
        return [
            Outcome(
                name, result, baseline, Truth(**day.truth) if day.truth else None, fail_under, day.unreadable
            )
            for (name, day), result, baseline in zip(
                records.items(), results, baselines_by_day(self.baseline, results), strict=True
            )
        ]


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """A second run waits for the first. The system frees the lock of a run that is killed."""
    real = check_writable(path)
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
        if stored["version"] > _FORMAT_VERSION:
            raise InputError(f"{path} was written by a later release. Upgrade autoeval.")
        days = {name: _stored_day(**each) for name, each in stored["days"].items()}
        history = History(stored["evaluator"], stored["task"], Baseline(**stored["baseline"]), days)
        history.outcomes(None)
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


def _stored_day(is_announced: bool = False, earlier: Sequence[dict[str, Any]] = (), **stored: Any) -> Day:
    """An earlier release noted only whether a run had ended since the estimate."""
    announced: dict[str, Any] = {"announced": ["alert", "class_collapse"]} if is_announced else {}
    return Day(**announced | stored, earlier=[Day(**each) for each in earlier])


def write_history(path: Path, history: History) -> None:
    write_text(path, json.dumps({"format": _FORMAT, "version": _FORMAT_VERSION, **asdict(history)}) + "\n")
