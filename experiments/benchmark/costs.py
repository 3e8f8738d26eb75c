"""What estimates cost."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from autoeval import Evaluator
from autoeval.data.images import Images
from autoeval.evaluator.fit import Generated
from autoeval.metaset.reducer import Reducer
from autoeval.metaset.summarise import RealRows
from autoeval.models.model import MAIN


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command_seconds(evaluator: Evaluator, images: Images) -> float:
    """Times `autoeval estimate` in a new process, with nothing compiled beforehand."""
    with tempfile.TemporaryDirectory() as folder:
        stored, target = Path(folder, "evaluator"), Path(folder, "target.npz")
        evaluator.save(stored)
        np.savez(target, images=images)
        command = [sys.executable, "-m", "autoeval", "estimate", str(stored), str(target), "--json"]
        uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        return seconds(partial(subprocess.run, command, env=uncached, check=True, capture_output=True))


def method_seconds(generated: Generated, images: Images) -> dict[str, float]:
    """Times the forward passes and representations that each method needs, once compiled."""
    by_needs: dict[frozenset[str], float] = {}
    costs = {}
    for estimator in generated.methods.estimators:
        needs = frozenset(name.partition("/")[0] for name in estimator.requires)
        if needs not in by_needs:
            representations = [each for each in generated.methods.representations if each.name in needs]
            required = {MAIN, *(name for each in representations for name in each.requires)}
            models = {name: generated.models[name] for name in required}
            row_of = RealRows(models, Reducer(representations, generated.reducer.states))
            row_of(images, "the target")
            by_needs[needs] = seconds(partial(row_of, images, "the target"))
        costs[estimator.name] = by_needs[needs]
    return costs
