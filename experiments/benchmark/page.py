"""The benchmark's results as a page."""

import math
from typing import Any

from autoeval.core.tables import Rows, points
from autoeval.methods.builtin import DEFAULT
from experiments.benchmark.designs import WITHOUT_COMPANION
from experiments.benchmark.summary import Run, errors_of, over_the_seeds
from experiments.pages import PAIRED, Page, Table, lacking

_COLUMNS = {
    "rmse": "RMSE",
    "mean_error": "Mean error",
    "worst_error": "Worst",
    "rmse_by_collection": "RMSE by collection",
    "rmse_svhn_usps": "SVHN and USPS",
    "rmse_without_mnist_m": "Without MNIST-M",
    "rmse_kept_back": "Kept back",
    "coverage": "Coverage, %",
    "width": "Width",
    "unseen_family_rmse": "Unseen families",
}


def benchmark_page(results: dict[str, Any]) -> Page:
    sizes, domains, first = results["sizes"], results["domains"], results["runs"][0]
    costs = first["costs"]
    fit = "went on from stored sets" if costs["fit"] is None else f"took {costs['fit']:.0f} s"
    parts: list[str | Table] = [
        f"# Benchmark, preset `{results['preset']}`",
        f"`fit` gets the model and the seed set alone, and draws {sizes['sets']:,} sets of "
        f"{sizes['set_size']:,} images. Errors and widths are in points, averaged over the seeds."
        f"{lacking(results['missing'])}",
        "- **RMSE by collection** gives each source collection the same weight.\n"
        "- **Without MNIST-M** leaves out the domain that is made from MNIST's test digits, the seed set.\n"
        "- **Kept back** is the RMSE on the domains marked *, which played no part in the design.\n"
        "- **Unseen families** is the RMSE on synthetic sets of shift families held out from fitting.\n"
        f"- **Seconds** are for {costs['images']:,} images once compiled, forward passes included.",
        f"`fit` {fit}. `autoeval estimate` took {costs['command']:.1f} s on "
        f"{costs['images']:,} images, start-up included.",
        "![Estimated against true accuracy](estimated_against_true.png)",
    ]
    for setting, methods in results["summary"].items():
        runs = [run for run in results["runs"] if run["setting"] == setting]
        parts += [f"## {setting}", Table(f"{setting} methods", _method_rows(methods, runs[0].get("costs")))]
        parts += [PAIRED, Table(f"{setting} spread", over_the_seeds(runs).rows(DEFAULT.name))]
        parts += [Table(f"{setting} seeds", _seed_rows(runs, domains))]
        parts += ["True accuracy, then the default's estimate and interval, in %:"]
        parts += [Table(f"{setting} domains", _domain_rows(runs, domains))]
    parts += [
        "## The recipe's part and the estimator's",
        f"RMSE for {first['setting']}, seed {first['seed']}. The `paper` recipe gets the data folder's "
        "backgrounds, and has no companion.",
        Table("contributions", _contribution_rows(first, domains)),
    ]
    return parts


def _method_rows(methods: dict[str, dict[str, float]], costs: dict[str, Any] | None) -> Rows:
    shown = [name for name in _COLUMNS if not math.isnan(methods[DEFAULT.name][name])]
    rows = [["Method", *(_COLUMNS[name] for name in shown), *(["Seconds"] if costs else [])]]
    for method, figures in sorted(methods.items(), key=lambda item: item[1]["rmse"]):
        seconds = [f"{costs['methods'][method]:.2f}" if method in costs["methods"] else "-"] if costs else []
        rows.append([method, *(points(figures[name]) for name in shown), *seconds])
    return rows


def _seed_rows(runs: list[Run], domains: dict[str, Any]) -> Rows:
    rows = [
        ["Seed", "Seed set, %", "Lowest set", "Median", "Highest", "Default's RMSE", "Coverage, %", "Width"]
    ]
    for run in runs:
        figures = errors_of(run["methods"][DEFAULT.name], run["truth"], domains)
        values = [
            run["seed_accuracy"],
            *(run["metaset_accuracy"][name] for name in ("min", "median", "max")),
            *(figures[name] for name in ("rmse", "coverage", "width")),
        ]
        rows.append([str(run["seed"]), *map(points, values)])
    return rows


def _domain_rows(runs: list[Run], domains: dict[str, Any]) -> Rows:
    rows = [["Domain", "Images", *(f"Seed {run['seed']}" for run in runs), "Warnings"]]
    for name in runs[0]["truth"]:
        cells = []
        for run in runs:
            score = run["methods"][DEFAULT.name]
            values = (run["truth"][name], score["estimates"][name], *score["intervals"][name])
            cells.append("{:.1f}; {:.1f} ({:.0f} to {:.0f})".format(*(100 * value for value in values)))
        codes = sorted({code for run in runs for code in run["warnings"][name]})
        marked = f"{name} *" if domains[name]["kept_back"] else name
        rows.append([marked, f"{domains[name]['images']:,}", *cells, ", ".join(codes)])
    return rows


def _contribution_rows(run: Run, domains: dict[str, Any]) -> Rows:
    def cell(scores: dict[str, Any], method: str) -> str:
        return points(errors_of(scores[method], run["truth"], domains)["rmse"] if method in scores else None)

    return [
        ["Estimator", "`paper` recipe", "`wide` recipe"],
        *(
            [method, cell(run["paper_recipe"], method), cell(run["methods"], method)]
            for method in ("linear", "mlp", WITHOUT_COMPANION.name, DEFAULT.name)
        ),
    ]
