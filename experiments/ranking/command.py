"""Ranks eight models of mixed families on every pair of domains in collections of photographs."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from autoeval.cli.models import read_parts
from autoeval.cli.running import new_app
from autoeval.core.errors import InputError
from autoeval.evaluator.opinions import SharedWork
from experiments import common
from experiments.benchmark.collection import FEWEST_FOR_A_SOURCE, Collection, CollectionSizes
from experiments.common import Preset
from experiments.ranking.models import BACKBONES, backbone
from experiments.ranking.page import page, summarise
from experiments.ranking.runs import run_source
from experiments.workspace import Workspace

SIZES = {
    Preset.QUICK: CollectionSizes((0,), 8),
    Preset.CPU: CollectionSizes((0,), 16),
    Preset.PAPER: CollectionSizes((0, 1, 2), None),
}

app = new_app()


@app.command(help=__doc__)
def main(
    collection: Annotated[list[Path], Option(help="A folder of DOMAIN/CLASS/IMAGE. May be repeated.")],
    out: common.OutOption,
    preset: common.PresetOption = Preset.QUICK,
    parts: Annotated[Path | None, Option(help="A Python file with your own parts, for --method.")] = None,
    method: Annotated[str | None, Option(help="The estimator that `rank` orders by.")] = None,
) -> None:
    common.check_out(out)
    sizes, collections = SIZES[preset], [Collection.read(folder) for folder in collection]
    sources = [
        (each, name)
        for each in collections
        for name, domain in each.domains.items()
        if len(domain.images) >= FEWEST_FOR_A_SOURCE
    ]
    if not sources:
        raise InputError(f"No domain has the {FEWEST_FOR_A_SOURCE} images for a source.")
    workspace, runs = Workspace(out, parts).for_inputs((sizes, method), *collection), []
    backbones, own = {name: backbone(name) for name in BACKBONES}, read_parts(parts).methods
    for seed in sizes.seeds:
        shared, options = SharedWork(), {"seed": seed, "method": method, **own}
        for each, source in sources:
            print(name := f"{each.name}: from {source}, seed {seed}", flush=True)
            found = workspace.record(
                name, partial(run_source, each, source, backbones, shared, options, sizes.shifts)
            )
            runs.append({"collection": each.name, "source": source, "seed": seed, **found})
    results: dict[str, Any] = {"preset": preset, "sizes": asdict(sizes)}
    results |= {"summary": summarise(runs), "runs": runs}
    common.write_results(out, results, page(results))
    workspace.forget_records()
