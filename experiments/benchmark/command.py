"""Every method on 16 real digit domains, from MNIST and from SVHN, with the defaults of `fit`."""

from dataclasses import asdict
from typing import Any

from autoeval.cli.running import new_app
from autoeval.core.cluster import join_cluster
from autoeval.core.defaults import DEFAULT_SET_SIZE, DEFAULT_SETS
from experiments import common
from experiments.benchmark.domains import read_domains
from experiments.benchmark.page import benchmark_page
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

app = new_app()


@app.command(help=__doc__)
def main(data: common.DataOption, out: common.OutOption, preset: common.PresetOption = Preset.QUICK) -> None:
    join_cluster()
    sizes, source = SIZES[preset], read_source(data)
    # The quick preset is for trying designs, so it leaves out the held-out domains.
    domains, missing = read_domains(data, kept_back=preset != Preset.QUICK)
    common.check_out(out)

    workspace = Workspace(out).for_inputs(sizes, data / "digits", data / "backgrounds")
    benchmark = Benchmark(data, source, domains, sizes, workspace)
    runs = benchmark.runs()

    described = {
        name: {"images": len(each.images), "collection": each.collection, "kept_back": each.kept_back}
        for name, each in (domains | benchmark.mnist).items()
    }
    results: dict[str, Any] = {"preset": preset, "sizes": asdict(sizes), "domains": described}
    results |= {"missing": missing, "summary": summarise(runs, described), "runs": runs}
    save_plot(runs, out / "estimated_against_true.png")
    common.write_results(out, results, benchmark_page(results))
    workspace.forget_records()
