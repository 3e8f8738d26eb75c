"""Changes one thing at a time between our version of the paper's experiments and the authors'."""

from dataclasses import asdict, replace
from typing import Any

from autoeval.cli.running import new_app
from autoeval.core.cluster import join_cluster
from experiments import common, settings
from experiments.common import Preset
from experiments.replication.page import page
from experiments.replication.runs import Sizes, digit_runs, natural_runs
from experiments.settings import Name
from experiments.workspace import Workspace

_FIVE = (0, 1, 2, 3, 4)

SIZES = {
    Preset.QUICK: Sizes((0,), (1, 1), (80, 200), (12, 48), 48),
    Preset.CPU: Sizes(_FIVE, (6, 1), (500, 500), (24, 192), 64),
    Preset.PAPER: Sizes(_FIVE, (6, 6), (4000, 2500), (400, 500), 224),
}

app = new_app()


@app.command(help=__doc__)
def main(
    data: common.DataOption,
    out: common.OutOption,
    preset: common.PresetOption = Preset.QUICK,
    setting: settings.NamesOption = None,
    seed: common.SeedsOption = None,
    parts: common.PartsOption = None,
) -> None:
    join_cluster()
    common.check_out(out)
    sizes, names = SIZES[preset], setting or list(Name)
    folders = (data / name for name in ("digits", "backgrounds", "coco"))
    workspace = Workspace(out, parts).for_inputs(sizes, *folders)
    sizes = replace(sizes, seeds=common.chosen_seeds(seed, sizes.seeds))
    results: dict[str, Any] = {"preset": preset, "sizes": asdict(sizes)}
    for name, runs in {Name.DIGITS: digit_runs, Name.NATURAL: natural_runs}.items():
        results[name] = runs(data, sizes, workspace) if name in names else []
    common.write_results(out, results, page(results))
    workspace.forget_records()
