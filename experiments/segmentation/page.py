"""The experiment's tables and its figure."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from autoeval.methods.dice import DEFAULT_FOR_DICE
from autoeval.report.charts import save_figure
from experiments.common import COLOURS
from experiments.pages import Page, Table, lacking
from experiments.segmentation.corruptions import AS_IT_IS

FIGURE = "estimated_against_true.png"

Record = dict[str, Any]

_DEFAULT, _RIVAL = DEFAULT_FOR_DICE.name, "calibrated_soft_dice"

# Held out: this domain played no part in choosing the default estimator and recipe.
_KEPT_BACK = "CHASE_DB1"

_PARTS: dict[str, Callable[[Record], bool]] = {
    "All": lambda case: True,
    "As they are": lambda case: case["version"] == AS_IT_IS,
    "Corrupted": lambda case: case["version"] != AS_IT_IS,
    f"Without {_KEPT_BACK}": lambda case: _KEPT_BACK not in (case["source"], case["domain"]),
    f"With {_KEPT_BACK}": lambda case: _KEPT_BACK in (case["source"], case["domain"]),
}


def summarise(runs: Sequence[Record]) -> dict[str, dict[str, float]]:
    """Each method's mean absolute error, for each part of the targets that the runs have."""
    parts = {name: list(filter(has, _cases(runs))) for name, has in _PARTS.items()}
    return {
        method: {name: _error(cases, method) for name, cases in parts.items() if cases}
        for method in parts["All"][0]["estimates"]
    }


def page(results: Record) -> Page:
    sizes, errors, runs = results["sizes"], results["errors"], results["runs"]
    cases, methods = _cases(runs), list(errors)
    cut = f" Domains are cut to {sizes['images']} images of {sizes['side']} pixels a side." * bool(
        sizes["side"]
    )
    rho = {name: np.nanmean([case["ranking"][name] for case in cases]) for name in (_DEFAULT, _RIVAL)}
    width = np.mean([np.ptp(case["interval"]) for case in cases])
    natural = list(filter(_PARTS["As they are"], cases))

    def by(title: str, key: Callable[[Record], str]) -> Table:
        groups = [(name, list(group)) for name, group in groupby(sorted(cases, key=key), key)]
        rows = [
            [name, *(f"{_error(group, m):.3f}" for m in methods), _covered(group)] for name, group in groups
        ]
        return Table(f"by {title}", [[title, *methods, "In the interval"], *rows])

    return [
        f"# Dice on retinal vessels, preset `{results['preset']}`",
        f"Each U-Net trains for {sizes['steps']:,} steps on half of a domain's subjects. The other half "
        f"gives {sizes['sets']:,} sample sets of {sizes['set_size']} images. Targets are the other domains, "
        f"as they are and under five corruptions that no sample set has.{cut}{lacking(results['missing'])}",
        f"## Mean absolute error in Dice\n\n`{_DEFAULT}` is the default. It and its recipe were chosen on "
        f"the pairs without {_KEPT_BACK}, so those with it are the test.",
        Table(
            "errors",
            [
                ["Method", *errors[_DEFAULT]],
                *([name, *(f"{value:.3f}" for value in own.values())] for name, own in errors.items()),
            ],
        ),
        f"The default's 90% interval holds the truth in {_covered(cases)} cases, and in {_covered(natural)} "
        f"without a corruption. Its mean width is {width:.2f}. "
        f"Its ranking of a target's images has a mean Spearman's rho of {rho[_DEFAULT]:.2f} with their true "
        f"Dice, and that by calibrated soft Dice has {rho[_RIVAL]:.2f}.",
        f"![Estimated against true Dice]({FIGURE})",
        by("Pair", lambda case: f"{case['source']} to {case['domain']}"),
        by("Version", lambda case: case["version"]),
        by("Seed", lambda case: str(case["seed"])),
        "## Each U-Net",
        Table(
            "models",
            [
                ["Source", "Seed", "Training images", "Seed images", "Their Dice", "Validation RMSE"],
                *(
                    [
                        run["source"],
                        *map(str, [run["seed"], *run["images"]]),
                        f"{run['seed_dice']:.3f}",
                        f"{run['validation_rmse'][_DEFAULT]:.3f}",
                    ]
                    for run in runs
                ),
            ],
        ),
        "## Every estimate",
        Table(
            "estimates",
            [["Source to target", "Seed", "True", *methods, "90% interval", "Warnings"], *map(_row, cases)],
        ),
    ]


def _row(case: Record) -> list[str]:
    return [
        f"{case['source']} to {case['domain']}, {case['version']}",
        str(case["seed"]),
        *(f"{value:.3f}" for value in (case["truth"], *case["estimates"].values())),
        "{:.2f} to {:.2f}".format(*case["interval"]),
        " ".join(case["warnings"]),
    ]


def save_plot(runs: Sequence[Record], own_methods: Sequence[str], path: Path) -> None:
    cases, methods = _cases(runs), (_DEFAULT, _RIVAL, *own_methods)
    figure = Figure(figsize=(4.8 * len(methods), 5.7), layout="constrained")
    for axes, method in zip(figure.subplots(1, len(methods)), methods, strict=True):
        axes.axline((0, 0), slope=1, color="grey", lw=0.8)
        for source, colour in zip(dict.fromkeys(case["source"] for case in cases), COLOURS, strict=False):
            for part, fill in (("As they are", colour), ("Corrupted", "none")):
                own = [case for case in filter(_PARTS[part], cases) if case["source"] == source]
                points = np.transpose([(case["truth"], case["estimates"][method]) for case in own])
                label = f"From {source}, {part.lower()}" if method == _DEFAULT else None
                axes.scatter(*points, 26, facecolors=fill, edgecolors=colour, label=label)
        axes.set(xlim=(0, 1), ylim=(0, 1), aspect=1, xlabel="True Dice", ylabel="Estimated Dice")
        axes.set_title(f"{method}: mean error {_error(cases, method):.3f}")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower center", ncols=3)
    save_figure(figure, path)


def _cases(runs: Sequence[Record]) -> list[Record]:
    return [{"source": run["source"], "seed": run["seed"], **each} for run in runs for each in run["targets"]]


def _error(cases: Iterable[Record], method: str) -> float:
    return float(np.mean([abs(case["estimates"][method] - case["truth"]) for case in cases]))


def _covered(cases: Sequence[Record]) -> str:
    inside = sum(case["interval"][0] <= case["truth"] <= case["interval"][1] for case in cases)
    return f"{inside} of {len(cases)}"
