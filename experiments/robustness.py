"""Errors on the real test sets under two groups of transformations that no sample set has."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from autoeval.cli.running import new_app, run
from autoeval.core.cluster import join_cluster
from autoeval.core.tables import Rows, points
from autoeval.metrics.errors import with_spread
from autoeval.report.charts import save_figure
from experiments import common, held_out, settings
from experiments.common import Preset
from experiments.estimates import Estimates, best_first, errors_by_seed, estimates_from, truth_of
from experiments.pages import Page, Table
from experiments.settings import Sets, Setting
from experiments.workspace import Workspace

Study = dict[str, Any]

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
    studies, left_out = settings.study_each(
        _study, setting, data, Workspace(work or out, parts), preset, seed
    )
    for name, study in studies.items():
        _plot(study, out / f"{name}_errors.png")
    results = {
        "preset": preset,
        "held_out": sorted(held_out.HELD_OUT),
        "left_out": left_out,
        "settings": studies,
    }
    common.write_results(out, results, _page(results))


def _study(plain: Setting) -> Study:
    setting, runs = plain.transformed(), []
    reduced = held_out.without_held_out(setting.default_recipe)
    for seed in setting.sizes.seeds:
        methods: Estimates = {}
        ops = {}
        # The paper's methods come last, and so keep the estimates from their own recipe.
        default = setting.default(seed, recipe=reduced)
        for generated in (default, setting.paper(seed)):
            ops[generated.sampler.recipe.name] = held_out.require_unseen(generated.sampler.recipe)
            rows = setting.rows(generated)
            methods |= estimates_from(generated.table, generated.methods.estimators, rows, seed)
        runs.append(
            {"seed": seed, "ops": ops, "truth": truth_of(generated, setting.targets), "methods": methods}
        )
    groups = {"plain": list(plain.targets)}
    groups |= {
        f"group {each.name}": [f"{name}-{each.name}" for name in plain.targets] for each in held_out.GROUPS
    }
    sets = {"paper": str(setting.sizes.paper), "default": str(Sets.of(default))}
    return {"groups": groups, "runs": runs, "sets": sets}


def _transformed(study: Study) -> list[str]:
    return [name for group, names in study["groups"].items() if group != "plain" for name in names]


def _plot(study: Study, path: Path) -> None:
    methods, domains = best_first(study["runs"], _transformed(study)), study["groups"]["plain"]
    figure = Figure(figsize=(2.4 + 3 * len(domains), 1.2 + 0.36 * len(methods)), layout="constrained")
    panels = figure.subplots(1, len(domains), sharex=True, sharey=True, squeeze=False)[0]
    for index, axes in enumerate(panels):
        for place, (group, targets) in enumerate(study["groups"].items()):
            errors = 100 * np.array(
                [errors_by_seed(study["runs"], method, [targets[index]]) for method in methods]
            )
            heights = np.arange(len(methods)) + 0.27 * (place - 1)
            axes.barh(heights, errors.mean(axis=1), 0.27, color=common.COLOURS[place], label=group)
            axes.plot(errors, heights, "k.", markersize=2.5)
        axes.set(title=domains[index], xlabel="Absolute error, points", ylim=(len(methods) - 0.4, -0.6))
        axes.set_yticks(range(len(methods)), methods)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False)
    save_figure(figure, path)


def _page(results: dict[str, Any]) -> Page:
    parts: list[str | Table] = [
        f"# Robustness, preset `{results['preset']}`",
        "-A is cutout with shear, and -B is equalising with a change of colour temperature. The run checks "
        f"that neither a sample set nor the companion has any of: {', '.join(results['held_out'])}. Errors "
        "are in points: the mean over the seeds, ± their standard deviation. In the plots, dots are seeds.",
        *results["left_out"],
    ]
    for name, study in results["settings"].items():
        parts += [
            f"## {name.capitalize()}",
            settings.described(study),
            Table(f"{name} rmse", _rmse_rows(study)),
            f"![Each method's absolute error]({name}_errors.png)",
            "True accuracy, and each method's absolute error:",
            Table(f"{name} errors", _error_rows(study)),
        ]
    return parts


def _rmse_rows(study: Study) -> Rows:
    both, seeds = _transformed(study), [f"Seed {run['seed']}" for run in study["runs"]]
    rows = [["RMSE", *study["groups"], "Both groups", *seeds]]
    for method in best_first(study["runs"], _transformed(study)):
        means = (
            with_spread(errors_by_seed(study["runs"], method, names))
            for names in [*study["groups"].values(), both]
        )
        rows.append([method, *means, *map(points, errors_by_seed(study["runs"], method, both))])
    return rows


def _error_rows(study: Study) -> Rows:
    targets = list(study["runs"][0]["truth"])
    rows = [["Method", *targets]]
    rows.append(
        ["true", *(points(np.mean([run["truth"][name] for run in study["runs"]])) for name in targets)]
    )
    for method in best_first(study["runs"], _transformed(study)):
        rows.append(
            [
                method,
                *(points(np.mean(errors_by_seed(study["runs"], method, [name])).item()) for name in targets),
            ]
        )
    return rows


if __name__ == "__main__":
    run(app, "python -m experiments.robustness")
