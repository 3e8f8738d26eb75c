"""Train a U-Net on each retinal domain, and estimate its Dice on the others and on corruptions of them."""

from dataclasses import asdict
from functools import partial
from typing import Any

from autoeval.cli.running import new_app
from autoeval.core.defaults import SEGMENTER_SET_SIZE, SEGMENTER_SETS
from experiments import common
from experiments.common import Preset
from experiments.segmentation.corruptions import with_corrupted
from experiments.segmentation.data import read_domains
from experiments.segmentation.page import FIGURE, page, save_plot, summarise
from experiments.segmentation.runs import Sizes, run_from
from experiments.workspace import Workspace

SIZES = {
    Preset.QUICK: Sizes(steps=260, sets=64, set_size=4, seeds=(0,), images=12, side=64),
    Preset.CPU: Sizes(steps=1500, sets=SEGMENTER_SETS, set_size=SEGMENTER_SET_SIZE, seeds=(0, 1, 2)),
    Preset.PAPER: Sizes(steps=6000, sets=2000, set_size=16, seeds=(0, 1, 2)),
}

app = new_app()


@app.command(help=__doc__)
def main(
    data: common.DataOption,
    out: common.OutOption,
    preset: common.PresetOption = Preset.QUICK,
    seed: common.SeedsOption = None,
    parts: common.PartsOption = None,
) -> None:
    sizes = SIZES[preset]
    seeds = common.chosen_seeds(seed, sizes.seeds)
    domains, missing = read_domains(data)
    common.check_out(out)
    domains = {name: each.cut(sizes.images, sizes.side) for name, each in domains.items()}
    targets = {name: with_corrupted(each) for name, each in domains.items()}
    workspace, runs = Workspace(out, parts).for_inputs(sizes, data / "segmentation"), []
    for each in seeds:
        for source, domain in domains.items():
            print(f"Seed {each}: training on {source}, then {sizes.sets:,} sample sets.", flush=True)
            others = {name: versions for name, versions in targets.items() if name != source}
            run = partial(run_from, workspace, source, domain, others, sizes, each)
            runs.append(workspace.record(f"{source} {each}", run))
    save_plot(runs, workspace.own_methods, out / FIGURE)
    results: dict[str, Any] = {
        "preset": preset,
        "sizes": asdict(sizes) | {"seeds": seeds},
        "missing": missing,
    }
    results |= {"errors": summarise(runs), "runs": runs}
    common.write_results(out, results, page(results))
    workspace.forget_records()
