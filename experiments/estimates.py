"""Estimates for real targets from a meta-set. The targets' labels give `truth_of`, and nothing else."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from autoeval import Estimator
from autoeval.core.storage import Arrays
from autoeval.data.images import Images
from autoeval.estimators.base import predict_accuracy
from autoeval.estimators.selection import fit_estimators
from autoeval.evaluator.preparation import Prepared
from autoeval.io.readers import ImageSet
from autoeval.metaset.real import RealRows
from autoeval.metaset.table import Table
from autoeval.metrics.accuracy import true_accuracy
from autoeval.metrics.error import rmse

# By method, and then by target.
Estimates = dict[str, dict[str, float]]


def rows_of(prepared: Prepared, targets: Mapping[str, Images]) -> dict[str, Arrays]:
    row_of = RealRows(prepared.classifier, prepared.reducer)
    return {name: row_of(images, name) for name, images in targets.items()}


def estimates_from(
    table: Table, estimators: Sequence[Estimator], rows: dict[str, Arrays], seed: int
) -> Estimates:
    """What `fit` with this table and then `estimate` give."""
    states, _ = fit_estimators(estimators, table, jax.random.key(seed))
    columns = {name: {key: value[None] for key, value in row.items()} for name, row in rows.items()}
    return {
        each.name: {
            name: predict_accuracy(each, row, states[each.name]).item() for name, row in columns.items()
        }
        for each in estimators
    }


def truth_of(prepared: Prepared, targets: Mapping[str, ImageSet]) -> dict[str, float]:
    return {
        name: true_accuracy(prepared.classifier, target.images, np.asarray(target.labels))
        for name, target in targets.items()
    }


def best_first(runs: Sequence[dict[str, Any]], names: Sequence[str]) -> list[str]:
    """The methods by their RMSE on these targets. One that a run lacks (no companion) is left out."""
    shared = [method for method in runs[0]["methods"] if all(method in run["methods"] for run in runs)]
    return sorted(shared, key=lambda method: np.mean(errors_by_seed(runs, method, names)))


def errors_by_seed(runs: Sequence[dict[str, Any]], method: str, names: Sequence[str]) -> list[float]:
    """On a single target, the RMSE is the absolute error."""
    return [rmse_over(names, run["methods"][method], run["truth"]) for run in runs]


def rmse_over(names: Sequence[str], estimates: Mapping[str, float], truth: Mapping[str, float]) -> float:
    return rmse([estimates[name] for name in names], [truth[name] for name in names])
