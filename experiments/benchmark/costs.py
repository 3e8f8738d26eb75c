"""What estimates cost."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from autoeval import Estimator, Evaluator
from autoeval.data.images import Images
from autoeval.estimators.base import predict_accuracy
from autoeval.estimators.selection import fit_state
from autoeval.evaluator.preparation import Prepared
from autoeval.metaset.real import RealRows
from autoeval.metaset.table import select_rows
from autoeval.representations.streaming import Reducer


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command_seconds(evaluator: Evaluator, images: Images) -> float:
    """`autoeval estimate` in a new process, with nothing compiled beforehand."""
    with tempfile.TemporaryDirectory() as folder:
        stored, target = Path(folder, "evaluator"), Path(folder, "target.npz")
        evaluator.save(stored)
        np.savez(target, images=images)
        command = [sys.executable, "-m", "autoeval", "estimate", str(stored), str(target), "--json"]
        uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        return seconds(partial(subprocess.run, command, env=uncached, check=True, capture_output=True))


def method_seconds(prepared: Prepared, images: Images) -> dict[str, float]:
    """The forward passes and representations that each method needs, once compiled."""
    by_needs: dict[frozenset[str], float] = {}
    costs = {}
    for estimator in prepared.methods.estimators:
        needs = _needs(estimator, prepared)
        if needs not in by_needs:
            classifier = prepared.classifier
            classifier = replace(
                classifier,
                companion=classifier.companion if needs & {"signals", "companion_agreement"} else None,
                second=classifier.second if "agreement" in needs else None,
                views="invariance" in needs,
            )
            representations = [each for each in prepared.methods.representations if each.name in needs]
            row_of = RealRows(classifier, Reducer(representations, prepared.reducer.states))
            row_of(images, "the target")
            by_needs[needs] = seconds(partial(row_of, images, "the target"))
        costs[estimator.name] = by_needs[needs]
    return costs


class _Recording(dict[str, np.ndarray]):
    """Columns that note which of them are read."""

    def __init__(self, columns: dict[str, np.ndarray]) -> None:
        super().__init__(columns)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> np.ndarray:
        self.read.add(name)
        return super().__getitem__(name)


def _needs(estimator: Estimator, prepared: Prepared) -> frozenset[str]:
    table = select_rows(prepared.table, np.arange(4))
    columns = _Recording(table.columns)
    predict_accuracy(estimator, columns, fit_state(estimator, table, table, jax.random.key(0)))
    return frozenset(columns.read)
