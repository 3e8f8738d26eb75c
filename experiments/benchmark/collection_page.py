"""The results on photographs, as a summary, a page and a plot."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from autoeval.core.tables import Rows, points
from autoeval.methods.builtin import DEFAULT
from autoeval.metrics.errors import MethodErrors, rmse
from autoeval.report.charts import STYLES, save_figure
from experiments.benchmark.collection import (
    FEWEST_CLASSES_TO_LACK_SOME,
    FEWEST_FOR_A_SOURCE,
)
from experiments.benchmark.collection_cases import AS_IT_IS, KNOWN, WITH_ESTIMATED_MIX, WITHOUT_STYLES
from experiments.common import COLOURS
from experiments.pages import PAIRED, Page, Table

PLOT = "estimated_against_true.png"

_SHOWN = (
    DEFAULT.name,
    WITH_ESTIMATED_MIX,
    WITHOUT_STYLES,
    "encoder_agreement",
    "atc_mc",
    "atc_dist",
    "cot",
    "cott",
)

Run = dict[str, Any]


def summarise(runs: list[Run]) -> list[dict[str, Any]]:
    """Each method's RMSE, and the default's coverage and width, by collection, classifier and class mix."""
    groups = defaultdict(list)
    for run in runs:
        for case in run["cases"]:
            groups[run["collection"], run["classifier"], case["class_mix"]].append(case)
    summary = []
    for (collection, classifier, mix), cases in groups.items():
        truth = np.array([case["truth"] for case in cases])
        low, high = np.array([case["interval"] for case in cases]).T
        methods = [name for name in cases[0]["estimates"] if all(name in each["estimates"] for each in cases)]
        unknown = [case["unknown_share"] for case in cases]
        summary.append(
            {
                "collection": collection,
                "classifier": classifier,
                "class_mix": mix,
                "cases": len(cases),
                "rmse": {name: rmse([case["estimates"][name] for case in cases], truth) for name in methods},
                "coverage": float(np.mean((low <= truth) & (truth <= high))),
                "width": float(np.mean(high - low)),
                "unknown_share": None if None in unknown else float(np.mean(unknown)),
                "class_mix_error": float(np.mean([case["class_mix_error"] for case in cases])),
            }
        )
    return summary


def collection_page(results: dict[str, Any]) -> Page:
    runs, shown = results["runs"], [*_SHOWN, *results["own_methods"]]
    return [
        f"# Photographs, preset `{results['preset']}`",
        "Each classifier trains on two fifths of a source domain at 96 px, and the rest is the seed set. "
        f"Every other domain is a target. A domain with under {FEWEST_FOR_A_SOURCE} images is no source. "
        f"The classifier `lacking` is trained without two of {FEWEST_CLASSES_TO_LACK_SOME} or more "
        "classes. Estimates are not told a target's class mix. Errors are RMSE in points, and `results.json` "
        "has every method. The last columns are the share of images that were taken for unknown classes, and "
        "the share that the estimated class mix puts in a wrong class.",
        Table("summary", _summary_rows(results["summary"], shown)),
        f"![Estimated against true accuracy]({PLOT})",
        "## The methods, on targets in their own class mix",
        PAIRED,
        *_method_tables(runs, shown),
        "## Every case",
        "True accuracy, then the default's estimate and its 90% interval, in %:",
        *(
            Table(f"cases_{classifier}", _case_rows([run for run in runs if run["classifier"] == classifier]))
            for classifier in dict.fromkeys(run["classifier"] for run in runs)
        ),
    ]


def _summary_rows(summary: list[dict[str, Any]], shown: list[str]) -> Rows:
    rows = [["Collection", "Classifier", "Target", "Cases", *shown, "Coverage, %", "Width"]]
    rows[0] += ["Unknown, %", "Mix error, %"]
    for each in summary:
        figures = [*(each["rmse"].get(name) for name in shown), each["coverage"], each["width"]]
        figures += [each["unknown_share"], each["class_mix_error"]]
        named = [each["collection"], each["classifier"], each["class_mix"], str(each["cases"])]
        rows.append([*named, *map(points, figures)])
    return rows


def _method_tables(runs: list[Run], shown: list[str]) -> Iterator[str | Table]:
    groups: dict[str, dict[int, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        cases = [case for case in run["cases"] if case["class_mix"] in (AS_IT_IS, KNOWN)]
        groups[f"{run['collection']}, {run['classifier']}"][run["seed"]] += cases
    for name, by_seed in groups.items():
        seeds = list(by_seed.values())
        errors = MethodErrors.of(
            [[case["truth"] for case in cases] for cases in seeds],
            [[case["estimates"] for case in cases] for cases in seeds],
            [[case.get("intervals", {DEFAULT.name: case["interval"]}) for case in cases] for cases in seeds],
            [
                method
                for method in shown
                if all(method in case["estimates"] for each in seeds for case in each)
            ],
        )
        yield from (f"### {name}", Table(name, errors.best_first().rows(DEFAULT.name)))


def _case_rows(runs: list[Run]) -> Rows:
    mixes = list(dict.fromkeys(case["class_mix"] for case in runs[0]["cases"]))
    rows = [["Source", "Target", "Classifier", "Seed", "Seed set, %", *map(str.capitalize, mixes)]]
    for run in runs:
        cells = defaultdict(list)
        for case in run["cases"]:
            values = (case["truth"], case["estimates"][DEFAULT.name], *case["interval"])
            cells[case["target"]].append("{:.1f}; {:.1f} ({:.0f} to {:.0f})".format(*100 * np.array(values)))
        described = [run["classifier"], str(run["seed"]), points(run["seed_accuracy"])]
        rows += [[run["source"], target, *described, *each] for target, each in cells.items()]
    return rows


def save_plot(runs: list[Run], own_methods: Sequence[str], path: Path) -> None:
    """A panel for each collection, with the targets in their own class mix."""
    names = list(dict.fromkeys(run["collection"] for run in runs))
    figure = Figure(figsize=(4.6 * len(names), 4.9), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        cases = [case for run in runs if run["collection"] == name for case in run["cases"]]
        cases = [case for case in cases if case["class_mix"] in (AS_IT_IS, KNOWN)]
        truth = [100 * case["truth"] for case in cases]
        axes.axline((0, 0), slope=1, color="black", linewidth=0.8)
        bounds = 100 * np.array([case["interval"] for case in cases])
        axes.vlines(truth, *bounds.T, color=COLOURS[0], alpha=0.35, linewidth=1)
        usual = zip((DEFAULT.name, "cot", "atc_mc"), zip(COLOURS, "o^x", strict=True), strict=True)
        for method, (colour, marker) in [*usual, *zip(own_methods, cycle(STYLES[1::2]))]:
            estimates = [100 * case["estimates"][method] for case in cases]
            axes.scatter(truth, estimates, s=20, color=colour, marker=marker, label=method)
        axes.set(xlabel="True accuracy, %", ylabel="Estimate, %", xlim=(0, 100), ylim=(0, 100))
        axes.set_title(name, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="lower right")
    save_figure(figure, path)
