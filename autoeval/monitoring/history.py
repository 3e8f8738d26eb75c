"""The history file: every day's estimate, and all else that alerts and the report need."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from autoeval.core.errors import InputError, one_line
from autoeval.core.storage import check_writable, write_text
from autoeval.evaluator.drops import Baseline, baselines_by_day
from autoeval.evaluator.outcome import Outcome, Truth
from autoeval.evaluator.result import Estimate
from autoeval.evaluator.result_json import from_json
from autoeval.metrics.base import Metric
from autoeval.tasks.choice import stored_task

_FORMAT, _FORMAT_VERSION = "autoeval history", 1


@dataclass
class Day:
    """One subfolder's results.

    Attributes:
        signature: A hash of its files' names, sizes and times, and of the settings.
        estimate: The label-free estimate, as `estimate --json` prints it.
        truth: The fields of `Truth`, if labels have come.
        is_announced: Whether a run has ended since the estimate was made. If not, an alert is still news.
    """

    signature: str
    estimate: dict[str, Any]
    truth: dict[str, Any] | None
    is_announced: bool = False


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

    def outcomes(self, fail_under: float | None) -> list[Outcome]:
        """Judges every day, in order."""
        names = sorted(self.days, key=day_order)
        results: list[Estimate] = [from_json(self.days[name].estimate, self.metric) for name in names]
        truths = [Truth(**truth) if (truth := self.days[name].truth) else None for name in names]
        baselines = baselines_by_day(self.baseline, results)
        return [Outcome(*each, fail_under) for each in zip(names, results, baselines, truths, strict=True)]


def day_order(name: str) -> tuple[list[str | int], str]:
    """Sorts by name, with numbers by their value, so that "day 10" comes after "day 9"."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """A second run waits for the first. The system frees the lock of a run that is killed."""
    with FileLock(check_writable(path).with_name(f".{path.name}.lock")):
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
        days = {name: Day(**each) for name, each in stored["days"].items()}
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


def write_history(path: Path, history: History) -> None:
    write_text(path, json.dumps({"format": _FORMAT, "version": _FORMAT_VERSION, **asdict(history)}) + "\n")
