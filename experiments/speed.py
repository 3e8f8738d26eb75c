"""The speed and peak memory of meta-set generation, from seed images to table rows."""

import time

import numpy as np
from flax import nnx

from autoeval import Recipe
from autoeval.cli.running import new_app, run
from autoeval.metaset.generate import compile_rows, generate_table
from autoeval.models.classifier import Classifier
from autoeval.models.lenet import LeNet5
from autoeval.report.tables import markdown_table
from autoeval.representations.base import Clean
from autoeval.representations.features import PAPER_REPRESENTATIONS
from autoeval.representations.streaming import fit_reducer
from autoeval.shifts.sampler import make_sampler
from experiments import common
from experiments.common import Preset
from experiments.digit_data import INPUT, read_source

# Sets, and images in a set. Each preset runs its pairs in order, since peak memory only rises.
SIZES = {
    Preset.QUICK: [(200, 500), (50, 10_000)],
    Preset.CPU: [(400, 500), (40, 10_000), (400, 10_000), (4000, 500)],
    Preset.PAPER: [(4000, 10_000)],
}

app = new_app()


@app.command(help=__doc__)
def main(data: common.DataOption, out: common.OutOption, preset: common.PresetOption = Preset.QUICK) -> None:
    source = read_source(data)
    common.check_out(out)
    # The weights do not change the work, so the network is not trained.
    classifier = Classifier(LeNet5(INPUT, tuple("0123456789"), nnx.Rngs(0)), INPUT)
    images, labels = INPUT(source.seed.images), np.asarray(source.seed.labels)
    recipe = Recipe.named("paper")
    sampler = make_sampler(recipe, images, labels, None, source.backgrounds, seed=0)
    outputs = classifier.outputs(images, "the seed images")
    reducer = fit_reducer(PAPER_REPRESENTATIONS, Clean(outputs, labels, outputs))

    runs, rows = [], [["Sets x images", "Compilation, s", "Generation, s", "Images/s", "Peak memory, GB"]]
    for sets, set_size in SIZES[preset]:
        start = time.perf_counter()
        make_row = compile_rows(sampler, classifier, reducer, set_size)
        compiled = time.perf_counter()
        generate_table(make_row, range(sets))
        compilation, seconds = compiled - start, time.perf_counter() - compiled
        rate, peak = sets * set_size / seconds, common.peak_gigabytes()
        runs.append(
            {
                "sets": sets,
                "set_size": set_size,
                "compile_seconds": compilation,
                "seconds": seconds,
                "images_per_second": rate,
                "peak_gigabytes": peak,
            }
        )
        rows.append(
            [
                f"{sets:,} x {set_size:,}",
                f"{compilation:.1f}",
                f"{seconds:.1f}",
                f"{rate:,.0f}",
                f"{peak:.2f}",
            ]
        )
    page = (
        f"# Speed, preset `{preset}`\n\n"
        "The `paper` recipe, LeNet-5 on 28 x 28 x 3 images and the paper's representations. "
        f"Memory is the whole process's peak so far, on the host.\n\n{markdown_table(rows)}"
    )
    common.write_results(out, {"preset": preset, "recipe": recipe.to_dict(), "runs": runs}, page)


if __name__ == "__main__":
    run(app, "python -m experiments.speed")
