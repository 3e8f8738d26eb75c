"""Errors by method: computed for each run, and then averaged over a setting's runs."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from autoeval.metrics.errors import MethodErrors, rmse

LENET, CONVNET, SVHN = "LeNet-5 from MNIST", "32-64-128 network from MNIST", "LeNet-5 from SVHN"

_PAPER_TARGETS = ("svhn_test", "usps_test")

Run = dict[str, Any]


def summarise(runs: list[Run], domains: dict[str, Any]) -> dict[str, dict[str, dict[str, float]]]:
    """Summarises the errors by setting, and then by method."""
    figures: dict[str, dict[str, list[dict[str, float]]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for method, score in run["methods"].items():
            figures[run["setting"]][method].append(errors_of(score, run["truth"], domains))
    return {
        setting: {
            method: {name: float(np.mean([each[name] for each in seeds])) for name in seeds[0]}
            for method, seeds in methods.items()
        }
        for setting, methods in figures.items()
    }


def over_the_seeds(runs: list[Run]) -> MethodErrors:
    """Arranges one setting's runs for the table that `compare` gives, with the best method first."""
    domains = list(runs[0]["truth"])

    def by_domain(kind: str) -> list[list[dict[str, Any]]]:
        return [
            [
                {method: score[kind][name] for method, score in run["methods"].items() if kind in score}
                for name in domains
            ]
            for run in runs
        ]

    truth = [[run["truth"][name] for name in domains] for run in runs]
    return MethodErrors.of(truth, by_domain("estimates"), by_domain("intervals")).best_first()


def errors_of(score: dict[str, Any], truth: dict[str, float], domains: dict[str, Any]) -> dict[str, float]:
    errors = {name: abs(score["estimates"][name] - true) for name, true in truth.items()}
    collections = defaultdict(list)
    for name, error in errors.items():
        collections[domains[name]["collection"]].append(error)
    bounds = [(*each, truth[name]) for name, each in score.get("intervals", {}).items() if each]
    return {
        "rmse": rmse(list(errors.values()), 0),
        "mean_error": float(np.mean(list(errors.values()))),
        "worst_error": max(errors.values()),
        "rmse_by_collection": rmse([rmse(each, 0) for each in collections.values()], 0),
        "rmse_svhn_usps": rmse([errors[name] for name in _PAPER_TARGETS if name in errors], 0),
        "rmse_without_mnist_m": rmse([error for name, error in errors.items() if name != "mnist_m"], 0),
        "rmse_kept_back": rmse([error for name, error in errors.items() if domains[name]["kept_back"]], 0),
        "coverage": float(np.mean([low <= true <= high for low, high, true in bounds]))
        if bounds
        else math.nan,
        "width": float(np.mean([high - low for low, high, _ in bounds])) if bounds else math.nan,
        "unseen_family_rmse": score.get("unseen_family_rmse", math.nan),
    }
