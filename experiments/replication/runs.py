"""One set-up with one seed. A target's labels only score."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx

from autoeval.evaluator.fit import Generated
from autoeval.methods.paper import (
    PAPER_REPRESENTATIONS,
    UNSCALED,
    UNSCALED_STATISTICS,
    authors_network,
    linear,
    network,
)
from autoeval.metrics.errors import spearman
from autoeval.tasks.task import Methods
from experiments import common, digit_data, settings
from experiments.benchmark.convnet import ConvNet, train_convnet
from experiments.estimates import estimates_from, rows_of, truth_of
from experiments.replication.setups import OURS, Setup, digit_setups, natural_setups
from experiments.request import PAPER_TASK, Request
from experiments.settings import Sets
from experiments.workspace import Workspace

Record = dict[str, Any]

_FOR_DIGITS = Methods(
    (*PAPER_REPRESENTATIONS, *UNSCALED_STATISTICS),
    (
        linear("linear", "fd"),
        network("mlp"),
        authors_network("authors_mlp", UNSCALED),
    ),
)
# Halfway from our network to the authors'. It is fitted in our set-up alone.
_ON_OUR_INPUTS = authors_network("authors_mlp on unit features", "")

# Distances are measured to this many training digits.
_REFERENCE_IMAGES = 10_000

_DISTANCES = Methods((PAPER_REPRESENTATIONS[0], UNSCALED_STATISTICS[0]), (linear("linear", "fd"),))


@dataclass(frozen=True)
class Sizes:
    """`epochs` are LeNet-5's and the wider network's. `side` is that of the natural images."""

    seeds: tuple[int, ...]
    epochs: tuple[int, int]
    digits: tuple[int, int]
    natural: tuple[int, int]
    side: int


def digit_runs(data: Path, sizes: Sizes, workspace: Workspace) -> list[Record]:
    of_the_setting = settings.Sizes(sizes.seeds, Sets(*sizes.digits), None, {"epochs": sizes.epochs[0]})
    setting = settings.digits(data, workspace, of_the_setting)
    train, setups = digit_data.read_source(data).train, digit_setups(*sizes.digits)

    def run(name: str, setup: Setup, seed: int) -> Record:
        request = workspace.with_parts(_request_for(setup, setting.request(seed), _FOR_DIGITS))
        request = replace(request, train=train.images[:_REFERENCE_IMAGES])
        if setup.their_classifier:
            model = workspace.network(
                lambda: ConvNet(nnx.Rngs(0)), train_convnet, train, sizes.epochs[1], seed
            )
            request = replace(request, model=model)
        generated = workspace.generate(name, request)
        rows = rows_of(generated, setting.images)
        estimators = [*generated.methods.estimators, *[_ON_OUR_INPUTS] * (setup == setups[OURS])]
        estimates = estimates_from(generated.table, estimators, rows, seed)
        return _described(generated) | {"truth": truth_of(generated, setting.targets), "methods": estimates}

    return _each_run("digits", setups, sizes, workspace, run)


def natural_runs(data: Path, sizes: Sizes, workspace: Workspace) -> list[Record]:
    """Measures only how the distance follows accuracy, so it reads no target."""

    def setting_for(fine_tune: bool) -> settings.Setting:
        training = {"pretrained": "resnet18", "size": sizes.side, "fine_tune": fine_tune}
        return settings.natural(
            data, workspace, settings.Sizes(sizes.seeds, Sets(*sizes.natural), None, training), []
        )

    by_classifier = {fine_tune: setting_for(fine_tune) for fine_tune in (False, True)}

    def run(name: str, setup: Setup, seed: int) -> Record:
        request = _request_for(setup, by_classifier[setup.their_classifier].request(seed), _DISTANCES)
        return _described(workspace.generate(name, request))

    setups = natural_setups(by_classifier[False].paper_recipe, *sizes.natural)
    return _each_run("natural", setups, sizes, workspace, run)


def _each_run(
    setting: str,
    setups: dict[str, Setup],
    sizes: Sizes,
    workspace: Workspace,
    run: Callable[[str, Setup, int], Record],
) -> list[Record]:
    records = []
    for seed in sizes.seeds:
        for title, setup in setups.items():
            print(name := f"{setting}, seed {seed}: {title}", flush=True)
            found = workspace.record(name, partial(run, name, setup, seed))
            records.append({"setup": title, "seed": seed, **found})
    return records


def _request_for(setup: Setup, request: Request, methods: Methods) -> Request:
    task = replace(PAPER_TASK, methods=methods)
    return replace(request, recipe=setup.recipe, sets=setup.sets, set_size=setup.set_size, task=task)


def _described(generated: Generated) -> Record:
    table, shifted = generated.table, generated.table.numbers >= 0
    accuracy = table.accuracy[shifted]
    return {
        "seed_accuracy": generated.clean.accuracy,
        "rho": spearman(table.columns["fd"][shifted, 0], accuracy),
        "rho_unscaled": spearman(table.columns[f"fd{UNSCALED}"][shifted, 0], accuracy),
        "accuracy": common.accuracy_spread(accuracy),
        "sampling_error": float(np.sqrt(np.mean(accuracy * (1 - accuracy)) / generated.settings.set_size)),
    }
