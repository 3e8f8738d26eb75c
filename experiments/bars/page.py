"""The study's page and figure."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from autoeval.core.tables import Rows, points
from autoeval.report.charts import save_figure
from experiments.bars.candidates import EPOCHS, STEP
from experiments.bars.data import VIEWS, draw_bars
from experiments.bars.study import RULES, SEED_SUBJECTS, SUBJECTS, TARGET_SUBJECTS, Record
from experiments.common import COLOURS
from experiments.pages import Page, Table

FIGURE = "bars.png"


def page(results: dict[str, Any]) -> Page:
    runs, leak = results["runs"], results["leak"]
    return [
        f"# Bars, preset `{results['preset']}`",
        "There are {} training, {} validation and {} test subjects. The new head's frozen convolution had "
        "an extra resource: {} + {} further subjects.".format(*SUBJECTS.values())
        + f" A subject has {VIEWS} views, and mirrored copies make "
        f"{runs[0]['training_images']} training images.",
        f"![Training images, and the first seed's validation cross-entropy]({FIGURE})",
        "## Choosing a model",
        f"Each candidate gets {EPOCHS} full-batch steps of {STEP}, and keeps its epoch of lowest validation "
        "cross-entropy. The lowest of the three is selected.",
        Table("candidates", _candidate_rows(runs)),
        "## The test",
        "Only the selected model sees the test subjects. The bound is the exact one-sided 95% one on the "
        "chance that a subject has any error.",
        Table("test", _test_rows(runs)),
        "## A split by image",
        f"{leak['subjects']} subjects have {leak['views']} photographs each, split {leak['sides'][0]} to "
        f"{leak['sides'][1]}. At random, {leak['computed']:.2f} subjects are expected on both sides, and "
        f"{leak['draws']:,} simulated splits have {leak['simulated']:.2f} on average. `autoeval.split` has "
        f"{leak['by_subject']}.",
        "## AutoEval with and without the label rule",
        f"The seed set has {SEED_SUBJECTS} new subjects, and each target {TARGET_SUBJECTS}. Half of the "
        f"{results['sets']:,} sample sets are turned a quarter. With the rule their labels swap, and "
        "without it they are inherited. Accuracies are in %, with 90% intervals.",
        Table("estimates", _estimate_rows(runs)),
    ]


def save_overview(run: Record, path: Path) -> None:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    views = draw_bars("training", SUBJECTS["training"], run["seed"]).images[: 4 * VIEWS, ..., 0]
    framed = np.pad(views, ((0, 0), (0, 1), (0, 1)), constant_values=np.nan).reshape(4, VIEWS, 7, 7)
    left.imshow(framed.transpose(1, 2, 0, 3).reshape(7 * VIEWS, -1), cmap="viridis", vmin=0, vmax=1)
    left.set(title="Four subjects, each with two views", xticks=[], yticks=[], frame_on=False)
    for (name, each), colour in zip(run["candidates"].items(), COLOURS, strict=True):
        right.semilogy(np.arange(1, EPOCHS + 1), each["curve"], color=colour, label=name)
    right.set(xlabel="Epoch", ylabel="Validation cross-entropy")
    right.spines[["top", "right"]].set_visible(False)
    right.legend(frameon=False)
    save_figure(figure, path)


def _right(score: Record) -> str:
    return f"{round(score['accuracy'] * score['images'])} of {score['images']}"


def _candidate_rows(runs: list[Record]) -> Rows:
    rows = [
        ["Candidate", "Seed", "Trained parameters", "Epoch", "Validation cross-entropy", "Right", "Selected"]
    ]
    for run in runs:
        for name, each in run["candidates"].items():
            numbers = map(str, (run["seed"], each["parameters"], each["epoch"]))
            scored, chosen = each["validation"], "yes" * (name == run["selected"])
            rows.append([name, *numbers, f"{scored['cross_entropy']:.4f}", _right(scored), chosen])
    return rows


def _test_rows(runs: list[Record]) -> Rows:
    rows = [["Seed", *runs[0]["test"], "Subjects with an error", "Bound"]]
    for run in runs:
        plain = next(iter(run["test"].values()))
        errors = f"{plain['subjects_with_errors']} of {plain['subjects']}"
        rows.append(
            [
                str(run["seed"]),
                *map(_right, run["test"].values()),
                errors,
                f"{plain['error_upper_bound']:.3f}",
            ]
        )
    return rows


def _estimate_rows(runs: list[Record]) -> Rows:
    def cell(found: Record) -> str:
        return (
            f"{points(found['value'])} ({100 * found['interval'][0]:.0f} to {100 * found['interval'][1]:.0f})"
        )

    rows = [["Target", "Seed", "True", *(name.capitalize() for name in RULES)]]
    for run in runs:
        record, seed = run["autoeval"], str(run["seed"])
        for target, truth in record["truth"].items():
            rows.append(
                [target, seed, points(truth), *(cell(record[name]["estimates"][target]) for name in RULES)]
            )
        rows.append(
            ["`fit` flags the turn", seed, "", *("yes" if record[name]["flags"] else "no" for name in RULES)]
        )
    return rows
