"""Helpers for figures. Figures use matplotlib's objects, and not pyplot, so they need no display."""

from pathlib import Path

from matplotlib.figure import Figure

from autoeval.core.errors import InputError
from autoeval.core.storage import PathLike, atomic_path
from autoeval.metrics.base import Metric


def axis_for(metric: Metric) -> tuple[str, int]:
    """Returns the title of the metric's axis, and the factor that values are multiplied by on it."""
    title = metric.title.capitalize()
    return (f"{title}, %", 100) if metric.percent else (title, 1)


def save_figure(figure: Figure, path: PathLike) -> None:
    kind = Path(path).suffix[1:].lower()
    if kind not in ("png", "pdf", "svg"):
        raise InputError(f"A figure's file name must end in .png, .pdf or .svg; got {path}.")
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=120, format=kind)
