"""The study's results as a page."""

from collections import defaultdict
from typing import Any

import numpy as np

from autoeval.core.tables import Rows, points
from autoeval.metrics.errors import with_spread
from experiments.estimates import errors_by_seed
from experiments.pages import Page, Table

Record = dict[str, Any]


def page(results: Record) -> Page:
    sizes = results["sizes"]
    parts: list[str | Table] = [
        f"# Our set-up and the authors', preset `{results['preset']}`",
        "Each row differs from ours in what it names. Cells are the mean ± standard deviation over the seeds "
        f"{', '.join(map(str, sizes['seeds']))}, in points. A seed sets the classifier, the sets and the "
        "networks.",
    ]
    if digits := _by_setup(results["digits"]):
        sets, set_size = sizes["digits"]
        parts += [
            "## Digits",
            f"Ours has LeNet-5 and {sets:,} sets of {set_size:,} images by the `paper` recipe. `mlp` is our "
            "network, "
            "on features of unit length. `authors_mlp` is the authors', on the features as they are. RMSE on "
            f"{' and '.join(results['digits'][0]['truth'])}:",
            Table("digits rmse", _rmse_rows(digits)),
            "Each estimate minus the truth:",
            Table("digits bias", _bias_rows(digits)),
            "Each seed's RMSE:",
            Table("digits seeds", _seed_rows(digits)),
            "The meta-sets:",
            Table("digits metasets", _metaset_rows(digits)),
        ]
    if natural := _by_setup(results["natural"]):
        sets, set_size = sizes["natural"]
        parts += [
            "## Natural images",
            f"Ours has a ResNet-18 at {sizes['side']} px with a new head, and {sets:,} sets of {set_size:,} "
            "COCO objects by the `paper` recipe, with 20 background photographs in a set. The sampling error "
            "is the standard error of one set's accuracy, as a sample of independent images.",
            Table("natural metasets", _metaset_rows(natural)),
        ]
    return parts


def _by_setup(runs: list[Record]) -> dict[str, list[Record]]:
    grouped = defaultdict(list)
    for run in runs:
        grouped[run["setup"]].append(run)
    return grouped


def _errors(runs: list[Record], method: str) -> list[float]:
    return errors_by_seed(runs, method, list(runs[0]["truth"])) if method in runs[0]["methods"] else [np.nan]


def _rmse_rows(setups: dict[str, list[Record]]) -> Rows:
    methods = list(next(iter(setups.values()))[0]["methods"])
    rows = ([name, *(with_spread(_errors(runs, each)) for each in methods)] for name, runs in setups.items())
    return [["Set-up", *methods], *rows]


def _bias_rows(setups: dict[str, list[Record]]) -> Rows:
    first = next(iter(setups.values()))[0]
    rows = [["Set-up", "Target", "True", *first["methods"]]]
    for name, runs in setups.items():
        for target in first["truth"]:
            truth = np.array([run["truth"][target] for run in runs])
            estimates = (
                np.array([run["methods"].get(each, {}).get(target, np.nan) for run in runs])
                for each in first["methods"]
            )
            rows.append(
                [name, target, with_spread(truth), *(with_spread(each - truth) for each in estimates)]
            )
    return rows


def _seed_rows(setups: dict[str, list[Record]]) -> Rows:
    first = next(iter(setups.values()))
    rows = (
        [name, method, *map(points, _errors(runs, method))]
        for name, runs in setups.items()
        for method in runs[0]["methods"]
    )
    return [["Set-up", "Method", *(f"Seed {run['seed']}" for run in first)], *rows]


def _metaset_rows(setups: dict[str, list[Record]]) -> Rows:
    rows = [
        ["Set-up", "Rho", "Rho, unscaled features", "Each seed's rho", "Seed set, %", "Lowest set", "Highest"]
    ]
    rows[0] += ["Spread of the sets", "Sampling error"]
    for name, runs in setups.items():
        rhos = (with_spread([run[key] for run in runs], "{:.2f}".format) for key in ("rho", "rho_unscaled"))
        shares = [
            [
                run["seed_accuracy"],
                *(run["accuracy"][key] for key in ("min", "max", "std")),
                run["sampling_error"],
            ]
            for run in runs
        ]
        each_seed = ", ".join(f"{run['rho']:.2f}" for run in runs)
        rows.append([name, *rhos, each_seed, *map(points, np.mean(shares, axis=0))])
    return rows
