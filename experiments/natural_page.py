"""The natural-image experiment's results as a page."""

import math
from typing import Any

import numpy as np

from autoeval.core.tables import Rows, points
from autoeval.methods.builtin import DEFAULT
from autoeval.metrics.errors import with_spread
from experiments.estimates import best_first, errors_by_seed
from experiments.natural_data import KEPT_BACK
from experiments.pages import Page, Table, lacking

Run = dict[str, Any]

# Deng and Zheng's PASCAL, Caltech, ImageNet and RMSE, in points. Recalled, and not checked against the paper.
_PUBLISHED = {
    "true": (86.13, 93.40, 88.83, math.nan),
    "threshold_0.7": (88.34, 93.28, 90.17, 1.49),
    "threshold_0.8": (84.32, 90.78, 86.50, 2.28),
    "threshold_0.9": (78.61, 87.71, 81.33, 6.96),
    "linear": (83.87, 79.77, 83.19, 8.62),
    "mlp": (87.76, 89.39, 91.82, 3.04),
}


def natural_page(results: dict[str, Any]) -> Page:
    runs, sets, objects = results["runs"], results["sets"], results["runs"][0]["seed_objects"]
    took = f" The run took {results['seconds'] / 60:.0f} minutes." if results["seconds"] else ""
    published = [[name, *(points(value / 100) for value in values)] for name, values in _PUBLISHED.items()]
    parts: list[str | Table] = [
        f"# Natural images, preset `{results['preset']}`",
        f"The classifier is {results['classifier']}. The seed set has {sum(objects.values()):,} COCO "
        f"objects, {min(objects.values()):,} to {max(objects.values()):,} of a class. Sets are drawn class "
        f"by class, and estimates assume that the {len(objects)} classes have equal shares of a target.",
        f"The thresholds, `linear` and `mlp` are the paper's methods, on {sets['paper']} by its recipe. "
        f"The default, `{DEFAULT.name}`, and the others have {sets['default']} by the default recipe."
        f"{lacking(results['missing'])}{took}",
    ]
    if results["domains"]:
        parts += [
            "Cells are in points: the mean over the seeds, ± their standard deviation. The sampling error is "
            "the standard error of a true accuracy, as a sample of its domain. **With -A and -B** is the "
            "RMSE over the domains and their transformed versions. **Kept back** is that on "
            f"{' and '.join(KEPT_BACK)}, which played no part in the design.",
            Table("natural", _method_rows(runs, results["domains"], results["images"])),
            "## The default on every target",
            "True accuracy ± its sampling error, then the estimate and its 90% interval:",
            Table("default", _default_rows(runs, results["images"])),
            "## Every seed's RMSE with -A and -B",
            Table("seeds", _seed_rows(runs)),
        ]
    return [
        *parts,
        "## The meta-sets",
        Table("metasets", _metaset_rows(runs)),
        "Accuracy against Fréchet distance for the first seed, by the paper's recipe and by the default one:",
        "![The paper's recipe](fd_accuracy.png)\n![The default recipe](fd_accuracy_default.png)",
        "## The paper's table",
        "These figures are recalled and were not checked against it. Its classifier and test sets differ.",
        Table("published", [["Accuracy, %", "PASCAL", "Caltech", "ImageNet", "RMSE"], *published]),
    ]


def _sampling_error(accuracy: float, count: int) -> float:
    return math.sqrt(accuracy * (1 - accuracy) / count)


def _method_rows(runs: list[Run], domains: list[str], images: dict[str, int]) -> Rows:
    groups = [domains, list(images), [name for name in images if name.startswith(KEPT_BACK)]]
    truth, blank = {name: [run["truth"][name] for run in runs] for name in domains}, [""] * len(groups)
    rows = [
        ["Accuracy, %", *domains, "RMSE", "With -A and -B", "Kept back"],
        ["images", *(str(images[name]) for name in domains), *blank],
        ["true", *map(with_spread, truth.values()), *blank],
        [
            "sampling error",
            *(points(_sampling_error(np.mean(t).item(), images[n])) for n, t in truth.items()),
            *blank,
        ],
    ]
    for method in best_first(runs, list(runs[0]["truth"])):
        estimates = (with_spread([run["methods"][method][name] for run in runs]) for name in domains)
        rows.append(
            [method, *estimates, *(with_spread(errors_by_seed(runs, method, names)) for names in groups)]
        )
    return rows


def _default_rows(runs: list[Run], images: dict[str, int]) -> Rows:
    rows = [["Target", *(f"Seed {run['seed']}" for run in runs), "Warnings"]]
    for name, count in images.items():
        cells = []
        for run in runs:
            true, estimate = run["truth"][name], run["methods"][DEFAULT.name][name]
            values = (true, _sampling_error(true, count), estimate, *run["intervals"][name])
            cells.append("{:.1f} ± {:.1f}; {:.1f} ({:.0f} to {:.0f})".format(*(100 * v for v in values)))
        rows.append(
            [name, *cells, ", ".join(sorted({code for run in runs for code in run["warnings"][name]}))]
        )
    return rows


def _seed_rows(runs: list[Run]) -> Rows:
    names = list(runs[0]["truth"])
    return [
        ["Method", *(f"Seed {run['seed']}" for run in runs)],
        *(
            [method, *map(points, errors_by_seed(runs, method, names))]
            for method in best_first(runs, list(runs[0]["truth"]))
        ),
    ]


def _metaset_rows(runs: list[Run]) -> Rows:
    rows = [["Recipe", "Seed", "Seed set, %", "Spearman's rho", "Lowest set, %", "Median", "Highest"]]
    for kind in ("paper", "default"):
        for run in runs:
            each = run["metasets"][kind]
            spread = (points(each["accuracy"][name]) for name in ("min", "median", "max"))
            rows.append(
                [
                    each["recipe"]["name"],
                    str(run["seed"]),
                    points(run["seed_accuracy"]),
                    f"{each['rho']:.3f}",
                    *spread,
                ]
            )
    return rows
