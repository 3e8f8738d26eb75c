"""The chart of estimates over time."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from autoeval.evaluator.outcome import Outcome
from autoeval.report.figures import axis_for

_BLUE, _RED, _GREEN = "#0072B2", "#D55E00", "#009E73"
_MOST_TICKS, _LONGEST_TICK = 6, 12


def timeline_chart(outcomes: Sequence[Outcome]) -> bytes:
    """Draws the chart as a PNG."""
    figure = Figure(figsize=(5.6, 2.9), layout="constrained")
    axes, (title, unit) = figure.add_subplot(), axis_for(outcomes[0].result._metric)
    places = np.arange(1, len(outcomes) + 1)
    values = unit * np.array([each.result.value for each in outcomes])
    low, high = unit * np.array([each.result.interval or (0, 1) for each in outcomes]).T
    size = np.clip(250 / len(outcomes), 2, 6)
    axes.bar(places, high - low, 0.6 if len(outcomes) < 60 else 1, low, color="#b9d9ee", label="90% interval")
    axes.plot(places, values, "o-", color=_BLUE, ms=0.7 * size, lw=1.2, label="Estimate")
    axes.axhline(unit * outcomes[0].baseline.validation, color="#1b1f24", lw=1, label="Validation")
    if outcomes[0].fail_under:
        axes.axhline(unit * outcomes[0].fail_under, color=_RED, lw=1, ls="--", label="Required")
    if (alerts := np.array([each.is_alert for each in outcomes])).any():
        axes.plot(places[alerts], values[alerts], "v", color=_RED, ms=1.5 * size, label="Alert")
    truths = [(place, each.truth) for place, each in zip(places, outcomes, strict=True) if each.truth]
    for number, (place, truth) in enumerate(truths):
        if truth.interval:
            axes.vlines(place, unit * truth.interval[0], unit * truth.interval[1], _GREEN, lw=1.2)
        style: dict[str, Any] = {"color": _GREEN, "mew": 1.6, "label": None if number else "With labels"}
        axes.plot(place, unit * truth.value, "x", ms=1.2 * size, **style)
    axes.use_sticky_edges = False
    axes.set(ylabel=title, xlim=(0.3, len(outcomes) + 0.7), ymargin=0.08)
    _label_places(axes, [each.name for each in outcomes])
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside upper center", ncols=3, fontsize=9)
    figure.savefig(file := io.BytesIO(), format="png", dpi=200)
    return file.getvalue()


def _label_places(axes: Any, names: Sequence[str]) -> None:
    """Names that are long, or that the chart's font may lack, give way to their numbers in the report."""
    if not all(name.isascii() and name.isprintable() and len(name) <= _LONGEST_TICK for name in names):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set_xlabel("Number in the table")
        return
    shown = np.arange(len(names) - 1, -1, -int(np.ceil(len(names) / _MOST_TICKS)))[::-1]
    axes.set_xticks(shown + 1, [names[each] for each in shown], fontsize=8, parse_math=False)
