"""Measures scores by class against NannyML, chosen labels against random ones, and a monitor's alerts."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from autoeval.cli.running import new_app
from experiments import common
from experiments.benchmark.collection import Collection
from experiments.benchmark.domains import read_domains
from experiments.common import Preset
from experiments.deployment.cbpe import installed_version
from experiments.deployment.fits import DIGITS, PlannedFit, Sizes, digit_fits, photo_fits
from experiments.deployment.page import page
from experiments.deployment.trials import Record, run_trials
from experiments.digit_data import read_source
from experiments.workspace import Workspace

SIZES = {
    Preset.QUICK: Sizes((0,), (0,), epochs=1, sets=160, shifts=8, draws=10),
    Preset.CPU: Sizes((0, 1), (0,), epochs=6, sets=None, shifts=None, draws=100),
    Preset.PAPER: Sizes((0, 1, 2, 3, 4), (0, 1, 2), epochs=6, sets=None, shifts=None, draws=1000),
}

app = new_app()


@app.command(help=__doc__)
def main(
    data: common.DataOption,
    out: common.OutOption,
    collection: Annotated[
        list[Path] | None, Option(help="A folder of photographs, as DOMAIN/CLASS/IMAGE. May be repeated.")
    ] = None,
    preset: common.PresetOption = Preset.QUICK,
) -> None:
    sizes, folders = SIZES[preset], collection or []
    source, (domains, missing) = read_source(data), read_domains(data, kept_back=preset != Preset.QUICK)
    collections = [Collection.read(folder) for folder in folders]
    common.check_out(out)
    workspace, runs = Workspace(out).for_inputs((sizes, installed_version()), data / "digits", *folders), []
    for planned in (
        *digit_fits(source, domains, sizes, workspace),
        *photo_fits(collections, sizes, workspace),
    ):
        print(name := f"{planned.collection}: from {planned.source}, seed {planned.seed}", flush=True)
        run = workspace.record(name, partial(_run, planned, sizes.draws))
        for target in run["targets"]:
            target["kept_back"] = planned.collection == DIGITS and domains[target["target"]].kept_back
        runs.append({"collection": planned.collection, "source": planned.source, "seed": planned.seed, **run})
    results: dict[str, Any] = {"preset": preset, "sizes": asdict(sizes), "nannyml": installed_version()}
    results |= {"missing": missing, "runs": runs}
    common.write_results(out, results, page(results))
    workspace.forget_records()


def _run(planned: PlannedFit, draws: int) -> Record:
    return run_trials(planned.run(), draws, planned.seed)
