"""The `Metric` type, and the `Scorer` that counts what a metric needs."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Shaped

from autoeval.core.text_tables import points
from autoeval.models.outputs import Outputs

# The true positives, false positives and false negatives of each class, in that order.
Counts = Float[np.ndarray, "*sets classes 3"]


@dataclass(frozen=True)
class Metric:
    """A score from 0 to 1 that is a function of summed counts. To add one, see `metrics/builtin.py`.

    Attributes:
        name: Its name in results and files.
        title: Its name in sentences.
        of_counts: Computes the score from the counts. It returns NaN where the score is undefined.
        by_class: Whether `of_counts` gives a value for each class. Each is then estimated on its own.
        percent: Whether it is shown as a percentage.
    """

    name: str
    title: str
    of_counts: Callable[[Counts], Float[np.ndarray, "..."]]
    _: KW_ONLY
    by_class: bool = False
    percent: bool = True

    def shown(self, value: float, extra_digits: int = 0) -> str:
        if math.isnan(value):
            return "-"
        return f"{value:.{1 + extra_digits}%}" if self.percent else f"{value:.{3 + extra_digits}f}"

    def rounded(self, value: float, exactly: bool = False) -> str:
        """Formats a value for a sentence. `exactly` is for a limit that the user typed."""
        if exactly:
            return f"{100 * value:g}%" if self.percent else f"{value:g}"
        return self.shown(value, -1 if value < 0.99 else 0)

    def shown_range(self, bounds: tuple[float, float] | None) -> str:
        return " to ".join(map(self.shown, bounds)) if bounds else "-"

    def in_a_table(self, value: float) -> str:
        """Formats a value without a percent sign, which belongs in the column's title."""
        return points(value) if self.percent else self.shown(value)


@dataclass(frozen=True)
class Scorer:
    """Scores a model's outputs against labels. `count` and `hits` run under `jit`.

    Attributes:
        count: Returns each image's counts, from a batch's outputs and labels.
        hits: Reduces each image's counts to what the meta-set keeps in `Table.hits`.
    """

    metric: Metric
    count: Callable[[Outputs, Any], Float[Array, "b classes 3"]]
    hits: Callable[[Float[Array, "b classes 3"]], Shaped[Array, " b ..."]] = lambda counts: counts
