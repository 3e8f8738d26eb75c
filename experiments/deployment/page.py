"""The experiment's tables."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from autoeval.core.tables import Rows, points
from experiments.deployment import trials
from experiments.deployment.fits import DIGITS
from experiments.deployment.trials import Record
from experiments.pages import Page, Table, lacking

_METHODS = ("ours", "cbpe")
_LABELLINGS = (trials.CHOSEN, trials.ALONE, trials.RANDOM_FEW, trials.RANDOM_MANY, trials.MISLED)
_ERRORS = ["Macro F1: ours", "CBPE", "A class's recall: ours", "CBPE"]


def page(results: dict[str, Any]) -> Page:
    runs = results["runs"]
    cases = [{**run, **target} for run in runs for target in run["targets"]]
    peer = (
        f"CBPE is that of NannyML {results['nannyml']}" if results["nannyml"] else "NannyML is not installed"
    )
    return [
        f"# Classes, chosen labels and alerts, preset `{results['preset']}`",
        f"LeNet-5 on digits, and a ResNet-18 with a new head on photographs.{lacking(results['missing'])}",
        "## Scores by class",
        f"Mean absolute errors in points. {peer}. Both methods learn from the same seed set.",
        Table(
            "classes",
            [
                ["Targets", "Cases", *_ERRORS],
                *([name, str(len(of)), *_errors(of)] for name, of in _groups(cases)),
            ],
        ),
        "Coverage in % and width in points of the 90% intervals. A cell's width is a share of all images:",
        Table("intervals", _intervals(cases)),
        "## Chosen labels",
        f"Over {results['sizes']['draws']} draws for each target with more than {trials.MANY} images. Random "
        "labels are combined with the label-free estimate, unless they stand alone. A misled estimate is "
        f"moved by {100 * trials.MISLED_BY:.0f} points, and its images' chances are shuffled.",
        Table("labels", _labels([each for each in cases if each["labels"]])),
        "## Alerts",
        f"A day has {trials.IMAGES_IN_A_DAY} images, drawn from clean ones that played no part in the "
        f"fit. For a drop, enough are replaced by another domain's, or made noisy or blurred, to cost "
        f"{100 * trials.DROP:.0f} points. Drops are judged after the unshifted days, and as the first day.",
        Table("alerts", _alerts(runs, results["sizes"]["draws"])),
        "## Every case",
        Table("cases", _cases(cases)),
    ]


def _groups(cases: Sequence[Record]) -> Iterator[tuple[str, list[Record]]]:
    groups: dict[str, list[Record]] = {}
    for case in cases:
        groups.setdefault(case["collection"], []).append(case)
    groups["digits, kept back"] = [each for each in cases if each.get("kept_back")]
    groups["all photographs"] = [each for each in cases if each["collection"] != DIGITS]
    return ((name, of) for name, of in groups.items() if of)


def _errors(cases: Sequence[Record]) -> list[str]:
    known = {method: [each for each in cases if method in each] for method in _METHODS}
    macro = (
        [abs(each[method]["macro_f1"] - each["true_macro_f1"]) for each in of] for method, of in known.items()
    )
    recall = ([each[method]["recall_error"] for each in of] for method, of in known.items())
    return [_mean(each) for each in (*macro, *recall)]


def _intervals(cases: Sequence[Record]) -> Rows:
    def cell(of: Sequence[Record], name: str) -> str:
        means = (np.mean([each["intervals"][name][kind] for each in of]) for kind in ("coverage", "width"))
        return "{:.0f}; {:.1f}".format(*(100 * each for each in means))

    names = list(cases[0]["intervals"])
    return [
        ["Targets", *names],
        *([group, *(cell(of, name) for name in names)] for group, of in _groups(cases)),
    ]


def _labels(cases: Sequence[Record]) -> Rows:
    rows = [["Targets", "Labels", "RMSE", "Bias", "Coverage, %", "Lowest case", "Width"]]
    for group, of in _groups(cases):
        for name in _LABELLINGS:
            found = {
                key: np.array([each["labels"][name][key] for each in of], float)
                for key in of[0]["labels"][name]
            }
            coverage = found["coverage"]
            figures = (
                found["squared_error"].mean() ** 0.5,
                found["bias"].mean(),
                coverage.mean(),
                coverage.min(),
            )
            rows.append([group, name, *map(points, (*figures, found["width"].mean()))])
    return rows


def _alerts(runs: Sequence[Record], days: int) -> Rows:
    rows = [
        ["Fit", "Seed images", "Seed, %", "Clean days, %", f"False alerts in {days} days", "Drops caught, %"]
    ]
    rows[0] += ["As the first day", "Worst cause"]
    for run in runs:
        worst = min(run["drops"], key=lambda each: each["caught"], default=None)
        rows.append(
            [
                _title(run),
                str(run["seed_images"]),
                *map(points, (run["seed_accuracy"], run["fresh_accuracy"])),
                str(run["false_alerts"]),
                *(
                    _mean([each[key] for each in run["drops"]])
                    for key in ("caught", "caught_without_history")
                ),
                f"{worst['cause']}: {100 * worst['caught']:.0f}" if worst else "-",
            ]
        )
    drops = [each for run in runs for each in run["drops"]]
    false_alerts = f"{np.mean([run['false_alerts'] for run in runs]):.1f}"
    caught = (_mean([each[key] for each in drops]) for key in ("caught", "caught_without_history"))
    return [*rows, ["Mean", "", "", "", false_alerts, *caught, ""]]


def _cases(cases: Sequence[Record]) -> Rows:
    def rmse(case: Record, name: str) -> str:
        return points(case["labels"][name]["squared_error"] ** 0.5) if case["labels"] else "-"

    rows = (
        [
            _title(each),
            each["target"],
            points(each["true_macro_f1"]),
            *_errors([each]),
            *(rmse(each, name) for name in _LABELLINGS[:2]),
        ]
        for each in cases
    )
    return [
        ["Fit", "Target", "True macro F1", *_ERRORS, *(f"RMSE: {name}" for name in _LABELLINGS[:2])],
        *rows,
    ]


def _title(run: Record) -> str:
    return f"{run['collection']}: {run['source']}, seed {run['seed']}"


def _mean(values: Sequence[float]) -> str:
    return points(float(np.mean(values)) if len(values) else None)
