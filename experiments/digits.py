"""The paper's digit experiment: train on MNIST, and estimate on SVHN, USPS and 14 more domains."""

import math
import time

from pandas import DataFrame

import autoeval
from experiments import common, datasets, settings
from experiments.common import PAPER_METHODS, Preset, Workspace, compare, estimate_rows, fit_row
from experiments.render import (
    Page,
    Record,
    Results,
    by_seed,
    groups,
    number,
    points,
    r_squared,
    rank_correlation,
    seed_titles,
    spread,
    where,
)
from experiments.tables import Table, title_of

TITLE = "Digits"
SIZES = {
    preset: settings.Sizes(seeds, {"epochs": epochs}, {"sets": sets, "set_size": set_size}, as_authors=True)
    for preset, (seeds, epochs, sets, set_size) in {
        Preset.QUICK: ((0,), 2, 600, 500),
        Preset.CPU: ((0, 1, 2, 3, 4), 6, 4000, 1000),
        Preset.PAPER: ((0,), 6, 4000, 10_000),
    }.items()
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
    domains, missing = datasets.read_digit_domains(data, kept_back=preset != Preset.QUICK)
    targets = {datasets.DIGITS_IN_THE_PAPER.get(name, name): domain for name, domain in domains.items()}
    for index, run_seed in enumerate(common.chosen_seeds(seed, sizes.seeds)):
        start, metaset = time.perf_counter(), setting.paper(run_seed, **workspace.parts_without_default)
        evaluator = autoeval.fit_estimators(metaset, tuning=common.AVERAGED_NETWORKS)
        comparison = compare(evaluator, targets, [*PAPER_METHODS, *workspace.own_methods])
        rows.append(
            fit_row(evaluator, seconds=math.nan if workspace.resumed else time.perf_counter() - start)
        )
        for method in comparison.rmse:
            error = evaluator.validation_rmse[method]
            rows.append({"kind": "validation", "seed": run_seed, "method": method, "rmse": error})
        rows += estimate_rows(comparison)
        if index == 0:
            compare(evaluator, setting.targets).plot_metaset(out / "fd_accuracy.png")
            setting.save_sheet(evaluator, out / "sample_sets.png")
    workspace.finish(
        "digits",
        rows,
        **sizes.training,
        **sizes.paper,
        seeds=common.chosen_seeds(seed, sizes.seeds),
        recipe=evaluator.settings["recipe"],
        networks=evaluator.tuning["mlp_networks"],
        backgrounds=datasets.describe_backgrounds(data),
        missing=missing,
    )


def in_the_paper(rows: DataFrame) -> DataFrame:
    return where(rows, target=list(datasets.DIGITS_IN_THE_PAPER.values()))


def page(results: Results) -> Page:
    sizes, fits, validation = results.settings, results.of("fit"), results.of("validation")
    rows = results.of("estimate")
    two = in_the_paper(rows)
    counts = " and ".join(f"{own.images.max():,} {target} images" for target, own in groups(two, "target"))
    yield (
        f"LeNet-5, and {sizes['sets']:,} sample sets of {sizes['set_size']:,} images, a quarter of them for "
        f"validation. Each digit is the negative of its background, which comes from {sizes['backgrounds']}. "
        f"Network regression is the mean of {sizes['networks']} networks. With several seeds, cells are "
        "their mean ± standard deviation."
    )
    if len(two):
        yield f"## The paper's table\n\nOn {counts}:"
        yield _accuracy_table("digits", two, validation)
        for seed in fits.seed if len(fits) > 1 else ():
            yield f"Seed {seed}:"
            yield _accuracy_table(f"seed {seed}", where(two, seed=seed), where(validation, seed=seed))
    yield from _on_all_domains(rows)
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


def _accuracy_table(name: str, rows: DataFrame, validation: DataFrame) -> Table:
    targets = dict(groups(rows, "target"))
    cells = [["true", *(spread(where(own, method="linear").truth) for own in targets.values()), "-", "-"]]
    for method, validated in groups(validation, "method"):
        estimates = (spread(where(own, method=method).estimate) for own in targets.values())
        cells.append([method, *estimates, spread(by_seed(rows, method=method)), spread(validated.rmse)])
    return Table(name, ["Accuracy, %", *targets, "RMSE", "Validation RMSE"], cells)


def _on_all_domains(rows: DataFrame) -> Page:
    yield f"## All {rows.target.nunique()} domains"
    yield "The kept-back domains, like SVHN and USPS, played no part in the choice of backgrounds or network."
    cells = [
        [
            method,
            spread(by_seed(own)),
            spread(by_seed(own[own.target.str.startswith(datasets.DIGITS_KEPT_BACK)])),
            spread(by_seed(own, rank_correlation), 1, ".3f"),
            spread(by_seed(own, r_squared), 1, ".3f"),
            *map(points, by_seed(own)),
        ]
        for method, own in groups(rows, "method")
    ]
    seeds = [f"RMSE, {title.lower()}" for title in seed_titles(rows)]
    yield Table("domains", ["Method", "RMSE", "RMSE, kept back", "Rank correlation", "R²", *seeds], cells)
    methods = rows.method.unique()
    cells = [
        [
            target,
            spread(where(own, method=methods[0]).truth),
            *(spread(where(own, method=method).estimate) for method in methods),
        ]
        for target, own in groups(rows, "target")
    ]
    yield Table("every domain", ["Domain", "True, %", *map(title_of, methods)], cells)


if __name__ == "__main__":
    common.run(main)
