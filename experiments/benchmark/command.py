"""Every method, with the defaults of `fit`: on 16 real digit domains, or on collections of photographs."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from autoeval.cli.running import new_app
from autoeval.core.cluster import join_cluster
from autoeval.core.defaults import DEFAULT_SET_SIZE, DEFAULT_SETS
from autoeval.core.errors import InputError, listed
from experiments import common
from experiments.benchmark import collection_page
from experiments.benchmark.collection import FEWEST_FOR_A_SOURCE, Collection, CollectionSizes
from experiments.benchmark.domains import read_domains
from experiments.benchmark.page import benchmark_page
from experiments.benchmark.photo_models import Classifier
from experiments.benchmark.plot import save_plot
from experiments.benchmark.runs import Benchmark, Sizes
from experiments.benchmark.summary import summarise
from experiments.common import Preset
from experiments.digit_data import read_source
from experiments.workspace import Workspace

SIZES = {
    Preset.QUICK: Sizes((0,), 1, 0, 0, 160, 200, 0),
    Preset.CPU: Sizes((0, 1, 2), 6, 1, 15, DEFAULT_SETS, DEFAULT_SET_SIZE, 160),
    Preset.PAPER: Sizes((0, 1, 2, 3, 4), 6, 6, 30, DEFAULT_SETS, DEFAULT_SET_SIZE, DEFAULT_SETS),
}
COLLECTION_SIZES = {
    Preset.QUICK: CollectionSizes((0,), 16),
    Preset.CPU: CollectionSizes((0,), None),
    Preset.PAPER: CollectionSizes((0, 1, 2), None),
}

app = new_app()


@app.command(help=__doc__)
def main(
    data: Annotated[Path | None, Option(help="The data folder, for the benchmark on digits.")] = None,
    out: common.OutOption = Path("out/benchmark"),
    preset: common.PresetOption = Preset.QUICK,
    collection: Annotated[
        list[Path] | None,
        Option(help="A folder of DOMAIN/CLASS/IMAGE, to run in the place of the digits. May be repeated."),
    ] = None,
    source: Annotated[
        list[str] | None, Option(help="Train on this domain of a collection alone. May be repeated.")
    ] = None,
    classifier: Annotated[
        list[Classifier] | None,
        Option(help="A collection's classifier. May be repeated. By default all, and head for quick."),
    ] = None,
    parts: common.PartsOption = None,
) -> None:
    join_cluster()
    workspace = Workspace(out, parts)
    if collection:
        usual = [Classifier.HEAD] if preset == Preset.QUICK else list(Classifier)
        _run_collections(collection, source or [], classifier or usual, workspace, preset)
    elif data is None or source or classifier:
        raise InputError("Give --data for the digits, or --collection, which --source and --classifier need.")
    else:
        _run_digits(data, workspace, preset)


def _run_collections(
    folders: list[Path],
    sources: list[str],
    classifiers: list[Classifier],
    workspace: Workspace,
    preset: Preset,
) -> None:
    sizes, collections = COLLECTION_SIZES[preset], [Collection.read(folder) for folder in folders]
    domains = [name for each in collections for name in each.domains]
    if unknown := [name for name in sources if name not in domains]:
        raise InputError(f"There is no domain {unknown[0]!r}. There are: {listed(domains)}.")
    common.check_out(out := workspace.out)

    workspace = workspace.for_inputs(sizes, *folders)
    runs = [run for each in collections for run in each.runs(sources, classifiers, sizes, workspace)]
    if not runs:
        raise InputError(
            f"No domain has the {FEWEST_FOR_A_SOURCE} images for a source. Name one as --source."
        )
    results: dict[str, Any] = {"preset": preset, "sizes": asdict(sizes), "own_methods": workspace.own_methods}
    results |= {"summary": collection_page.summarise(runs), "runs": runs}
    collection_page.save_plot(runs, workspace.own_methods, out / collection_page.PLOT)
    common.write_results(out, results, collection_page.collection_page(results))
    workspace.forget_records()


def _run_digits(data: Path, workspace: Workspace, preset: Preset) -> None:
    sizes, source = SIZES[preset], read_source(data)
    # The quick preset is for trying designs, so it leaves out the held-out domains.
    domains, missing = read_domains(data, kept_back=preset != Preset.QUICK)
    common.check_out(out := workspace.out)

    workspace = workspace.for_inputs(sizes, data / "digits", data / "backgrounds")
    benchmark = Benchmark(data, source, domains, sizes, workspace)
    runs = benchmark.runs()

    described = {
        name: {"images": len(each.images), "collection": each.collection, "kept_back": each.kept_back}
        for name, each in (domains | benchmark.mnist).items()
    }
    results: dict[str, Any] = {"preset": preset, "sizes": asdict(sizes), "domains": described}
    results |= {"missing": missing, "summary": summarise(runs, described), "runs": runs}
    save_plot(runs, workspace.own_methods, out / "estimated_against_true.png")
    common.write_results(out, results, benchmark_page(results))
    workspace.forget_records()
