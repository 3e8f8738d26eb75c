"""Scatter plots of accuracy against representations."""

import math
from collections.abc import Mapping
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from autoeval.core.storage import Arrays
from autoeval.metaset.table import Table, mean_over_labels
from autoeval.metrics.base import Metric
from autoeval.metrics.builtin import ACCURACY
from autoeval.metrics.error import spearman
from autoeval.report.figures import STYLES, axis_for
from autoeval.tasks.choice import TASKS
from autoeval.tasks.methods import joined

Targets = Mapping[str, tuple[Arrays, float]]

_PANELS_ACROSS = 3


def plot_scatter(metaset: Table, targets: Targets, metric: Metric = ACCURACY) -> Figure:
    """Draws a panel for the Fréchet distance, and for each single-number representation of the user's.

    Targets are drawn at their true accuracy.
    """
    built_in = joined(task.every_method() for task in TASKS.values())
    others = {each.name for each in built_in.representations} - {"fd"}
    names = [name for name, column in metaset.columns.items() if column[0].size == 1 and name not in others]
    across, down = min(len(names), _PANELS_ACROSS), math.ceil(len(names) / _PANELS_ACROSS)
    figure = Figure(figsize=(6.4 * across, 4.6 * down), layout="constrained")
    for index, name in enumerate(names, start=1):
        _scatter(figure.add_subplot(down, across, index), name, metaset, targets, metric)
    return figure


def _scatter(axes: Axes, name: str, metaset: Table, targets: Targets, metric: Metric) -> None:
    measured, (title, unit) = mean_over_labels(metaset), axis_for(metric)
    values, measured = metaset.columns[name].ravel()[~np.isnan(measured)], measured[~np.isnan(measured)]
    label = f"{len(metaset):,} sample sets"
    axes.scatter(values, unit * measured, s=9, color="#0072B2", alpha=0.35, linewidths=0, label=label)
    for (target, (row, truth)), (colour, marker) in zip(targets.items(), cycle(STYLES[1:])):
        label = f"{target} (true)"
        axes.scatter(row[name], unit * truth, s=70, color=colour, marker=marker, edgecolors="w", label=label)
    axes.set_title(f"Spearman's rho = {spearman(values, measured):.3f}")
    axes.set(xlabel="Fréchet distance" if name == "fd" else name, ylabel=title, ylim=(0, 1.02 * unit))
    axes.spines[["top", "right"]].set_visible(False)
    for text in axes.legend(frameon=False).get_texts():
        text.set_parse_math(False)
