"""Error against the number and the size of the sample sets, for the paper's regressors and the default."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from autoeval.cli.running import new_app, run
from autoeval.core.cluster import join_cluster
from autoeval.core.tables import Rows, points
from autoeval.evaluator.config import set_numbers
from autoeval.evaluator.fit import Generated
from autoeval.metaset.table import select_rows
from autoeval.methods.builtin import DEFAULT
from autoeval.metrics.errors import with_spread
from autoeval.report.charts import STYLES, save_figure
from experiments import common, settings
from experiments.common import Preset
from experiments.estimates import estimates_from, rmse_over, truth_of
from experiments.pages import Page, Table
from experiments.settings import Sets, Setting
from experiments.workspace import Workspace

Study = dict[str, Any]

# The preset's number of sets, and their size, are divided by these.
_FEWER = (32, 16, 8, 4, 2, 1)
_SMALLER = {Preset.QUICK: (4,), Preset.CPU: (16, 4), Preset.PAPER: (32, 16, 8, 4, 2)}

_AXES = {"sets": "Sample sets", "set_size": "Images in a set"}

app = new_app()


@app.command(help=__doc__)
def main(
    data: common.DataOption,
    out: common.OutOption,
    preset: common.PresetOption = Preset.QUICK,
    setting: settings.NamesOption = None,
    seed: common.SeedsOption = None,
    work: common.WorkOption = None,
    parts: common.PartsOption = None,
) -> None:
    join_cluster()
    common.check_out(out)

    study = partial(_study, smaller=_SMALLER[preset])
    studies, left_out = settings.study_each(study, setting, data, Workspace(work or out, parts), preset, seed)
    for name, each in studies.items():
        _plot(each, out / f"{name}_ablations.png")
    results = {"preset": preset, "left_out": left_out, "settings": studies}
    common.write_results(out, results, _page(results))


def _study(setting: Setting, smaller: tuple[int, ...]) -> Study:
    records: list[Any] = []
    sets = {}
    for seed in setting.sizes.seeds:
        truth: dict[str, float] = {}
        for recipe, prepare, methods in (
            ("paper", setting.paper, ("linear", "mlp")),
            ("default", setting.default, (DEFAULT.name, *setting.workspace.own_methods)),
        ):
            generated = prepare(seed)
            full, truth = Sets.of(generated), truth or truth_of(generated, setting.targets)
            sets[recipe] = str(full)
            records += _records(setting, generated, methods, full, truth)
            for size in sorted({max(2, full.size // divisor) for divisor in smaller} - {full.size}):
                resized = prepare(seed, recipe=generated.settings.recipe, sets=full.count, set_size=size)
                records += _records(setting, resized, methods, full, truth)
    return {"records": records, "sets": sets}


def _records(
    setting: Setting, generated: Generated, methods: Sequence[str], full: Sets, truth: dict[str, float]
) -> Iterator[dict[str, Any]]:
    """Yields each method's error on a meta-set, and on parts of it if its sets have the full size."""
    seed, size, rows = generated.settings.seed, generated.settings.set_size, setting.rows(generated)
    estimators = [each for each in generated.methods.estimators if each.name in methods]
    for sets in _fewer(full) if size == full.size else [full]:
        kept = np.isin(generated.table.numbers, set_numbers(sets.count, sets.validation))
        varied = [axis for axis, held in zip(_AXES, (size == full.size, sets == full), strict=True) if held]
        case = {"seed": seed, "sets": sets.count, "set_size": size, "axes": varied, "truth": truth}
        by_method = estimates_from(select_rows(generated.table, kept), estimators, rows, seed)
        for method, estimates in by_method.items():
            error = rmse_over(list(truth), estimates, truth)
            yield {**case, "method": method, "rmse": error, "estimates": estimates}


def _fewer(full: Sets) -> list[Sets]:
    return [
        Sets(full.count // divisor, full.size, full.validation and full.validation // divisor)
        for divisor in _FEWER
        if full.count // divisor >= 4
    ]


def _curves(study: Study, axis: str) -> dict[str, dict[int, list[float]]]:
    """Groups the seeds' RMSEs by method, and then by the value on the axis."""
    curves: dict[str, dict[int, list[float]]] = {}
    for each in sorted(study["records"], key=lambda record: (record["method"], record[axis])):
        if axis in each["axes"]:
            curves.setdefault(each["method"], {}).setdefault(each[axis], []).append(each["rmse"])
    return curves


def _plot(study: Study, path: Path) -> None:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for axes, (axis, label) in zip(figure.subplots(1, 2, sharey=True), _AXES.items(), strict=True):
        for (method, curve), (colour, marker) in zip(_curves(study, axis).items(), cycle(STYLES)):
            errors = 100 * np.array(list(curve.values()))
            axes.plot(list(curve), errors.mean(axis=1), marker=marker, color=colour, label=method)
            axes.fill_between(
                list(curve), errors.min(axis=1), errors.max(axis=1), color=colour, alpha=0.15, lw=0
            )
        axes.set(xlabel=label, xscale="log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:,.0f}", minor_formatter="")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set(ylabel="RMSE on the real test sets, points", ylim=(0, None))
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False
    )
    save_figure(figure, path)


def _page(results: dict[str, Any]) -> Page:
    parts: list[str | Table] = [
        f"# Ablations, preset `{results['preset']}`",
        "The RMSE in points on the real test sets, as the sets become fewer or smaller while the other stays "
        "as stated. The number of sets includes the validation sets. In the plots, a band spans the seeds.",
        *results["left_out"],
    ]
    for name, study in results["settings"].items():
        parts += [f"## {name.capitalize()}", settings.described(study)]
        parts += [f"![Error against the number of sets and their size]({name}_ablations.png)"]
        parts += [Table(f"{name} {axis}", _rows(study, axis)) for axis in _AXES]
    return parts


def _rows(study: Study, axis: str) -> Rows:
    rows = [
        ["Method", _AXES[axis], "Mean ± standard deviation", *(f"Seed {seed}" for seed in study["seeds"])]
    ]
    for method, curve in _curves(study, axis).items():
        rows += [
            [method, str(value), with_spread(errors), *map(points, errors)] for value, errors in curve.items()
        ]
    return rows


if __name__ == "__main__":
    run(app, "python -m experiments.ablations")
