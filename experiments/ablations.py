"""Error against the number and the size of the sample sets, for the paper's regressors and the default."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from pandas import DataFrame

import autoeval
from autoeval import MetaSet, Recipe
from experiments import common, settings
from experiments.common import Preset, Workspace, compare, estimate_rows
from experiments.render import (
    COLOURS,
    DEFAULT,
    MARKERS,
    Page,
    Plot,
    Record,
    Results,
    by_seed,
    groups,
    panels,
    points,
    seed_titles,
    spread,
    where,
)
from experiments.settings import Setting
from experiments.tables import Table

TITLE = "Ablations"
# The preset's number of sets, and their size, are divided by these.
_FEWER = (32, 16, 8, 4, 2, 1)
_SMALLER = {Preset.QUICK: (4,), Preset.CPU: (16, 4), Preset.PAPER: (32, 16, 8, 4, 2)}

_AXES = {"sets": "Sample sets", "set_size": "Images in a set"}


def main(
    data: common.DataOption,
    out: common.OutOption,
    preset: common.PresetOption = Preset.QUICK,
    setting: settings.NamesOption = None,
    seed: common.SeedsOption = None,
    work: common.WorkOption = None,
    parts: common.PartsOption = None,
) -> None:
    workspace = Workspace(out, preset, parts, work)
    rows, missing = settings.study_each(_study, setting, data, workspace, seed)
    workspace.finish("ablations", rows, missing=missing)


def _study(setting: Setting) -> Iterator[Record]:
    for seed in setting.sizes.seeds:
        paper, default = setting.paper(seed), setting.default(seed)
        yield from _ablate(setting, partial(setting.paper, seed), paper, ["linear", "mlp"])
        yield from _ablate(
            setting, partial(setting.default, seed), default, [DEFAULT, *setting.workspace.own_methods]
        )
    yield setting.row(paper, default)


def _ablate(
    setting: Setting, make: Callable[..., MetaSet], full: MetaSet, methods: list[str]
) -> Iterator[Record]:
    validation = full.to_pandas().query("set >= 0").validation
    sets, size = len(validation), full.settings["set_size"]

    def measure(metaset: MetaSet, axis: str, **sizes: int) -> list[Record]:
        built_in = [name for name in methods if name not in setting.workspace.own_methods]
        evaluator = autoeval.fit_estimators(metaset, only=built_in, intervals=False)
        return estimate_rows(compare(evaluator, setting.targets, methods), axis=axis, **sizes)

    whole = measure(full, "sets", sets=sets, set_size=size)
    yield from whole + [row | {"axis": "set_size"} for row in whole]
    # Fewer sets are the start of the stored meta-set.
    for divisor in (divisor for divisor in _FEWER if 4 <= sets // divisor < sets):
        fewer = make(sets=sets // divisor, validation_sets=max(1, sum(validation) // divisor))
        yield from measure(fewer, "sets", sets=sets // divisor, set_size=size)
    recipe = Recipe.from_dict(full.settings["recipe"])
    for smaller in sorted(
        {max(2, size // divisor) for divisor in _SMALLER[setting.workspace.preset]} - {size}
    ):
        yield from measure(
            make(recipe=recipe, sets=sets, set_size=smaller), "set_size", sets=sets, set_size=smaller
        )


def page(results: Results) -> Page:
    yield (
        "The RMSE in points on the real test sets, as the sets become fewer or smaller while the other stays "
        "as stated. The number of sets includes the validation sets. In the plots, a band spans the seeds."
    )
    for name, rows in groups(results.of("estimate"), "setting"):
        # For each axis, a row for each method and value, and a column for each seed.
        curves = {
            axis: where(rows, axis=axis)
            .groupby(["method", axis])[["seed", "truth", "estimate"]]
            .apply(by_seed)
            for axis in _AXES
        }
        yield f"## {name.capitalize()}"
        yield settings.describe(results, setting=name)
        yield Plot(
            f"{name}_ablations.png", "Error against the number of sets and their size", partial(_plot, curves)
        )
        for axis, curve in curves.items():
            cells = [[*key, spread(seeds), *map(points, seeds)] for key, seeds in curve.iterrows()]
            yield Table(
                f"{name} {axis}",
                ["Method", _AXES[axis], "Mean ± standard deviation", *seed_titles(rows)],
                cells,
            )


def _plot(curves: dict[str, DataFrame]) -> Figure:
    figure, row_of_axes = panels(2, (5, 4.2), sharey=True)
    for axes, (axis, by_method) in zip(row_of_axes, curves.items(), strict=True):
        for method, colour, marker in zip(by_method.index.unique("method"), cycle(COLOURS), cycle(MARKERS)):
            curve = 100 * by_method.loc[method]
            axes.plot(curve.mean(axis=1), marker=marker, color=colour, label=method)
            axes.fill_between(
                curve.index, curve.min(axis=1), curve.max(axis=1), color=colour, alpha=0.15, lw=0
            )
        axes.set(xlabel=_AXES[axis], xscale="log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:,.0f}", minor_formatter="")
    row_of_axes[0].set(ylabel="RMSE on the real test sets, points", ylim=(0, None))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False)
    return figure


if __name__ == "__main__":
    common.run(main)
