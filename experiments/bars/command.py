"""Choose and test a tiny model by subject, and see what a leak and a wrong label rule do."""

from autoeval.cli.running import new_app
from experiments import common
from experiments.bars import study
from experiments.bars.page import FIGURE, page, save_overview
from experiments.common import Preset

# The seeds, and the number and size of the sample sets.
_SIZES = {
    Preset.QUICK: ((0,), 120, 100),
    Preset.CPU: ((0, 1, 2), 400, 200),
    Preset.PAPER: (tuple(range(10)), 1000, 500),
}

app = new_app()


@app.command(help=__doc__)
def main(
    out: common.OutOption,
    data: common.UnreadDataOption = None,
    preset: common.PresetOption = Preset.QUICK,
    seed: common.SeedsOption = None,
) -> None:
    seeds, sets, set_size = _SIZES[preset]
    common.check_out(out)
    runs = []
    for each in common.chosen_seeds(seed, seeds):
        model, record = study.select_and_test(each)
        runs.append(record | {"autoeval": study.estimate_with_and_without_rule(model, each, sets, set_size)})
    save_overview(runs[0], out / FIGURE)
    for candidate in (each for run in runs for each in run["candidates"].values()):
        del candidate["curve"]
    results = {"preset": preset, "sets": sets, "runs": runs, "leak": study.leak_by_image(12, 3, 24, 100_000)}
    common.write_results(out, results, page(results))
