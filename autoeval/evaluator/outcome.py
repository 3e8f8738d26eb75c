"""A named target's estimate, judged against what is usual and what is required."""

from typing import NamedTuple

from autoeval.evaluator.drops import Baseline
from autoeval.evaluator.result import Estimate

_MOST_UNREADABLE = 0.1


class Truth(NamedTuple):
    """The metric by `labels` that came later, from `origin`. It has an interval if some images lack one."""

    value: float
    interval: tuple[float, float] | None
    labels: int
    origin: str


class Outcome(NamedTuple):
    name: str
    result: Estimate
    baseline: Baseline
    truth: Truth | None = None
    fail_under: float | None = None
    unreadable: int = 0

    @property
    def is_incomplete(self) -> bool:
        """Whether so many files cannot be read that the estimate may not hold for the whole."""
        return self.unreadable > _MOST_UNREADABLE * (self.unreadable + self.result.images)

    @property
    def has_dropped(self) -> bool:
        return self.baseline.has_dropped(self.result)

    @property
    def is_too_low(self) -> bool:
        return self.result.value < (self.fail_under or 0)

    @property
    def is_alert(self) -> bool:
        return self.has_dropped or self.is_too_low

    @property
    def needs_action(self) -> bool:
        """Labels that came later overrule the alert here, although they never change it."""
        if self.truth is None:
            return self.is_alert
        low, high = self.truth.interval or (self.truth.value, self.truth.value)
        limit = max(self.baseline.threshold(self.result), self.fail_under or 0)
        return low < limit if self.is_alert else high < limit

    @property
    def level_before(self) -> float:
        """What a drop is a drop from. A monitor may have learned a usual level above the validation's."""
        return (
            self.baseline.validation if self.result.value < self.baseline.validation else self.baseline.usual
        )
