"""The paper's natural-image experiment: train on COCO, and estimate on PASCAL, Caltech and ImageNet."""

import math
import time
from typing import Annotated, Any

import numpy as np
from pandas import DataFrame
from typer import Option

import autoeval
from autoeval import Comparison, Evaluator, InputError
from experiments import common, datasets, settings
from experiments.common import PAPER_METHODS, Preset, Workspace, compare, estimate_rows, fit_row
from experiments.render import (
    DEFAULT,
    Page,
    Record,
    Results,
    best_first,
    by_seed,
    groups,
    points,
    seed_titles,
    spread,
    warning_codes,
    where,
    with_interval,
)
from experiments.settings import Sizes
from experiments.tables import Table

TITLE = "Natural images"


def _tuned(depth: int, side: int) -> dict[str, Any]:
    """The paper's classifier starts from torchvision's weights."""
    return {"pretrained": f"timm/resnet{depth}.tv_in1k", "size": side, "fine_tune": True}


_FASTER = {"bfloat16": True}
SIZES = {
    Preset.QUICK: Sizes((0,), _tuned(18, 48), {"sets": 40, "set_size": 96}, as_authors=True),
    Preset.CPU: Sizes(
        (0, 1, 2), _tuned(18, 96), {"sets": 80, "set_size": 504} | _FASTER, _FASTER, as_authors=True
    ),
    Preset.PAPER: Sizes(
        (0, 1, 2), _tuned(50, 224), {"sets": 1600, "set_size": 2000, "validation_sets": 600}, as_authors=True
    ),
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
        SIZES[preset],
        time.perf_counter(),
    )
    setting, rows = settings.natural(data, workspace, sizes, domain), list[Record]()
    given: dict[str, Any] = {"set_size": set_size} if set_size else {}
    if sets:
        given |= {"sets": sets, "validation_sets": None}
    for index, run_seed in enumerate(common.chosen_seeds(seed, sizes.seeds)):
        metasets = setting.paper(run_seed, **given), setting.default(run_seed, **given)
        paper = autoeval.fit_estimators(metasets[0], tuning=common.AVERAGED_NETWORKS)
        default = autoeval.fit_estimators(metasets[1], intervals=not sets or sets >= _FEWEST_FOR_INTERVALS)
        others = [method for method in default.validation_rmse if method not in PAPER_METHODS]
        for evaluator, methods, plot in ((default, others, "_default"), (paper, PAPER_METHODS, "")):
            comparison = compare(evaluator, setting.targets, methods)
            rows += [*estimate_rows(comparison), fit_row(evaluator, **_inside(evaluator, comparison))]
            if index == 0:
                comparison.plot_metaset(out / f"fd_accuracy{plot}.png")
        if index == 0:
            rows.append(setting.row(*metasets))
            objects = np.unique(setting.source(run_seed)[1].labels, return_counts=True)[1].tolist()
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


def _inside(evaluator: Evaluator, comparison: Comparison) -> Record:
    """Counts the targets that lie within the sample sets' range of accuracy, and of distance."""
    sets, distances = (
        evaluator.metaset,
        [result.representations["fd"][0] for result in comparison.estimates.values()],
    )
    ranges = {
        "accuracy": (sets.accuracy, comparison.truth.values()),
        "distance": (sets.columns["fd"], distances),
    }
    return {
        f"inside_{name}": sum(bool(of_sets.min() <= value <= of_sets.max()) for value in of_targets)
        for name, (of_sets, of_targets) in ranges.items()
    }


def page(results: Results) -> Page:
    objects, seconds = results.settings["seed_objects"], results.settings["seconds"]
    yield settings.describe(results) + (f" The run took {seconds / 60:.0f} minutes." if seconds else "")
    yield (
        "The paper's methods are the predicted scores and the two regressions. The seed set has "
        f"{sum(objects):,} COCO objects, {min(objects):,} to {max(objects):,} of a class. Sets are drawn "
        f"class by class, and estimates assume that the {len(objects)} classes have equal shares of a target."
    )
    if domains := results.settings["domains"]:
        yield from _estimates(results.of("estimate"), domains)
    yield "## The meta-sets"
    yield f"The last two columns count those of the {len(domains)} targets that lie within the sets' range."
    cells = [
        [
            recipe,
            fit.seed,
            points(fit.seed_accuracy),
            f"{fit.rho:.3f}",
            *map(points, (fit.lowest, fit.p50, fit.highest)),
            fit.inside_accuracy,
            fit.inside_distance,
        ]
        for recipe, fits in groups(results.of("fit"), "recipe")
        for fit in fits.itertuples()
    ]
    of_sets = ["Spearman's rho", "Lowest set, %", "Median", "Highest", "By accuracy", "By distance"]
    yield Table("metasets", ["Recipe", "Seed", "Seed set, %", *of_sets], cells)
    yield (
        "Accuracy against Fréchet distance for the first seed, by the paper's recipe and by the default one:"
    )
    yield "![The paper's recipe](fd_accuracy.png)\n![The default recipe](fd_accuracy_default.png)"


def _estimates(rows: DataFrame, domains: list[str]) -> Page:
    yield (
        "Cells are in points: the mean over the seeds, ± their standard deviation. The sampling error is "
        "the standard error of a true accuracy, as a sample of its domain. The kept-back domains are "
        f"{' and '.join(datasets.NATURAL_KEPT_BACK)}, which played no part in the design."
    )
    default, methods = dict(groups(where(rows, method=DEFAULT), "target")), best_first(rows)
    sampling = (points(_sampling_error(own.truth.mean(), own.images.max())) for own in default.values())
    about = [
        ["images", *(own.images.max() for own in default.values()), "", ""],
        ["true", *(spread(own.truth) for own in default.values()), "", ""],
        ["sampling error", *sampling, "", ""],
    ]

    def line(method: str) -> list[str]:
        estimates = (spread(where(rows, method=method, target=name).estimate) for name in domains)
        parts = domains, list(datasets.NATURAL_KEPT_BACK)
        return [method, *estimates, *(spread(by_seed(rows, method=method, target=part)) for part in parts)]

    header = ["Accuracy, %", *domains, "RMSE", "RMSE, kept back"]
    yield "## The paper's table"
    yield Table("natural", header, [*about, *map(line, PAPER_METHODS)])
    yield "## Every method"
    yield Table("methods", header, list(map(line, methods)))

    def case(row: Any) -> str:
        error = _sampling_error(row.truth, row.images)
        return f"{100 * row.truth:.1f} ± {100 * error:.1f}; {with_interval(row)}"

    yield "## The default on every target"
    yield "True accuracy ± its sampling error, then the estimate and its 90% interval:"
    cells = [[name, *map(case, own.itertuples()), warning_codes(own)] for name, own in default.items()]
    yield Table("default", ["Target", *seed_titles(rows), "Warnings"], cells)
    yield "## Every seed's RMSE"
    cells = [[name, *map(points, by_seed(rows, method=name))] for name in methods]
    yield Table("seeds", ["Method", *seed_titles(rows)], cells)


def _sampling_error(accuracy: float, count: int) -> float:
    return math.sqrt(accuracy * (1 - accuracy) / count)


if __name__ == "__main__":
    common.run(main)
