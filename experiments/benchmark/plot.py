"""Estimated against true accuracy."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from autoeval.methods.builtin import DEFAULT
from autoeval.report.charts import STYLES, save_figure
from experiments.benchmark.summary import Run

_PEERS = {"cot": ("#E69F00", "^"), "atc_mc": ("#999999", "x")}


def save_plot(runs: list[Run], own_methods: Sequence[str], path: Path) -> None:
    """A panel for each setting, and a point for each seed and domain."""
    others = _PEERS | dict(zip(own_methods, cycle(STYLES[1:])))
    settings = list(dict.fromkeys(run["setting"] for run in runs))
    figure = Figure(figsize=(4.6 * len(settings), 4.9), layout="constrained")
    for axes, setting in zip(figure.subplots(1, len(settings), squeeze=False)[0], settings, strict=True):
        cases = [(run, name) for run in runs if run["setting"] == setting for name in run["truth"]]
        truth = [100 * run["truth"][name] for run, name in cases]

        def values(method: str, kind: str = "estimates", cases: list[tuple[Run, str]] = cases) -> np.ndarray:
            return 100 * np.array([run["methods"][method][kind][name] for run, name in cases])

        axes.axline((0, 0), slope=1, color="black", linewidth=0.8)
        for method, (colour, marker) in others.items():
            axes.scatter(truth, values(method), s=16, color=colour, marker=marker, label=method)
        axes.vlines(truth, *values(DEFAULT.name, "intervals").T, color="#0072B2", alpha=0.35, linewidth=1)
        axes.scatter(
            truth, values(DEFAULT.name), s=20, color="#0072B2", label=f"{DEFAULT.name}, 90% interval"
        )
        axes.set(title=setting, xlabel="True accuracy, %", ylabel="Estimate, %", xlim=(0, 100), ylim=(0, 100))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="lower right")
    save_figure(figure, path)
