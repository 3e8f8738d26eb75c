"""A named target's estimate, judged against what is usual and what is required."""

from typing import NamedTuple

from autoeval.evaluator.drops import Baseline
from autoeval.evaluator.result import Estimate


class Truth(NamedTuple):
    """The metric by `labels` that came later. It has an interval if only some images have one."""

    value: float
    interval: tuple[float, float] | None
    labels: int


class Outcome(NamedTuple):
    name: str
    result: Estimate
    baseline: Baseline
    truth: Truth | None = None
    fail_under: float | None = None

    @property
    def has_dropped(self) -> bool:
        return self.baseline.has_dropped(self.result)

    @property
    def is_too_low(self) -> bool:
        return self.result.value < (self.fail_under or 0)

    @property
    def is_alert(self) -> bool:
        return self.has_dropped or self.is_too_low
