"""The paper's natural-image experiment: train on COCO, and estimate on PASCAL, Caltech and ImageNet."""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

from autoeval.cli.running import new_app, run
from autoeval.core.cluster import join_cluster
from autoeval.core.errors import InputError, whole_number
from autoeval.evaluator.fit import Generated
from autoeval.metrics.errors import spearman
from autoeval.report.charts import plot_scatter, save_figure, save_sheet
from experiments import common, natural_data, settings
from experiments.common import Preset
from experiments.estimates import truth_of
from experiments.natural_page import natural_page
from experiments.request import fit_on
from experiments.settings import Name, Sets, Setting
from experiments.workspace import Workspace

app = new_app()


@app.command(help=__doc__)
def main(
    data: common.DataOption,
    out: common.OutOption,
    preset: common.PresetOption = Preset.QUICK,
    seed: common.SeedsOption = None,
    work: common.WorkOption = None,
    sets: Annotated[int | None, Option(help="This many sets of each recipe, to try a preset.")] = None,
    set_size: Annotated[int | None, Option(help="Images in a set, to try a preset.")] = None,
    domain: Annotated[
        list[str] | None, Option(help="Estimate on this domain alone. May be repeated.")
    ] = None,
    parts: common.PartsOption = None,
) -> None:
    join_cluster()
    if unknown := set(domain or ()) - set(natural_data.DOMAINS):
        raise InputError(f"There is no domain {min(unknown)}; there are {', '.join(natural_data.DOMAINS)}.")
    sizes = settings.sizes_for(Name.NATURAL, preset, seed)
    sizes = replace(sizes, paper=_resized(sizes.paper, sets, set_size))
    given = {name: value for name, value in {"sets": sets, "set_size": set_size}.items() if value}
    common.check_out(out)
    start = time.perf_counter()
    plain = settings.natural(
        data, Workspace(work or out, parts), sizes, domain or settings.natural_domains(preset)
    )
    setting = plain.transformed()
    runs = [
        _run(
            setting,
            setting.default(each, **given),
            list(plain.targets),
            out if each == sizes.seeds[0] else None,
        )
        for each in sizes.seeds
    ]
    results = {
        "preset": preset,
        "sizes": asdict(sizes),
        "sets": {"paper": str(sizes.paper), "default": runs[0]["metasets"]["default"]["sets"]},
        "classifier": setting.classifier,
        "domains": list(plain.targets),
        "images": {name: len(images) for name, images in setting.images.items()},
        "missing": setting.missing,
        "seconds": None if setting.reused else time.perf_counter() - start,
        "runs": runs,
    }
    common.write_results(out, results, natural_page(results))


def _resized(given: Sets, count: int | None, size: int | None) -> Sets:
    given = given if count is None else Sets(whole_number("--sets", count, 4, 100_000), given.size)
    return given if size is None else replace(given, size=whole_number("--set-size", size, 2, 1_000_000))


def _run(setting: Setting, default: Generated, domains: list[str], figures: Path | None) -> dict[str, Any]:
    """The paper's methods learn from the paper's recipe, and the others from the default one."""
    seed = default.settings.seed
    paper, request = setting.paper(seed), setting.request(seed)
    truth, of_paper, of_default = truth_of(paper, setting.targets), fit_on(paper), fit_on(default)
    by_paper, by_default = (
        {name: evaluator.estimate(images) for name, images in setting.images.items()}
        for evaluator in (of_paper, of_default)
    )
    if figures:
        for evaluator, found, suffix in ((of_paper, by_paper, ""), (of_default, by_default, "_default")):
            targets = {name: (found[name].representations, truth[name]) for name in domains}
            save_figure(plot_scatter(evaluator.metaset, targets), figures / f"fd_accuracy{suffix}.png")
        seed_set = request.images, request.labels
        save_sheet(of_paper, *seed_set, request.backgrounds, figures / "sample_sets.png", request.masks)
    return {
        "seed": seed,
        "seed_objects": dict(
            zip(*(each.tolist() for each in np.unique(request.labels, return_counts=True)), strict=True)
        ),
        "seed_accuracy": of_default.seed_accuracy,
        "metasets": {"paper": _described(paper), "default": _described(default)},
        "fit_warnings": [each.code for each in of_default.warnings],
        "truth": truth,
        "methods": {
            method: {name: result.by_method[method] for name, result in results.items()}
            for evaluator, results in ((of_default, by_default), (of_paper, by_paper))
            for method in evaluator.validation_rmse
        },
        "intervals": {name: result.interval for name, result in by_default.items()},
        "warnings": {name: [each.code for each in result.warnings] for name, result in by_default.items()},
    }


def _described(generated: Generated) -> dict[str, Any]:
    table, shifted = generated.table, generated.table.numbers >= 0
    return {
        "recipe": generated.sampler.recipe.to_dict(),
        "sets": str(Sets.of(generated)),
        "rho": spearman(table.columns["fd"][shifted, 0], table.accuracy[shifted]),
        "accuracy": common.accuracy_spread(table.accuracy[shifted]),
    }


if __name__ == "__main__":
    run(app, "python -m experiments.natural")
