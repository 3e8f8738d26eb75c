"""The `Estimate` type, and how it is printed."""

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
    """One image in a segmenter's `Estimate.ranking`.

    Attributes:
        image: The image's name.
        number: The image's index in the target.
        dice: The estimated Dice of the image's worst label. An image with nothing to find counts as right.
    """

    image: str
    number: int
    dice: float


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """The estimated accuracy or Dice on one target. Both run from 0 to 1.

    Attributes:
        value: The estimate, which equals `by_method[method]`. For a segmenter, it is the mean over the
            labels, as are the intervals and `by_method`.
        metric: What is estimated: "accuracy" or "dice".
        method: The estimator behind `value`. It is the evaluator's `method`, or "with_labels" if a few labels
            were given.
        interval: The 90% interval of `value`, as (low, high). It is None from `estimate_from_outputs`.
        warnings: Reasons to be careful with this estimate. Each has a stable `code` and a `message`.
        by_method: Every estimator's value, by name.
        interval_by_method: Every estimator's 90% interval, by name. It is None for one that has none, such as
            any but `method` in an evaluator from an earlier release.
        images: How many images were read.
        labels: How many of the target's labels went into `value` and `interval`.
        subjects: How many subjects the images show, if the target records them or `groups` gives them.
        class_mix: For a classifier, the share of each class that the estimate assumed or estimated.
        unknown_share: The share of the images that seem to belong to none of the classes. They count as
            wrong. It is None without an encoder. Under a strong shift, most such images go unnoticed.
        by_label: For a segmenter, each label's total Dice. It is NaN for a label that too few annotated
            images have.
        interval_by_label: For a segmenter, each label's 90% interval. It is None where `by_label` is NaN.
        ranking: For a segmenter, every image, with the likeliest to be wrong first.
        representations: The target's label-free summaries, as an array for each representation.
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
    class_mix: dict[str, float] = field(default_factory=dict, repr=False)
    unknown_share: float | None = None
    interval_by_method: dict[str, tuple[float, float] | None] = field(default_factory=dict, repr=False)
    by_label: dict[str, float] = field(default_factory=dict)
    interval_by_label: dict[str, tuple[float, float] | None] = field(default_factory=dict)
    ranking: list[RankedImage] = field(default_factory=list, repr=False)
    representations: Arrays = field(repr=False, compare=False)
    _metric: Metric = field(default=ACCURACY, repr=False, compare=False)
    _details: Details | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        known = {self.method: self.interval} | self.interval_by_method
        object.__setattr__(self, "interval_by_method", {name: known.get(name) for name in self.by_method})

    @property
    def accuracy(self) -> float:
        """The same as `value` for a classifier, and NaN for a segmenter."""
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
