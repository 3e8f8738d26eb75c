"""Stores a study's results as one long table, and renders that as a page, as CSV and as LaTeX.

`python -m experiments.render FOLDER...` renders stored results again.
"""

import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas
import typer
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas import DataFrame, Series
from scipy import stats

from experiments.tables import Table, title_of

# One row of the long table. Its `kind` says what was measured, such as "estimate" or "fit".
Record = dict[str, Any]
DATA = "results.csv"
DEFAULT = "ensemble"
# These columns are text, even if a user's folders have numbers for names.
_NAMES = ["collection", "source", "target", "method", "warnings"]
_TRUTH_VALUES = {"True": "1", "False": "0"}
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9")
MARKERS = "o^xsDv"


@dataclass(frozen=True)
class Results:
    """A study's long table. `settings` has its `study`, `preset`, `commit`, `machine` and sizes."""

    settings: dict[str, Any]
    table: DataFrame

    def of(self, kind: str, **wanted: Any) -> DataFrame:
        """Selects the rows of one kind. Columns of whole numbers become integers."""
        rows = where(self.table, kind=kind, **wanted)
        whole = [name for name, column in rows.select_dtypes(float).items() if (column % 1 == 0).all()]
        return rows.astype(dict.fromkeys(whole, int))

    def write(self, path: Path) -> None:
        """Writes CSV, after a comment line for each setting."""
        header = "".join(f"# {name}: {json.dumps(value)}\n" for name, value in self.settings.items())
        rows = self.table.to_csv(index=False, lineterminator="\n", float_format=_shortest)
        write_text(path, header + rows)


def _shortest(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def read_results(path: Path) -> Results:
    """Opens a results.csv, or a results.json of release 0.1."""
    text = path.read_text("utf-8")
    if path.suffix == ".json":
        return _from_json(json.loads(text))
    header = re.findall(r"^# (\w+): (.*)\n", text.partition("\nkind,")[0] + "\n", re.MULTILINE)
    table = pandas.read_csv(
        io.StringIO(text), skiprows=len(header), dtype=object, keep_default_na=False, na_values=[""]
    )
    for name in table.columns.difference(_NAMES):
        # Python's `float` reads every digit back, which older versions of pandas do not.
        with suppress(ValueError):
            table[name] = (
                table[name].map(lambda cell: float(_TRUTH_VALUES.get(str(cell), str(cell)))).astype(float)
            )
    return Results({name: json.loads(value) for name, value in header}, table)


def _from_json(stored: dict[str, Any]) -> Results:
    """The speed benchmark's parts become rows, since a run can add to them. All else stays in `settings`."""
    parts = stored.pop("parts", {})
    rows = [row for part, works in parts.items() for row in timing_rows(part, works)]
    return Results(stored, DataFrame(rows))


def timing_rows(part: str, works: dict[str, dict[str, Record]]) -> Iterator[Record]:
    """Flattens one part of the speed benchmark, whose figures are by work and then by side."""
    for work, sides in works.items():
        for side, figures in sides.items():
            row = {"kind": part, "work": work, "side": side, **figures}
            differences = row.pop("difference", {})
            yield row | {f"difference in {unit}": value for unit, value in differences.items()}


def write_text(path: Path, text: str) -> None:
    """Replaces a file in one step, so that a stopped run leaves no half of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.unfinished")
    unfinished.write_text(text, "utf-8", newline="\n")
    unfinished.replace(path)


class Plot(NamedTuple):
    file: str
    caption: str
    draw: Callable[[], Figure]

    def markdown(self) -> str:
        return f"![{self.caption}]({self.file})"


Page = Iterator[str | Table | Plot]


def parts_of(results: Results) -> Page:
    settings = results.settings
    study = import_module(f"experiments.{settings['study']}")
    yield f"# {study.TITLE}, preset `{settings['preset']}`"
    if missing := settings.get("missing"):
        yield f"Left out, since they were not there: {', '.join(missing)}."
    yield from study.page(results)
    yield f"Run at commit {settings['commit']} on {settings['machine']}. [The data]({DATA}) has every figure."


def markdown(parts: Iterable[str | Table | Plot]) -> str:
    return "\n\n".join(part if isinstance(part, str) else part.markdown() for part in parts) + "\n"


def render(folders: list[Path]) -> None:
    """Turns each folder's results.csv into results.md, its plots, and tables/NAME.csv and .tex."""
    for folder in folders:
        parts = list(parts_of(read_results(folder / DATA)))
        for part in parts:
            if isinstance(part, Table):
                name = re.sub(r"\W+", "_", part.name.lower()).strip("_")
                write_text(folder / "tables" / f"{name}.csv", part.csv())
                write_text(folder / "tables" / f"{name}.tex", part.latex())
            elif isinstance(part, Plot):
                part.draw().savefig(folder / part.file, dpi=120)
        write_text(folder / "results.md", markdown(parts))


# Cells and statistics. A row of the kind "estimate" has a `seed`, `target`, `method`, `truth` and `estimate`,
# and its interval's `low` and `high`.


def where(rows: DataFrame, **wanted: Any) -> DataFrame:
    for column, value in wanted.items():
        rows = rows[rows[column].isin(value if isinstance(value, list) else [value])]
    return rows


def groups(rows: DataFrame, by: str | list[str]) -> list[tuple[Any, DataFrame]]:
    """Groups rows, in the order in which the groups first appear."""
    return list(rows.groupby(by, sort=False))


def number(value: float, form: str) -> str:
    return "-" if math.isnan(value) else format(value, form)


def points(share: float) -> str:
    return number(100 * share, ".2f")


def spread(values: Any, scale: float = 100, form: str = ".2f") -> str:
    """Formats the mean and, for several seeds, the sample standard deviation."""
    values = scale * Series(values, dtype=float)
    mean, deviation = values.mean(skipna=False), values.std(skipna=False)
    return number(mean, form) + ("" if math.isnan(deviation) else f" ± {deviation:{form}}")


def with_interval(row: Any) -> str:
    bounds = "" if math.isnan(row.low) else f" ({100 * row.low:.0f} to {100 * row.high:.0f})"
    return f"{100 * row.estimate:.1f}{bounds}"


def beside_truth(row: Any) -> str:
    return f"{100 * row.truth:.1f}; {with_interval(row)}"


def warning_codes(rows: DataFrame) -> str:
    return ", ".join(sorted(set(" ".join(rows.warnings.dropna()).split())))


def seed_titles(rows: DataFrame) -> list[str]:
    return [f"Seed {seed}" for seed in rows.seed.unique()]


def errors(rows: DataFrame) -> Series:
    return (rows.estimate - rows.truth).abs()


def rmse(rows: DataFrame) -> float:
    return (errors(rows) ** 2).mean() ** 0.5


def coverage(rows: DataFrame) -> float:
    return rows.truth.between(rows.low, rows.high)[rows.low.notna()].mean()


def width(rows: DataFrame) -> float:
    return (rows.high - rows.low).mean()


def spearman(values: Any, truth: Any) -> float:
    """Spearman's rank correlation, or NaN if either side is constant."""
    return float(stats.spearmanr(values, truth).statistic) if np.ptp(values) and np.ptp(truth) else math.nan


def rank_correlation(rows: DataFrame) -> float:
    return spearman(rows.estimate, rows.truth)


def r_squared(rows: DataFrame) -> float:
    """The square of Pearson's correlation between estimates and truth, or NaN if either is constant."""
    return rows.estimate.corr(rows.truth) ** 2 if np.ptp(rows.estimate) and np.ptp(rows.truth) else math.nan


def by_seed(rows: DataFrame, figure: Callable[[DataFrame], float] = rmse, **wanted: Any) -> Series:
    return Series({seed: figure(run) for seed, run in groups(where(rows, **wanted), "seed")}, dtype=float)


def best_first(rows: DataFrame) -> list[str]:
    """Sorts the methods by their mean RMSE. A method that lacks some of the cases is left out."""
    counts = rows.groupby("method", sort=False).size()
    return sorted(counts.index[counts == counts.max()], key=lambda name: by_seed(rows, method=name).mean())


PAIRED = (
    "Each figure is over the targets, with its standard deviation if there are several seeds. The last "
    "column has a paired 90% interval, which takes the targets for independent samples:"
)


def paired_table(name: str, rows: DataFrame) -> Table:
    """Tabulates each method's errors, and its difference from the default, as `autoeval.compare` does."""
    header = ["Method", "RMSE", "Mean error", "Rank correlation", "R²", "Coverage, %", "Width"]
    cells = []
    for method in best_first(rows):
        own = where(rows, method=method)
        cells.append(
            [
                method,
                spread(by_seed(own)),
                spread(by_seed(own, lambda run: errors(run).mean())),
                spread(by_seed(own, rank_correlation), 1, ".3f"),
                spread(by_seed(own, r_squared), 1, ".3f"),
                spread(by_seed(own, coverage), form=".0f"),
                spread(by_seed(own, width)),
                "" if method == DEFAULT else _paired_difference(own, where(rows, method=DEFAULT)),
            ]
        )
    return Table(name, [*header, f"RMSE minus {title_of(DEFAULT)}'s"], cells)


def _paired_difference(rows: DataFrame, others: DataFrame) -> str:
    """A difference of RMSEs is that of the mean squares, divided by the sum of the RMSEs.

    The interval is Welch's for that mean, with the targets and the seeds as two independent samples.
    """
    squares = [np.array([errors(run) ** 2 for _, run in groups(side, "seed")]) for side in (rows, others)]
    total = sum(np.sqrt(side.mean(axis=1, keepdims=True)) for side in squares)
    terms = (squares[0] - squares[1]) / np.maximum(total, 1e-12)
    samples = [means for means in (terms.mean(axis=0), terms.mean(axis=1)) if len(means) > 1]
    value, variances = terms.mean(), np.array([means.var(ddof=1) / len(means) for means in samples])
    if terms.shape[1] < 2 or not variances.any():
        return points(value)
    freedom = variances.sum() ** 2 / np.sum(variances**2 / [len(means) - 1 for means in samples])
    half = stats.t.ppf(0.95, freedom) * np.sqrt(variances.sum())
    return f"{points(value)} ({points(value - half)} to {points(value + half)})"


def panels(count: int, size: tuple[float, float], **shared: Any) -> tuple[Figure, list[Axes]]:
    """Makes a figure with a row of panels, each of this size in inches."""
    figure = Figure(figsize=(count * size[0], size[1]), layout="constrained")
    figure.subplots(1, count, **shared)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, figure.axes


def estimated_against_true(rows: DataFrame, by: str, own_methods: Sequence[str]) -> Plot:
    """Plots the default with its intervals beside other methods, in a panel for each value of `by`."""

    def draw() -> Figure:
        figure, row_of_axes = panels(rows[by].nunique(), (4.6, 4.9))
        for axes, (title, cases) in zip(row_of_axes, groups(rows, by), strict=True):
            default = where(cases, method=DEFAULT)
            axes.axline((0, 0), slope=1, color="black", linewidth=0.8)
            axes.vlines(100 * default.truth, 100 * default.low, 100 * default.high, COLOURS[0], alpha=0.35)
            for place, method in enumerate([DEFAULT, "cot", "atc_mc", *own_methods]):
                own, style = where(cases, method=method), place % len(COLOURS)
                label = title_of(method) + ", 90% interval" * (method == DEFAULT)
                axes.scatter(
                    100 * own.truth,
                    100 * own.estimate,
                    18,
                    COLOURS[style],
                    marker=MARKERS[style],
                    label=label,
                )
            axes.set(xlabel="True accuracy, %", ylabel="Estimate, %", xlim=(0, 100), ylim=(0, 100))
            axes.set_title(title, parse_math=False)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
        return figure

    return Plot("estimated_against_true.png", "Estimated against true accuracy", draw)


if __name__ == "__main__":
    # The studies' tables are instances of the imported module's classes, and not of this copy's.
    typer.run(import_module("experiments.render").render)
