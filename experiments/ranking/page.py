"""The rankings' quality, as a summary and as a page."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from autoeval.core.tables import Rows, points
from autoeval.metrics.errors import spearman
from experiments.pages import Page, Table
from experiments.ranking.runs import RANK

Record = dict[str, Any]

ALL = "All"


def summarise(runs: list[Record]) -> dict[str, dict[str, Record]]:
    """Each score's mean rho and regret over the pairs of domains, by collection and for all."""
    found: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for run, _, models in _pairs(runs):
        for score in next(iter(models.values()))["scores"]:
            for group in (ALL, run["collection"]):
                found[group][score].append(quality(models, score))
    return {
        group: {
            score: {
                "pairs": len(each),
                **dict(zip(("rho", "regret"), np.mean(each, axis=0).tolist(), strict=True)),
            }
            for score, each in scores.items()
        }
        for group, scores in found.items()
    }


def quality(models: dict[str, Record], score: str) -> tuple[float, float]:
    """Returns Spearman's rho, and the regret: how far the chosen model's accuracy is below the best one's."""
    values, truth = np.array([(each["scores"][score], each["truth"]) for each in models.values()]).T
    return float(np.nan_to_num(spearman(values, truth))), float(truth.max() - truth[values.argmax()])


def page(results: Record) -> Page:
    runs, summary, shifts = results["runs"], results["summary"], results["sizes"]["shifts"]
    names = list(next(_pairs(runs))[2])
    cases = [each for _, _, models in _pairs(runs) for each in models.values()]
    covered = sum(each["interval"][0] <= each["truth"] <= each["interval"][1] for each in cases)
    seconds = np.median([run["seconds"] for run in runs])
    methods = " or ".join(dict.fromkeys(f"`{run['method']}`" for run in runs))
    header = [f"{group}, {scores[RANK]['pairs']} pairs" for group, scores in summary.items()]
    rows = [
        [score, *(f"{each[score]['rho']:.2f}; {points(each[score]['regret'])}" for each in summary.values())]
        for score in summary[ALL]
        if all(score in each for each in summary.values())
    ]
    return [
        f"# Ranking models, preset `{results['preset']}`",
        f"The models are {', '.join(names)}. Each is a frozen ImageNet network with a new head, trained at "
        "96 px on two fifths of a source domain. The rest is the seed set, and every other domain is a "
        f"target. `rank` has {shifts or 'its default number of'} shifts, and orders by {methods}.",
        "Cells are the mean Spearman's rho with the true accuracies, and the mean regret: how many points "
        "the chosen model is below the best.",
        Table("summary", [["Order by", *header], *rows]),
        f"The 90% intervals hold {covered} of {len(cases)} true accuracies. Fitting all of a source's models "
        f"took {seconds:.0f} s in the median.",
        "## Every pair",
        "Each model's true accuracy and its estimate, in %:",
        Table("pairs", _pair_rows(runs, names)),
    ]


def _pairs(runs: list[Record]) -> Iterator[tuple[Record, str, dict[str, Record]]]:
    return ((run, target, models) for run in runs for target, models in run["cases"].items())


def _pair_rows(runs: list[Record], names: list[str]) -> Rows:
    rows = [["Source to target", "Seed", "Rho", "Regret", *names]]
    for run, target, models in _pairs(runs):
        rho, regret = quality(models, RANK)
        cells = (f"{100 * each['truth']:.1f}; {100 * each['scores'][RANK]:.1f}" for each in models.values())
        rows.append([f"{run['source']} to {target}", str(run["seed"]), f"{rho:.2f}", points(regret), *cells])
    return rows
