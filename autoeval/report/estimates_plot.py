"""Estimated against true values, with a panel for each method."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from autoeval.metrics.base import Metric
from autoeval.metrics.method_errors import MethodErrors
from autoeval.report.figures import STYLES, axis_for

_PANELS_ACROSS = 4
_PANEL_INCHES = 3.1


def plot_estimates(errors: MethodErrors, targets: Sequence[str], metric: Metric) -> Figure:
    """A point is one seed's estimate for a target, and its bar is the 90% interval."""
    across = min(len(errors.estimates), _PANELS_ACROSS)
    down, (title, _) = math.ceil(len(errors.estimates) / across), axis_for(metric)
    figure = Figure(figsize=(_PANEL_INCHES * across + 1.8, _PANEL_INCHES * down + 0.5), layout="constrained")
    for place, method in enumerate(errors.estimates, start=1):
        _panel(figure.add_subplot(down, across, place), errors, method, metric)
    figure.supxlabel(f"True {title[0].lower() + title[1:] if metric.percent else title}")
    figure.supylabel("Estimate and its 90% interval")
    if len(targets) <= len(STYLES):
        legend = figure.legend(figure.axes[0].lines[1:], targets, loc="outside right upper", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def _panel(axes: Axes, errors: MethodErrors, method: str, metric: Metric) -> None:
    unit, count = axis_for(metric)[1], errors.truth.shape[1]
    truth, estimates, bounds = (
        unit * each for each in (errors.truth, errors.estimates[method], errors.intervals[method])
    )
    axes.axline((0, 0), slope=1, color="grey", linewidth=0.8)
    for target in range(count):
        colour, marker = STYLES[target if count <= len(STYLES) else 0]
        axes.vlines(truth[:, target], *bounds[:, target].T, color=colour, alpha=0.5, linewidth=1.2)
        axes.plot(truth[:, target], estimates[:, target], marker, color=colour, markersize=5, clip_on=False)
    error = metric.in_a_table(float(np.mean(errors.by_seed(method)["rmse"])))
    axes.set_title(f"{method}\nRMSE {error}", fontsize=10, parse_math=False)
    axes.set(xlim=(0, unit), ylim=(0, unit))
    axes.spines[["top", "right"]].set_visible(False)
