"""Errors on the real test sets under two groups of transformations that no sample set has."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from pandas import DataFrame

import autoeval
from experiments import common, held_out, settings
from experiments.common import PAPER_METHODS, Preset, Workspace, compare, estimate_rows
from experiments.render import (
    COLOURS,
    DEFAULT,
    Page,
    Plot,
    Record,
    Results,
    best_first,
    by_seed,
    errors,
    groups,
    panels,
    points,
    seed_titles,
    spread,
    where,
)
from experiments.settings import Setting
from experiments.tables import Table

TITLE = "Robustness"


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
    workspace.finish("robustness", rows, held_out=sorted(held_out.HELD_OUT), missing=missing)


def _study(setting: Setting) -> Iterator[Record]:
    targets = held_out.with_transformed(setting.targets)
    recipe = held_out.without_held_out(settings.default_recipe(setting))
    for seed in setting.sizes.seeds:
        paper, default = setting.paper(seed), setting.default(seed, recipe=recipe)
        evaluator = autoeval.fit_estimators(default, intervals=False)
        others = [method for method in evaluator.validation_rmse if method not in PAPER_METHODS]
        yield from estimate_rows(compare(evaluator, targets, others))
        yield from estimate_rows(compare(autoeval.fit_estimators(paper), targets, PAPER_METHODS))
    yield setting.row(paper, default)


def page(results: Results) -> Page:
    yield (
        "-A is cutout with shear, and -B is equalising with a change of colour temperature. Neither a "
        f"sample set nor the companion has any of: {', '.join(results.settings['held_out'])}. Errors are in "
        "points: the mean over the seeds, ± their standard deviation. In the plots, dots are seeds."
    )
    for name, rows in groups(results.of("estimate"), "setting"):
        rows = rows.assign(group=("group " + rows.target.str.extract(r"-([AB])$")[0]).fillna("plain"))
        transformed, by_group = rows[rows.group != "plain"], dict(groups(rows, "group"))
        methods, targets = best_first(transformed), dict(groups(rows, "target"))
        yield f"## {name.capitalize()}"
        yield settings.describe(results, setting=name)
        cells = [
            [
                method,
                *(spread(by_seed(part, method=method)) for part in (*by_group.values(), transformed)),
                *map(points, by_seed(transformed, method=method)),
            ]
            for method in methods
        ]
        yield Table(f"{name} rmse", ["RMSE", *by_group, "Both groups", *seed_titles(rows)], cells)
        yield Plot(f"{name}_errors.png", "Each method's absolute error", partial(_plot, by_group, methods))
        yield "True accuracy, and each method's absolute error:"
        cells = [["true", *(points(where(own, method=DEFAULT).truth.mean()) for own in targets.values())]]
        cells += [
            [method, *(points(errors(where(own, method=method)).mean()) for own in targets.values())]
            for method in methods
        ]
        yield Table(f"{name} errors", ["Method", *targets], cells)


def _plot(by_group: dict[str, DataFrame], methods: list[str]) -> Figure:
    domains = by_group["plain"].target.unique()
    figure, row_of_axes = panels(len(domains), (3.8, 1.2 + 0.36 * len(methods)), sharex=True, sharey=True)
    for place, (group, rows) in enumerate(by_group.items()):
        heights = np.arange(len(methods)) + 0.27 * (place - 1)
        for axes, (_, cases) in zip(row_of_axes, groups(rows, "target"), strict=True):
            by_method = 100 * np.array([by_seed(cases, method=method) for method in methods])
            axes.barh(heights, by_method.mean(axis=1), 0.27, color=COLOURS[place], label=group)
            axes.plot(by_method, heights, "k.", markersize=2.5)
    for axes, domain in zip(row_of_axes, domains, strict=True):
        axes.set(title=domain, xlabel="Absolute error, points", ylim=(len(methods) - 0.4, -0.6))
        axes.set_yticks(range(len(methods)), methods)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False)
    return figure


if __name__ == "__main__":
    common.run(main)
