"""The charts. They use matplotlib's objects, and not pyplot, so they need no display."""

import io
import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays, PathLike, atomic_path
from autoeval.data.images import Images
from autoeval.data.preprocessing import checked_masks
from autoeval.evaluator.alerts import Outcome
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.results import Estimate
from autoeval.io.sources import Backgrounds
from autoeval.metaset.summarise import sharing_programs
from autoeval.metaset.table import Table, mean_over_labels
from autoeval.methods.builtin import joined
from autoeval.methods.references import title_of
from autoeval.metrics.errors import MethodErrors, spearman
from autoeval.metrics.metric import ACCURACY, Metric, Scale
from autoeval.shifts.plan import renumbered
from autoeval.shifts.recipe import as_recipe
from autoeval.shifts.sampler import SeedImages, make_sampler
from autoeval.tasks.choice import TASKS

# Okabe and Ito's colours, which colour-blind readers can tell apart, each with a marker.
STYLES = list(
    zip(["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000", "#56B4E9"], "oDs^vPX", strict=True)
)


def axis_for(metric: Scale) -> tuple[str, int]:
    """Returns the title of the metric's axis, and the factor that values are multiplied by on it."""
    title = metric.heading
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


_BLUE, _RED, _GREEN = "#0072B2", "#D55E00", "#009E73"
_MOST_TICKS, _LONGEST_TICK, _LONGEST_TITLE = 6, 12, 36


def timeline_chart(outcomes: Sequence[Outcome]) -> bytes:
    """Draws the chart as a PNG."""
    figure = Figure(figsize=(5.6, 2.9), layout="constrained")
    axes, (title, unit) = figure.add_subplot(), axis_for(outcomes[0].result._metric)
    places = np.arange(1, len(outcomes) + 1)
    values = unit * np.array([outcome.result.value for outcome in outcomes])
    low, high = unit * np.array([outcome.result.interval or (0, 1) for outcome in outcomes]).T
    size = np.clip(250 / len(outcomes), 2, 6)
    axes.bar(places, high - low, 0.6 if len(outcomes) < 60 else 1, low, color="#b9d9ee", label="90% interval")
    axes.plot(places, values, "o-", color=_BLUE, ms=0.7 * size, lw=1.2, label="Estimate")
    axes.axhline(unit * outcomes[0].baseline.validation, color="#1b1f24", lw=1, label="Validation")
    if outcomes[0].fail_under:
        axes.axhline(unit * outcomes[0].fail_under, color=_RED, lw=1, ls="--", label="Required")
    if (alerts := np.array([outcome.is_alert for outcome in outcomes])).any():
        axes.plot(places[alerts], values[alerts], "v", color=_RED, ms=1.5 * size, label="Alert")
    truths = [
        (place, outcome.truth) for place, outcome in zip(places, outcomes, strict=True) if outcome.truth
    ]
    for number, (place, truth) in enumerate(truths):
        if truth.interval:
            axes.vlines(place, unit * truth.interval[0], unit * truth.interval[1], _GREEN, lw=1.2)
        style: dict[str, Any] = {"color": _GREEN, "mew": 1.6, "label": None if number else "With labels"}
        axes.plot(place, unit * truth.value, "x", ms=1.2 * size, **style)
    axes.use_sticky_edges = False
    # A class's name may be long, or have letters that the chart's font lacks.
    is_plain = title.isascii() and title.isprintable() and len(title) <= _LONGEST_TITLE
    axes.set_ylabel(title if is_plain else "Estimate" + ", %" * (unit > 1), parse_math=False)
    axes.set(xlim=(0.3, len(outcomes) + 0.7), ymargin=0.08)
    _label_places(axes, [outcome.name for outcome in outcomes])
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
    axes.set_xticks(shown + 1, [names[method] for method in shown], fontsize=8, parse_math=False)


Targets = Mapping[str, tuple[Arrays, float]]

_PANELS_ACROSS = 3


def plot_scatter(metaset: Table, targets: Targets, metric: Metric = ACCURACY) -> Figure:
    """Draws a panel for the Fréchet distance, and for each single-number representation of the user's.

    Targets are drawn at their true accuracy.
    """
    built_in = joined(task.every_method() for task in TASKS.values())
    others = {representation.name for representation in built_in.representations} - {"fd"}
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


_METHODS_ACROSS = 4
_PANEL_INCHES = 3.1


def plot_estimates(errors: MethodErrors, targets: Sequence[str], metric: Metric) -> Figure:
    """A point is one seed's estimate for a target, and its bar is the 90% interval."""
    across = min(len(errors.estimates), _METHODS_ACROSS)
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
        unit * array for array in (errors.truth, errors.estimates[method], errors.intervals[method])
    )
    axes.axline((0, 0), slope=1, color="grey", linewidth=0.8)
    for target in range(count):
        colour, marker = STYLES[target if count <= len(STYLES) else 0]
        axes.vlines(truth[:, target], *bounds[:, target].T, color=colour, alpha=0.5, linewidth=1.2)
        axes.plot(truth[:, target], estimates[:, target], marker, color=colour, markersize=5, clip_on=False)
    error = metric.in_a_table(float(np.mean(errors.by_seed(method)["rmse"])))
    axes.set_title(f"{title_of(method)}\nRMSE {error}", fontsize=10, parse_math=False)
    axes.set(xlim=(0, unit), ylim=(0, unit))
    axes.spines[["top", "right"]].set_visible(False)


_SETS = 12
_IMAGES = 14


def save_sheet(
    evaluator: Evaluator,
    seed_images: Images,
    labels: np.ndarray,
    backgrounds: Backgrounds,
    path: PathLike,
    masks: Any = None,
) -> None:
    """Saves the first images of some sets, which are evenly spaced from the easiest to the hardest."""
    metaset, settings = evaluator.metaset, evaluator.settings
    convert, recipe = evaluator._state.model.preprocessing, as_recipe(settings["recipe"])
    masks = None if masks is None else checked_masks(masks, seed_images, convert)
    sampler = make_sampler(
        recipe, SeedImages(convert(seed_images), renumbered(labels), masks), backgrounds, settings["seed"]
    )
    sampler = sharing_programs(sampler, evaluator._state.models, settings["set_size"])
    ranks = np.linspace(0, len(metaset) - 1, min(_SETS, len(metaset))).round().astype(int)
    rows = np.argsort(-metaset.accuracy, kind="stable")[ranks]
    figure = Figure(figsize=(9.6, 0.55 * len(rows) + 0.45))
    figure.subplots_adjust(0.26, 0.01, 0.995, 1 - 0.4 / figure.get_figheight(), hspace=0.1)
    figure.suptitle("Sample sets, from the easiest to the hardest")
    for axes, row in zip(figure.subplots(len(rows), squeeze=False)[:, 0], rows, strict=True):
        drawn = sampler.draw(int(metaset.numbers[row]), _IMAGES, with_masks=False)
        framed = np.pad(drawn.images, ((0, 0), (0, 0), (1, 1), (0, 0)), constant_values=1)
        axes.imshow(np.hstack(list(framed)), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        label = (
            f"Set {metaset.numbers[row]}: {metaset.accuracy[row]:.1%} right\n{fill(', '.join(drawn.ops), 40)}"
        )
        axes.set_ylabel(label, rotation=0, ha="right", va="center", fontsize=8, parse_math=False)
        axes.set(xticks=[], yticks=[], frame_on=False)
    save_figure(figure, path)
