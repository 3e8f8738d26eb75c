"""Every method on 16 real digit domains, from MNIST and from SVHN, with the defaults of `fit`."""

import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx

from autoeval.cli.running import new_app
from autoeval.cluster import join_cluster
from autoeval.data.readers import ImageSet
from autoeval.errors import InputError
from autoeval.fitting import fit_on
from autoeval.methods import DEFAULT_METHODS, PAPER_METHODS, Methods
from autoeval.models.classifier import Model
from autoeval.preparation import DEFAULT_SET_SIZE, DEFAULT_SETS, Request
from experiments import common
from experiments.benchmark.convnet import ConvNet, train_convnet
from experiments.benchmark.costs import command_seconds, method_seconds
from experiments.benchmark.designs import DESIGNS, WITHOUT_COMPANION
from experiments.benchmark.domains import Domain, read_domains, split_svhn
from experiments.benchmark.page import benchmark_page
from experiments.benchmark.plot import save_plot
from experiments.benchmark.scoring import score_defaults, score_methods
from experiments.benchmark.summary import CONVNET, LENET, SVHN, summarise
from experiments.common import Preset
from experiments.digit_data import INPUT, DigitSource, read_source
from experiments.workspace import Workspace


@dataclass(frozen=True)
class Sizes:
    """`optional_sets` is for the scores that need further passes. A part with no epochs is left out."""

    seeds: tuple[int, ...]
    epochs: int
    convnet_epochs: int
    svhn_epochs: int
    sets: int
    set_size: int
    optional_sets: int


SIZES = {
    Preset.QUICK: Sizes((0,), 1, 0, 0, 160, 200, 0),
    Preset.CPU: Sizes((0, 1, 2), 6, 1, 15, DEFAULT_SETS, DEFAULT_SET_SIZE, 160),
    Preset.PAPER: Sizes((0, 1, 2, 3, 4), 6, 6, 30, DEFAULT_SETS, DEFAULT_SET_SIZE, DEFAULT_SETS),
}

Run = dict[str, Any]

app = new_app()


@app.command(help=__doc__)
def main(data: common.DataOption, out: common.OutOption, preset: common.PresetOption = Preset.QUICK) -> None:
    join_cluster()
    sizes, source, workspace = SIZES[preset], read_source(data), Workspace(out)
    # The quick preset is for trying designs, so it does not look at the domains that are kept back.
    domains, missing = read_domains(data, kept_back=preset != Preset.QUICK)
    if not domains:
        raise InputError(f"{data} has none of the digit domains. Run python -m data_scripts --out {data}")
    common.check_out(out)

    runs = _lenet_runs(workspace, source, domains, sizes)
    if sizes.convnet_epochs:
        seed = _announce(CONVNET, sizes.seeds[0])
        model = workspace.network(
            lambda: ConvNet(nnx.Rngs(0)), train_convnet, source.train, sizes.convnet_epochs, seed
        )
        prepared = workspace.prepare("convnet", _request(model, source.seed, sizes, seed))
        runs.append(
            {"setting": CONVNET, "seed": seed, **score_defaults(prepared, fit_on(prepared), domains, ())}
        )
    if sizes.svhn_epochs and "svhn_test" in domains:
        runs += _svhn_runs(workspace, data, source, domains, sizes)

    described = {
        name: {"images": len(each.images), "collection": each.collection, "kept_back": each.kept_back}
        for name, each in (domains | _mnist_domain(source)).items()
    }
    results: dict[str, Any] = {"preset": preset, "sizes": asdict(sizes), "domains": described}
    results |= {"missing": missing, "summary": summarise(runs, described), "runs": runs}
    save_plot(runs, out / "estimated_against_true.png")
    common.write_results(out, results, benchmark_page(results))


def _lenet_runs(
    workspace: Workspace, source: DigitSource, domains: dict[str, Domain], sizes: Sizes
) -> list[Run]:
    """The first seed also measures the costs and the paper's recipe."""
    # Each model's second model is the next seed's, so there must be two.
    seeds = (
        sizes.seeds if len(sizes.seeds) > 1 or not sizes.optional_sets else (*sizes.seeds, sizes.seeds[0] + 1)
    )
    models = [workspace.lenet(source.train, sizes.epochs, seed) for seed in seeds]
    timed, runs = INPUT(source.seed.images), []
    for index, seed in enumerate(sizes.seeds):
        request, start = (
            _request(models[index], source.seed, sizes, _announce(LENET, seed)),
            time.perf_counter(),
        )
        prepared = workspace.prepare(f"lenet {seed}", request)
        evaluator = fit_on(prepared)
        costs: dict[str, Any] = {
            "images": len(timed),
            "fit": None if prepared.resumed else time.perf_counter() - start,
        }
        if index == 0:
            costs |= {
                "command": command_seconds(evaluator, timed),
                "methods": method_seconds(prepared, timed),
            }
        run = {"setting": LENET, "seed": seed, **score_defaults(prepared, evaluator, domains, DESIGNS)}
        if sizes.optional_sets:
            optional = replace(
                request,
                sets=sizes.optional_sets,
                companion=False,
                second_model=models[(index + 1) % len(models)],
                extra_scores=["invariance", "semi_structured"],
                built_in=Methods((), ()),
            )
            prepared = workspace.prepare(f"optional {seed}", optional)
            run["methods"] |= score_methods(prepared, domains, intervals=True)
            if index == 0:
                costs["methods"] |= method_seconds(prepared, timed)
        if index == 0:
            methods = Methods(DEFAULT_METHODS.representations, (*PAPER_METHODS.estimators, WITHOUT_COMPANION))
            prepared = workspace.prepare(
                "paper", replace(request, recipe="paper", backgrounds=source.backgrounds, built_in=methods)
            )
            run |= {"costs": costs, "paper_recipe": score_methods(prepared, domains, intervals=False)}
        runs.append(run)
    return runs


def _svhn_runs(
    workspace: Workspace, data: Path, source: DigitSource, domains: dict[str, Domain], sizes: Sizes
) -> list[Run]:
    targets = _mnist_domain(source) | {name: each for name, each in domains.items() if name != "svhn_test"}
    runs = []
    for seed in sizes.seeds:
        if (parts := split_svhn(data, domains["svhn_test"], seed)) is None:
            break
        model = workspace.lenet(parts[0], sizes.svhn_epochs, _announce(SVHN, seed))
        prepared = workspace.prepare(f"svhn {seed}", _request(model, parts[1], sizes, seed))
        runs.append(
            {"setting": SVHN, "seed": seed, **score_defaults(prepared, fit_on(prepared), targets, ())}
        )
    return runs


def _mnist_domain(source: DigitSource) -> dict[str, Domain]:
    return {"mnist": Domain(source.seed.images, np.asarray(source.seed.labels), "MNIST")}


def _request(model: Model, labelled: ImageSet, sizes: Sizes, seed: int) -> Request:
    """No training set, masks or backgrounds: only the model and the seed set."""
    return Request(model, INPUT(labelled.images), labelled.labels, sizes.sets, sizes.set_size, seed=seed)


def _announce(setting: str, seed: int) -> int:
    print(f"{setting}, seed {seed}.", flush=True)
    return seed
