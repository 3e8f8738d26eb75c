"""The digit experiment's results as a page."""

import math
from typing import Any

import jax
import numpy as np

from autoeval.core.tables import Rows, points
from experiments.pages import Page, Table, lacking

Run = dict[str, Any]

# Deng and Zheng's SVHN, USPS and RMSE, in points. Recalled, and not checked against the paper.
_PUBLISHED = {
    "true": (25.46, 64.08, math.nan),
    "threshold_0.7": (10.09, 43.60, 18.11),
    "threshold_0.8": (7.97, 37.22, 22.66),
    "threshold_0.9": (7.03, 32.94, 25.59),
    "linear": (26.28, 50.14, 9.87),
    "mlp": (27.52, 64.11, 1.46),
}


def summarise(runs: list[Run]) -> dict[str, Run]:
    """The mean and the sample standard deviation over seeds, in the layout of one run."""
    measured = [{name: value for name, value in run.items() if name != "seed"} for run in runs]
    return {
        "mean": jax.tree.map(lambda *values: float(np.mean(values)), *measured),
        "std": jax.tree.map(lambda *v: float(np.std(v, ddof=1)) if len(v) > 1 else math.nan, *measured),
    }


def digits_page(results: dict[str, Any]) -> Page:
    sizes, runs = results["sizes"], results["runs"]
    counts = " and ".join(f"{count:,} {name} images" for name, count in results["images"].items())
    averaged = f" Cells are the mean ± standard deviation of {len(runs)} seeds." if len(runs) > 1 else ""
    parts: list[str | Table] = [
        f"# Digits, preset `{results['preset']}`",
        f"{sizes['sets']:,} sample sets of {sizes['set_size']:,} images, a quarter of them for validation, "
        f"with backgrounds from {results['backgrounds']}.\nTargets: {counts or 'none'}."
        f"{lacking(results['missing'])}{averaged}",
        Table("digits", _beside_published(results)),
        "The paper's figures are recalled and were not checked against it. "
        "It uses all 26,032 images of SVHN's test set.",
        "## The meta-set",
        Table("metaset", _metaset_rows(runs)),
        "![Accuracy against Fréchet distance](fd_accuracy.png)",
        "The run also writes `sample_sets.png`, a sheet of sets from the easiest to the hardest.",
    ]
    if len(runs) > 1:
        for run in runs:
            parts += [f"## Seed {run['seed']}", Table(f"seed {run['seed']}", _rows(run, _values(run)))]
    return parts


def _values(run: Run) -> dict[str, list[float]]:
    """Each row's numbers: the targets in alphabetical order, the RMSE and the validation RMSE."""
    targets = sorted(run["truth"])
    values = {"true": [*(run["truth"][name] for name in targets), math.nan, math.nan]}
    for name, method in run["methods"].items():
        values[name] = [*(method["estimates"][t] for t in targets), method["rmse"], method["validation_rmse"]]
    return values


def _rows(run: Run, values: dict[str, list[float]], spreads: dict[str, list[float]] | None = None) -> Rows:
    rows = [["Accuracy, %", *sorted(run["truth"]), "RMSE", "Validation RMSE"]]
    for name in ["true", *run["methods"]]:
        cells = [points(value) for value in values[name]]
        for index, spread in enumerate(spreads[name] if spreads else []):
            cells[index] += "" if math.isnan(spread) else f" ± {points(spread)}"
        rows.append([name, *cells])
    return rows


def _beside_published(results: dict[str, Any]) -> Rows:
    header, *rows = _rows(results["runs"][0], _values(results["mean"]), _values(results["std"]))
    return [
        [*header, "Paper: SVHN", "Paper: USPS", "Paper: RMSE"],
        *([*row, *(points(value / 100) for value in _PUBLISHED.get(row[0], [math.nan] * 3))] for row in rows),
    ]


def _metaset_rows(runs: list[Run]) -> Rows:
    spread = ["Lowest set, %", "5th percentile", "Median", "95th percentile", "Highest", "Std. deviation"]
    rows = [["Seed", "MNIST test, %", "Spearman's rho", *spread, "Minutes"]]
    for run in runs:
        figures = [
            points(run["mnist_accuracy"]),
            f"{run['rho']:.3f}",
            *map(points, run["metaset_accuracy"].values()),
        ]
        minutes = "-" if math.isnan(run["seconds"]) else f"{run['seconds'] / 60:.1f}"
        rows.append([str(run["seed"]), *figures, minutes])
    return rows
