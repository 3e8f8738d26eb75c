"""The paper's natural-image experiment: train on COCO, and estimate on PASCAL, Caltech and ImageNet."""

import math
import time
from typing import Annotated, Any

import numpy as np
from pandas import DataFrame
from typer import Option

import autoeval
from autoeval import InputError
from experiments import common, datasets, held_out, settings
from experiments.common import PAPER_METHODS, Preset, Workspace, compare, estimate_rows, fit_row
from experiments.render import (
    DEFAULT,
    Page,
    Record,
    Results,
    Table,
    best_first,
    by_seed,
    groups,
    number,
    points,
    seed_titles,
    spread,
    warning_codes,
    where,
    with_interval,
)
from experiments.settings import Name

TITLE = "Natural images"
# Deng and Zheng's PASCAL, Caltech, ImageNet and RMSE, in points. Recalled, and not checked against the paper.
_PUBLISHED = {
    "true": (86.13, 93.40, 88.83, math.nan),
    "threshold_0.7": (88.34, 93.28, 90.17, 1.49),
    "threshold_0.8": (84.32, 90.78, 86.50, 2.28),
    "threshold_0.9": (78.61, 87.71, 81.33, 6.96),
    "linear": (83.87, 79.77, 83.19, 8.62),
    "mlp": (87.76, 89.39, 91.82, 3.04),
}


# `fit` refuses to calibrate intervals on very few sets.
_FEWEST_FOR_INTERVALS = 100


def main(
    data: common.DataOption,
    out: common.OutOption,
    preset: common.PresetOption = Preset.QUICK,
    seed: common.SeedsOption = None,
    work: common.WorkOption = None,
    sets: Annotated[int | None, Option(min=4, help="This many sets of each recipe, to try a preset.")] = None,
    set_size: Annotated[int | None, Option(min=2, help="Images in a set, to try a preset.")] = None,
    domain: Annotated[
        list[str] | None, Option(help="Estimate on this domain alone. May be repeated.")
    ] = None,
    parts: common.PartsOption = None,
) -> None:
    if unknown := set(domain or ()) - set(datasets.NATURAL_DOMAINS):
        raise InputError(
            f"There is no domain {min(unknown)}; there are {', '.join(datasets.NATURAL_DOMAINS)}."
        )
    workspace, sizes, start = (
        Workspace(out, preset, parts, work),
        settings.SIZES[Name.NATURAL][preset],
        time.perf_counter(),
    )
    setting, rows = settings.natural(data, workspace, sizes, domain), list[Record]()
    targets = held_out.with_transformed(setting.targets)
    given: dict[str, Any] = {"set_size": set_size} if set_size else {}
    if sets:
        given |= {"sets": sets, "validation_sets": None}
    for index, run_seed in enumerate(common.chosen_seeds(seed, sizes.seeds)):
        metasets = setting.paper(run_seed, **given), setting.default(run_seed, **given)
        paper = autoeval.fit_estimators(metasets[0])
        default = autoeval.fit_estimators(metasets[1], intervals=not sets or sets >= _FEWEST_FOR_INTERVALS)
        others = [method for method in default.validation_rmse if method not in PAPER_METHODS]
        rows += estimate_rows(compare(default, targets, others)) + estimate_rows(
            compare(paper, targets, PAPER_METHODS)
        )
        rows += [fit_row(paper), fit_row(default)]
        if index == 0:
            rows.append(setting.row(*metasets))
            objects = np.unique(setting.source(run_seed)[1].labels, return_counts=True)[1].tolist()
            compare(paper, setting.targets).plot_metaset(out / "fd_accuracy.png")
            compare(default, setting.targets).plot_metaset(out / "fd_accuracy_default.png")
            setting.save_sheet(paper, out / "sample_sets.png")
    seconds = None if workspace.resumed else time.perf_counter() - start
    workspace.finish(
        "natural",
        rows,
        training=sizes.training,
        seed_objects=objects,
        domains=list(setting.targets),
        seconds=seconds,
        missing=setting.missing,
    )


def page(results: Results) -> Page:
    objects, seconds = results.settings["seed_objects"], results.settings["seconds"]
    yield settings.describe(results) + (f" The run took {seconds / 60:.0f} minutes." if seconds else "")
    yield (
        f"The paper's methods are the thresholds, `linear` and `mlp`. The seed set has {sum(objects):,} COCO "
        f"objects, {min(objects):,} to {max(objects):,} of a class. Sets are drawn class by class, and "
        f"estimates assume that the {len(objects)} classes have equal shares of a target."
    )
    if domains := results.settings["domains"]:
        yield from _estimates(results.of("estimate"), domains)
    yield "## The meta-sets"
    cells = [
        [
            recipe,
            fit.seed,
            points(fit.seed_accuracy),
            f"{fit.rho:.3f}",
            *map(points, (fit.lowest, fit.p50, fit.highest)),
        ]
        for recipe, fits in groups(results.of("fit"), "recipe")
        for fit in fits.itertuples()
    ]
    yield Table(
        "metasets",
        ["Recipe", "Seed", "Seed set, %", "Spearman's rho", "Lowest set, %", "Median", "Highest"],
        cells,
    )
    yield (
        "Accuracy against Fréchet distance for the first seed, by the paper's recipe and by the default one:"
    )
    yield "![The paper's recipe](fd_accuracy.png)\n![The default recipe](fd_accuracy_default.png)"
    yield "## The paper's table"
    yield "These figures are recalled and were not checked against it. Its classifier and test sets differ."
    published = [[name, *(number(value, ".2f") for value in values)] for name, values in _PUBLISHED.items()]
    yield Table("published", ["Accuracy, %", "PASCAL", "Caltech", "ImageNet", "RMSE"], published)


def _estimates(rows: DataFrame, domains: list[str]) -> Page:
    yield (
        "Cells are in points: the mean over the seeds, ± their standard deviation. The sampling error is "
        "the standard error of a true accuracy, as a sample of its domain. **With -A and -B** is the "
        "RMSE over the domains and their transformed versions. **Kept back** is that on "
        f"{' and '.join(datasets.NATURAL_KEPT_BACK)}, which played no part in the design."
    )
    default, methods = dict(groups(where(rows, method=DEFAULT), "target")), best_first(rows)
    plain, blank = [default[name] for name in domains], ["", "", ""]
    parts = [
        domains,
        list(default),
        [name for name in default if name.startswith(datasets.NATURAL_KEPT_BACK)],
    ]
    cells = [
        ["images", *(own.images.max() for own in plain), *blank],
        ["true", *(spread(own.truth) for own in plain), *blank],
        [
            "sampling error",
            *(points(_sampling_error(own.truth.mean(), own.images.max())) for own in plain),
            *blank,
        ],
    ]
    for method in methods:
        estimates = (spread(where(rows, method=method, target=name).estimate) for name in domains)
        cells.append(
            [method, *estimates, *(spread(by_seed(rows, method=method, target=part)) for part in parts)]
        )
    yield Table("natural", ["Accuracy, %", *domains, "RMSE", "With -A and -B", "Kept back"], cells)

    def case(row: Any) -> str:
        error = _sampling_error(row.truth, row.images)
        return f"{100 * row.truth:.1f} ± {100 * error:.1f}; {with_interval(row)}"

    yield "## The default on every target"
    yield "True accuracy ± its sampling error, then the estimate and its 90% interval:"
    cells = [[name, *map(case, own.itertuples()), warning_codes(own)] for name, own in default.items()]
    yield Table("default", ["Target", *seed_titles(rows), "Warnings"], cells)
    yield "## Every seed's RMSE with -A and -B"
    yield Table(
        "seeds",
        ["Method", *seed_titles(rows)],
        [[name, *map(points, by_seed(rows, method=name))] for name in methods],
    )


def _sampling_error(accuracy: float, count: int) -> float:
    return math.sqrt(accuracy * (1 - accuracy) / count)


if __name__ == "__main__":
    common.run(main)
