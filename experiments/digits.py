"""The paper's digit experiment: train on MNIST, and estimate the accuracy on SVHN and USPS."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

import autoeval
from autoeval.analysis.compare import Comparison
from autoeval.cli.running import new_app, run
from autoeval.core.cluster import join_cluster
from autoeval.core.errors import checked_seed
from autoeval.evaluator.fit import Generated
from autoeval.metrics.errors import spearman
from autoeval.report.charts import save_sheet
from experiments import common
from experiments.common import PAPER_RECIPE, Preset
from experiments.digit_data import DigitSource, read_source, read_targets
from experiments.digits_page import digits_page, summarise
from experiments.request import PAPER_TASK, Request, fit_on
from experiments.workspace import Workspace


@dataclass(frozen=True)
class Sizes:
    epochs: int
    sets: int
    set_size: int
    seeds: tuple[int, ...]


SIZES = {
    Preset.QUICK: Sizes(epochs=2, sets=600, set_size=500, seeds=(0,)),
    Preset.CPU: Sizes(epochs=6, sets=4000, set_size=1000, seeds=(0, 1, 2)),
    Preset.PAPER: Sizes(epochs=6, sets=4000, set_size=10_000, seeds=(0,)),
}


def run_digits(
    data: str | Path,
    out: str | Path,
    preset: str = "quick",
    *,
    seeds: Sequence[int] = (),
    representations: Sequence[autoeval.Representation] = (),
    estimators: Sequence[autoeval.Estimator] = (),
    parts: Path | None = None,
) -> None:
    """A seed sets the classifier, the meta-set and the regressor. The figures show the first seed."""
    data, out, sizes = Path(data), Path(out), SIZES[Preset(preset)]
    seeds = [checked_seed(seed) for seed in dict.fromkeys(seeds or sizes.seeds)]
    source = read_source(data)
    targets, missing = read_targets(data)
    backgrounds = source.describe_backgrounds()
    common.check_out(out)

    workspace, comparisons, runs = Workspace(out, parts), [], []
    for seed in seeds:
        print(f"Seed {seed}: training, then {sizes.sets:,} sets of {sizes.set_size:,} images.", flush=True)
        start = time.perf_counter()
        generated = _prepare(workspace, source, sizes, seed, representations, estimators)
        labelled = {name: (each.images, each.labels) for name, each in targets.items()}
        comparisons.append(autoeval.compare(fit_on(generated), labelled))
        seconds = math.nan if generated.resumed else time.perf_counter() - start
        runs.append({"seed": seed, "seconds": seconds, **_measurements(comparisons[-1])})

    comparisons[0].plot_metaset(out / "fd_accuracy.png")
    first = comparisons[0].evaluator
    assert first is not None
    save_sheet(
        first,
        source.seed.images,
        np.asarray(source.seed.labels),
        source.backgrounds,
        out / "sample_sets.png",
    )
    results = {
        "preset": str(preset),
        "sizes": {**asdict(sizes), "seeds": seeds},
        "recipe": first.settings["recipe"],
        "backgrounds": backgrounds,
        "images": {name: len(target.images) for name, target in targets.items()},
        "missing": missing,
        **summarise(runs),
        "runs": runs,
    }
    common.write_results(out, results, digits_page(results))


def _prepare(
    workspace: Workspace,
    source: DigitSource,
    sizes: Sizes,
    seed: int,
    representations: Sequence[autoeval.Representation],
    estimators: Sequence[autoeval.Estimator],
) -> Generated:
    request = Request(
        workspace.lenet(source.train, sizes.epochs, seed),
        source.seed.images,
        source.seed.labels,
        train=source.train.images,
        backgrounds=source.backgrounds,
        recipe=PAPER_RECIPE,
        sets=sizes.sets,
        set_size=sizes.set_size,
        seed=seed,
        representations=representations,
        estimators=estimators,
        task=PAPER_TASK,
    )
    return workspace.generate(f"seed {seed}", workspace.with_parts(request))


def _measurements(comparison: Comparison) -> dict[str, Any]:
    evaluator = comparison.evaluator
    assert evaluator is not None
    metaset = evaluator.metaset
    return {
        "mnist_accuracy": evaluator.seed_accuracy,
        "rho": spearman(metaset.columns["fd"][:, 0], metaset.accuracy),
        "metaset_accuracy": common.accuracy_spread(metaset.accuracy),
        "truth": comparison.truth,
        "methods": {
            method: {
                "estimates": {name: each.by_method[method] for name, each in comparison.estimates.items()},
                "rmse": comparison.rmse[method],
                "validation_rmse": validation,
            }
            for method, validation in evaluator.validation_rmse.items()
        },
    }


app = new_app()


@app.command(help=__doc__)
def main(
    data: common.DataOption,
    out: common.OutOption,
    preset: common.PresetOption = Preset.QUICK,
    seed: Annotated[
        list[int] | None, Option(help="Run this seed, not the preset's. May be repeated.")
    ] = None,
    parts: common.PartsOption = None,
) -> None:
    join_cluster()
    run_digits(data, out, preset, seeds=seed or (), parts=parts)


if __name__ == "__main__":
    run(app, "python -m experiments.digits")
