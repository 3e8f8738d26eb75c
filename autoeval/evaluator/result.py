"""An estimate, and how it shows itself."""

import math
from dataclasses import dataclass, field
from html import escape
from typing import NamedTuple

from autoeval.core.errors import Notice
from autoeval.core.storage import Arrays
from autoeval.core.text_tables import Rows
from autoeval.evaluator.details import Details
from autoeval.metrics.base import Metric
from autoeval.metrics.builtin import ACCURACY


class RankedImage(NamedTuple):
    """`number` is the image's place in the target, and `dice` the estimate for its worst label."""

    image: str
    number: int
    dice: float


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """`value` is `by_method[method]`, and `interval` its 90% interval. Accuracy and Dice run from 0 to 1.

    labels: how many of the target's labels went into `value` and `interval`.
    subjects: how many subjects the images show, if the target records them.
    by_label: a segmenter's total Dice for each label, of which `value` is the mean. It is NaN for a label
        that could not be learned, whose `interval_by_label` is None.
    ranking: a segmenter's images, from the likeliest to be wrong on.
    """

    value: float
    metric: str
    method: str
    interval: tuple[float, float] | None
    warnings: list[Notice]
    by_method: dict[str, float]
    images: int
    labels: int = 0
    subjects: int | None = None
    by_label: dict[str, float] = field(default_factory=dict)
    interval_by_label: dict[str, tuple[float, float] | None] = field(default_factory=dict)
    ranking: list[RankedImage] = field(default_factory=list, repr=False)
    representations: Arrays = field(repr=False, compare=False)
    _metric: Metric = field(default=ACCURACY, repr=False, compare=False)
    _details: Details | None = field(default=None, repr=False, compare=False)

    @property
    def accuracy(self) -> float:
        """`value` for a classifier, and NaN for a segmenter."""
        return self.value if self.metric == "accuracy" else math.nan

    def __str__(self) -> str:
        warnings = (f"Warning: {each.message}" for each in self.warnings)
        headline = f"Estimated {self._metric.title} {summary(self)}"
        return "\n".join([headline, *(f"  {line}" for line in _label_lines(self)), *warnings])

    def _repr_html_(self) -> str:
        lines = [*_label_lines(self), *(f"Warning: {each.message}" for each in self.warnings)]
        rows = "".join(
            f"<tr><td>{escape(name)}</td><td>{self._metric.shown(value)}</td></tr>"
            for name, value in self.by_method.items()
        )
        return (
            f"<p><b>Estimated {self._metric.title}</b> {summary(self)}</p>"
            + "".join(f"<p>{escape(line)}</p>" for line in lines)
            + f"<details><summary>Every method</summary><table>{rows}</table></details>"
        )


def summary(result: Estimate) -> str:
    labels = f", {result.labels:,} of them labelled" if result.labels else ""
    return f"{with_interval(result)} ({counted(result.images, result.subjects)}{labels})"


def counted(images: int, subjects: int | None) -> str:
    of_subjects = f" of {subjects:,} subject{'s' * (subjects > 1)}" if subjects else ""
    return f"{images:,} image{'s' * (images != 1)}{of_subjects}"


def with_interval(result: Estimate) -> str:
    bounds = f", 90% interval {result._metric.shown_range(result.interval)}" if result.interval else ""
    return f"{result._metric.shown(result.value)}{bounds}"


def label_rows(result: Estimate) -> Rows:
    rows = (
        [label, result._metric.shown(value), result._metric.shown_range(result.interval_by_label[label])]
        for label, value in result.by_label.items()
    )
    return [["Label", result._metric.title.capitalize(), "90% interval"], *rows]


def _label_lines(result: Estimate) -> list[str]:
    return [f"{label}: {value} ({bounds})" for label, value, bounds in label_rows(result)[1:]]
