"""Estimates for real targets from a meta-set. Only `truth_of` reads the targets' labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from autoeval import Estimator
from autoeval.data.images import Images
from autoeval.evaluator.fit import Generated
from autoeval.metaset.summarise import RealRows
from autoeval.metaset.table import Table
from autoeval.methods.estimator import fit_estimators, predict
from autoeval.metrics.errors import rmse
from autoeval.metrics.metric import measure
from autoeval.tasks.task import GivenData

# By method, and then by target.
Estimates = dict[str, dict[str, float]]


def rows_of(generated: Generated, targets: Mapping[str, Images]) -> dict[str, Table]:
    """Computes each target's row of representations, with the same compiled program as `estimate`."""
    real_rows = RealRows(generated.models, generated.reducer)
    return {
        name: real_rows(images, name, generated.clean.class_mix).table for name, images in targets.items()
    }


def estimates_from(
    table: Table, estimators: Sequence[Estimator], rows: dict[str, Table], seed: int
) -> Estimates:
    """Fits the estimators on this table, and returns their estimates for the targets' `rows`."""
    states, _ = fit_estimators(estimators, table, jax.random.key(seed))
    return {
        each.name: {name: predict(each, row, states[each.name]).item() for name, row in rows.items()}
        for each in estimators
    }


def truth_of(generated: Generated, targets: Mapping[str, Any]) -> dict[str, float]:
    """Measures each target's true value. A target has `images` and `labels`."""
    task, model = generated.task, generated.model
    return {
        name: float(
            measure(model, task.scorer(model), task.open_labelled(model, GivenData(each.images, each.labels)))
        )
        for name, each in targets.items()
    }


def best_first(runs: Sequence[dict[str, Any]], names: Sequence[str]) -> list[str]:
    """Sorts the methods by their RMSE on these targets. A method that any run lacks is left out."""
    shared = [method for method in runs[0]["methods"] if all(method in run["methods"] for run in runs)]
    return sorted(shared, key=lambda method: np.mean(errors_by_seed(runs, method, names)))


def errors_by_seed(runs: Sequence[dict[str, Any]], method: str, names: Sequence[str]) -> list[float]:
    """Returns a method's RMSE in each run. On a single target, that is the absolute error."""
    return [rmse_over(names, run["methods"][method], run["truth"]) for run in runs]


def rmse_over(names: Sequence[str], estimates: Mapping[str, float], truth: Mapping[str, float]) -> float:
    return rmse([estimates[name] for name in names], [truth[name] for name in names])
