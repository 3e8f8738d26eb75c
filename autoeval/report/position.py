"""The chart of where targets sit among the sample sets."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure

from autoeval.evaluator.result import Estimate
from autoeval.metaset.table import Table, mean_over_labels
from autoeval.metrics.base import Metric
from autoeval.report.figures import axis_for


def position_chart(metaset: Table, results: Sequence[Estimate], metric: Metric) -> bytes:
    """Draws the chart as a PNG. Targets are shown by number, and their names are in the report's text."""
    figure = Figure(figsize=(5.6, 3.5), layout="constrained")
    axes = figure.add_subplot()
    distances, (title, unit) = metaset.columns["fd"].ravel(), axis_for(metric)
    axes.scatter(
        distances, unit * mean_over_labels(metaset), 8, "#0072B2", alpha=0.3, lw=0, label="Sample sets"
    )
    for number, result in enumerate(results, start=1):
        place = float(result.representations["fd"][0]), unit * result.value
        label = "Estimate and interval" if number == 1 else None
        low, high = result.interval or (0, 1)
        axes.vlines(place[0], unit * low, unit * high, "#D55E00", lw=2)
        axes.scatter(
            *place, 130 if len(results) > 1 else 60, "#D55E00", edgecolors="w", label=label, zorder=3
        )
        if len(results) > 1:
            axes.text(
                *place, str(number), color="w", size=7, weight="bold", ha="center", va="center_baseline"
            )
    axes.set(xlabel="Distance from the clean data (Fréchet)", ylabel=title, ylim=(-0.02 * unit, 1.04 * unit))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside upper center", ncols=2)
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=200)
    return file.getvalue()
