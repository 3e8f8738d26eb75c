"""Helpers for figures. Figures use matplotlib's objects, and not pyplot, so they need no display."""

from pathlib import Path

from matplotlib.figure import Figure

from autoeval.core.errors import InputError
from autoeval.core.storage import PathLike, atomic_path
from autoeval.metrics.base import Metric

# Okabe and Ito's colours, which colour-blind readers can tell apart, each with a marker.
STYLES = list(
    zip(["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000", "#56B4E9"], "oDs^vPX", strict=True)
)


def axis_for(metric: Metric) -> tuple[str, int]:
    """Returns the title of the metric's axis, and the factor that values are multiplied by on it."""
    title = metric.title.capitalize()
    return (f"{title}, %", 100) if metric.percent else (title, 1)


def figure_format(path: PathLike) -> str:
    kind = Path(path).suffix[1:].lower()
    if kind not in ("png", "pdf", "svg"):
        raise InputError(f"A figure's file name must end in .png, .pdf or .svg; got {path}.")
    return kind


def save_figure(figure: Figure, path: PathLike) -> None:
    kind = figure_format(path)
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=120, format=kind)


def saved(figure: Figure, path: PathLike | None) -> Figure:
    """Saves the figure if there is a path, and returns it."""
    if path is not None:
        save_figure(figure, path)
    return figure
