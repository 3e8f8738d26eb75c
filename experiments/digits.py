"""The paper's digit experiment: train on MNIST, and estimate the accuracy on SVHN and USPS."""

import math
import time

from pandas import DataFrame

import autoeval
from experiments import common, datasets, settings
from experiments.common import PAPER_METHODS, Preset, Workspace, compare, estimate_rows, fit_row
from experiments.render import Page, Record, Results, Table, by_seed, groups, number, points, spread, where

TITLE = "Digits"
SIZES = {
    Preset.QUICK: settings.Sizes((0,), {"epochs": 2}, {"sets": 600, "set_size": 500}),
    Preset.CPU: settings.Sizes((0, 1, 2), {"epochs": 6}, {"sets": 4000, "set_size": 1000}),
    Preset.PAPER: settings.Sizes((0,), {"epochs": 6}, {"sets": 4000, "set_size": 10_000}),
}
# Deng and Zheng's SVHN, USPS and RMSE, in points. Recalled, and not checked against the paper.
_PUBLISHED = {
    "true": (25.46, 64.08, math.nan),
    "threshold_0.7": (10.09, 43.60, 18.11),
    "threshold_0.8": (7.97, 37.22, 22.66),
    "threshold_0.9": (7.03, 32.94, 25.59),
    "linear": (26.28, 50.14, 9.87),
    "mlp": (27.52, 64.11, 1.46),
}


def main(
    data: common.DataOption,
    out: common.OutOption,
    preset: common.PresetOption = Preset.QUICK,
    seed: common.SeedsOption = None,
    parts: common.PartsOption = None,
) -> None:
    workspace, sizes = Workspace(out, preset, parts), SIZES[preset]
    setting, rows = settings.digits(data, workspace, sizes), list[Record]()
    for index, run_seed in enumerate(common.chosen_seeds(seed, sizes.seeds)):
        start = time.perf_counter()
        evaluator = autoeval.fit_estimators(setting.paper(run_seed, **workspace.parts_without_default))
        comparison = compare(evaluator, setting.targets, [*PAPER_METHODS, *workspace.own_methods])
        rows.append(
            fit_row(evaluator, seconds=math.nan if workspace.resumed else time.perf_counter() - start)
        )
        for method in comparison.rmse:
            error = evaluator.validation_rmse[method]
            rows.append({"kind": "validation", "seed": run_seed, "method": method, "rmse": error})
        rows += estimate_rows(comparison)
        if index == 0:
            comparison.plot_metaset(out / "fd_accuracy.png")
            setting.save_sheet(evaluator, out / "sample_sets.png")
    backgrounds = datasets.describe_backgrounds(data)
    workspace.finish(
        "digits",
        rows,
        **sizes.training,
        **sizes.paper,
        seeds=common.chosen_seeds(seed, sizes.seeds),
        recipe=evaluator.settings["recipe"],
        backgrounds=backgrounds,
        missing=setting.missing,
    )


def page(results: Results) -> Page:
    sizes, fits, validation = results.settings, results.of("fit"), results.of("validation")
    rows = results.of("estimate").reindex(columns=["seed", "target", "method", "truth", "estimate", "images"])
    counts = " and ".join(f"{own.images.max():,} {target} images" for target, own in groups(rows, "target"))
    yield (
        f"{sizes['sets']:,} sample sets of {sizes['set_size']:,} images, a quarter of them for validation, "
        f"with backgrounds from {sizes['backgrounds']}. Targets: {counts or 'none'}. With several seeds, "
        "cells are their mean ± standard deviation."
    )
    table = _accuracy_table("digits", rows, validation)
    published = {name: [number(value, ".2f") for value in values] for name, values in _PUBLISHED.items()}
    header = [*table.header, "Paper: SVHN", "Paper: USPS", "Paper: RMSE"]
    yield Table("digits", header, [[*row, *published.get(row[0], "---")] for row in table.rows])
    yield (
        "The paper's figures are recalled and were not checked against it. It uses all 26,032 images of "
        "SVHN's test set."
    )
    yield "## The meta-set"
    columns = {
        "lowest": "Lowest set, %",
        "p05": "5th percentile",
        "p50": "Median",
        "p95": "95th percentile",
        "highest": "Highest",
        "deviation": "Std. deviation",
    }
    cells = [
        [
            fit["seed"],
            points(fit["seed_accuracy"]),
            f"{fit['rho']:.3f}",
            *(points(fit[name]) for name in columns),
            number(fit["seconds"] / 60, ".1f"),
        ]
        for fit in fits.to_dict("records")
    ]
    yield Table("metaset", ["Seed", "MNIST test, %", "Spearman's rho", *columns.values(), "Minutes"], cells)
    yield "![Accuracy against Fréchet distance](fd_accuracy.png)"
    yield "The run also writes `sample_sets.png`, a sheet of sets from the easiest to the hardest."
    for seed in fits.seed if len(fits) > 1 else ():
        yield f"## Seed {seed}"
        yield _accuracy_table(f"seed {seed}", where(rows, seed=seed), where(validation, seed=seed))


def _accuracy_table(name: str, rows: DataFrame, validation: DataFrame) -> Table:
    targets = dict(groups(rows, "target"))
    cells = [["true", *(spread(where(own, method="linear").truth) for own in targets.values()), "-", "-"]]
    for method, validated in groups(validation, "method"):
        estimates = (spread(where(own, method=method).estimate) for own in targets.values())
        cells.append([method, *estimates, spread(by_seed(rows, method=method)), spread(validated.rmse)])
    return Table(name, ["Accuracy, %", *targets, "RMSE", "Validation RMSE"], cells)


if __name__ == "__main__":
    common.run(main)
