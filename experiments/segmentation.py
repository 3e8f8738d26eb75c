"""Train a U-Net on each retinal domain, and estimate its Dice on the others and on corruptions of them."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import product

import jax
import numpy as np
from jaxtyping import Int
from matplotlib.figure import Figure
from pandas import DataFrame

import autoeval
from autoeval import Evaluator, Op, Recipe, Step
from experiments import common, datasets
from experiments.common import Preset, Workspace
from experiments.datasets import Labelled
from experiments.held_out import cutout, equalise, posterise, shake, shear
from experiments.networks import UNet
from experiments.render import (
    COLOURS,
    Page,
    Plot,
    Record,
    Results,
    coverage,
    errors,
    groups,
    panels,
    spearman,
    warning_codes,
    where,
    width,
)
from experiments.tables import Table

TITLE = "Dice on retinal vessels"
AS_IT_IS, UNCHANGED = "as it is", "seed set's Dice"
EXPECTED_COUNTS, RIVAL = "expected_counts", "calibrated_soft_dice"
# Held out: this domain played no part in choosing the default estimator and recipe.
_KEPT_BACK = "CHASE_DB1"
CORRUPTIONS = (
    Step(Op("cutout", cutout), 0.1, 0.4),
    Step(Op("shear", shear, moves_pixels=True), -0.3, 0.3),
    Step(Op("equalise", equalise), 0, 0),
    Step(Op("posterise", posterise), 8, 24),
    Step(Op("shake", shake), 0.01, 0.03),
)

# The default recipe, without the op that resembles cutout.
RECIPE = replace(Recipe.named("imaging"), name="imaging held out", rules={"occlusion": "forbid"})


@dataclass(frozen=True)
class Sizes:
    """With `images` and `side`, a domain is cut to its first images and to their middles."""

    steps: int
    sets: int
    set_size: int
    seeds: tuple[int, ...]
    images: int | None = None
    side: int | None = None


SIZES = {
    Preset.QUICK: Sizes(steps=260, sets=64, set_size=4, seeds=(0,), images=12, side=64),
    Preset.CPU: Sizes(steps=1500, sets=600, set_size=8, seeds=(0, 1, 2)),
    Preset.PAPER: Sizes(steps=6000, sets=2000, set_size=16, seeds=(0, 1, 2)),
}


def main(
    data: common.DataOption,
    out: common.OutOption,
    preset: common.PresetOption = Preset.QUICK,
    seed: common.SeedsOption = None,
    parts: common.PartsOption = None,
) -> None:
    sizes, (domains, missing) = SIZES[preset], datasets.read_retinas(data)
    workspace, rows = Workspace(out, preset, parts), []
    workspace.depend_on(sizes, data / "segmentation")
    versions = {
        name: with_corrupted(cut(domain, sizes.images, sizes.side)) for name, domain in domains.items()
    }
    seeds = common.chosen_seeds(seed, sizes.seeds)
    for run_seed, source in product(seeds, versions):
        rows += workspace.rows(
            partial(_from_source, workspace, source, versions, sizes, run_seed), source=source, seed=run_seed
        )
    workspace.finish(
        "segmentation",
        rows,
        **asdict(sizes) | {"seeds": seeds},
        own_methods=workspace.own_methods,
        missing=missing,
    )


def cut(domain: Labelled, count: int | None, side: int | None) -> Labelled:
    """Returns centre crops of the first images."""
    images, masks, subjects = domain.take(slice(count))
    middle = (
        slice((datasets.RETINAL_SIDE - side) // 2, (datasets.RETINAL_SIDE + side) // 2)
        if side
        else slice(None)
    )
    return Labelled(images[:, middle, middle], masks[:, middle, middle], subjects)


def halves(domain: Labelled, seed: int) -> tuple[Labelled, Labelled]:
    """The training set and the seed set, with no subject in both."""
    split = autoeval.split(domain.images, groups=domain.groups, shares=(1, 1, 0), seed=seed, duplicates=False)
    return domain.take(split.training), domain.take(split.validation)


def with_corrupted(target: Labelled) -> dict[str, Labelled]:
    """The target's versions, which are the same for every seed."""
    return {AS_IT_IS: target} | {step.operation.name: _corrupted(target, step) for step in CORRUPTIONS}


def _corrupted(target: Labelled, step: Step) -> Labelled:
    keys = jax.random.split(jax.random.key(0), len(target.images))
    magnitudes = np.random.default_rng(0).uniform(step.low, step.high, len(keys)).astype(np.float32)
    change, masks = jax.jit(jax.vmap(step.operation.apply)), target.labels
    if isinstance(step.op, Op) and step.op.moves_pixels:
        masks = np.asarray(
            change(masks[..., None].astype(np.float32), magnitudes, keys)[..., 0] > 0.5, np.uint8
        )
    return Labelled(
        np.clip(np.asarray(change(datasets.to_float(target.images), magnitudes, keys)), 0, 1),
        masks,
        target.groups,
    )


def _from_source(
    workspace: Workspace, source: str, versions: dict[str, dict[str, Labelled]], sizes: Sizes, seed: int
) -> Iterator[Record]:
    training, seed_set = halves(versions[source][AS_IT_IS], seed)
    unet = workspace.network(UNet, training, sizes.steps, seed)
    evaluator = workspace.fit(
        source,
        unet,
        seed_set,
        task="segmentation",
        sets=sizes.sets,
        set_size=sizes.set_size,
        recipe=RECIPE,
        seed=seed,
        train=training.images,
        groups=seed_set.groups,
        train_groups=training.groups,
        pictures=False,
        **workspace.parts,
    )
    yield {
        "kind": "fit",
        "training_images": len(training.images),
        "images": len(seed_set.images),
        "seed_dice": evaluator.seed_accuracy,
        "validation_rmse": evaluator.validation_rmse[EXPECTED_COUNTS],
    }
    segment = jax.jit(lambda image: unet(image[None])[0][0, ..., 0] > 0)
    for name in (name for name in versions if name != source):
        for version, target in versions[name].items():
            predicted = np.array([segment(image) for image in datasets.to_float(target.images)], np.uint8)
            yield from (
                {"target": name, "version": version, **row} for row in _scored(evaluator, predicted, target)
            )


def _scored(evaluator: Evaluator, predicted: Int[np.ndarray, "n h w"], target: Labelled) -> Iterator[Record]:
    """`rho` is Spearman's, between a method's estimates for single images and their true Dice."""
    result = evaluator.estimate(target.images, groups=target.groups)
    total, *by_image = (row.dice for row in autoeval.score_masks(predicted, target.labels))
    for_images = {
        EXPECTED_COUNTS: [image.dice for image in sorted(result.ranking, key=lambda image: image.number)],
        RIVAL: [evaluator.estimate(image[None]).by_method[RIVAL] for image in target.images],
    }
    for method, value in (result.by_method | {UNCHANGED: evaluator.seed_accuracy}).items():
        low, high = result.interval_by_method.get(method) or (None, None)
        rho = spearman(for_images[method], np.array(by_image, float)) if method in for_images else None
        warned = common.codes(result.warnings) if method == result.method else ""
        yield {
            "kind": "estimate",
            "method": method,
            "truth": total,
            "estimate": value,
            "low": low,
            "high": high,
            "rho": rho,
            "warnings": warned,
        }


def _mean_error(rows: DataFrame, method: str) -> str:
    return f"{errors(where(rows, method=method)).mean():.3f}"


def _covered(rows: DataFrame) -> str:
    default = where(rows, method=EXPECTED_COUNTS)
    return f"{coverage(default) * len(default):.0f} of {len(default)}"


def page(results: Results) -> Page:
    sizes, rows = results.settings, results.of("estimate")
    rows = rows.assign(pair=rows.source + " to " + rows.target)
    methods, default = rows.method.unique(), where(rows, method=EXPECTED_COUNTS)
    cropped = (
        f" Domains are cut to {sizes['images']} images of {sizes['side']} pixels a side."
        if sizes["side"]
        else ""
    )
    yield (
        f"Each U-Net trains for {sizes['steps']:,} steps on half of a domain's subjects. The other half "
        f"gives {sizes['sets']:,} sample sets of {sizes['set_size']} images. Targets are the other domains, "
        f"as they are and under five corruptions that no sample set has.{cropped}"
    )
    yield "## Mean absolute error in Dice"
    yield (
        f"`{EXPECTED_COUNTS}` is the default. It and its recipe were chosen on the pairs without "
        f"{_KEPT_BACK}, so those with it are the test."
    )
    is_plain, is_test = rows.version == AS_IT_IS, rows.pair.str.contains(_KEPT_BACK)
    parts = {
        "All": rows,
        "As they are": rows[is_plain],
        "Corrupted": rows[~is_plain],
        f"Without {_KEPT_BACK}": rows[~is_test],
        f"With {_KEPT_BACK}": rows[is_test],
    }
    parts = {name: part for name, part in parts.items() if len(part)}
    yield Table(
        "errors",
        ["Method", *parts],
        [[method, *(_mean_error(part, method) for part in parts.values())] for method in methods],
    )
    yield (
        f"The default's 90% interval holds the truth in {_covered(rows)} cases, and in "
        f"{_covered(rows[is_plain])} without a corruption. Its mean width is {width(default):.2f}. Its "
        f"ranking of a target's images has a mean Spearman's rho of {default.rho.mean():.2f} with their true "
        f"Dice, and that by calibrated soft Dice has {where(rows, method=RIVAL).rho.mean():.2f}."
    )
    yield Plot(
        "estimated_against_true.png",
        "Estimated against true Dice",
        partial(_plot, rows, [EXPECTED_COUNTS, RIVAL, *sizes["own_methods"]]),
    )
    for column in ("pair", "version", "seed"):
        cells = [
            [name, *(_mean_error(own, method) for method in methods), _covered(own)]
            for name, own in rows.groupby(column)
        ]
        yield Table(f"by {column}", [column.capitalize(), *methods, "In the interval"], cells)
    yield "## Each U-Net"
    cells = [
        [
            fit.source,
            fit.seed,
            fit.training_images,
            fit.images,
            f"{fit.seed_dice:.3f}",
            f"{fit.validation_rmse:.3f}",
        ]
        for fit in results.of("fit").itertuples()
    ]
    yield Table(
        "models", ["Source", "Seed", "Training images", "Seed images", "Their Dice", "Validation RMSE"], cells
    )
    yield "## Every estimate"
    cells = []
    for (pair, version, seed), case in groups(rows, ["pair", "version", "seed"]):
        (row,) = where(case, method=EXPECTED_COUNTS).itertuples()
        values = (f"{value:.3f}" for value in (row.truth, *case.estimate))
        cells.append(
            [f"{pair}, {version}", seed, *values, f"{row.low:.2f} to {row.high:.2f}", warning_codes(case)]
        )
    yield Table(
        "estimates", ["Source to target", "Seed", "True", *methods, "90% interval", "Warnings"], cells
    )


def _plot(rows: DataFrame, methods: list[str]) -> Figure:
    figure, row_of_axes = panels(len(methods), (4.8, 5.7))
    for axes, method in zip(row_of_axes, methods, strict=True):
        axes.axline((0, 0), slope=1, color="grey", lw=0.8)
        for (source, own), colour in zip(groups(where(rows, method=method), "source"), COLOURS, strict=False):
            is_plain = own.version == AS_IT_IS
            for title, part, fill in (
                ("as they are", own[is_plain], colour),
                ("corrupted", own[~is_plain], "none"),
            ):
                axes.scatter(
                    part.truth,
                    part.estimate,
                    26,
                    facecolors=fill,
                    edgecolors=colour,
                    label=f"From {source}, {title}",
                )
        axes.set(xlim=(0, 1), ylim=(0, 1), aspect=1, xlabel="True Dice", ylabel="Estimated Dice")
        axes.set_title(f"{method}: mean error {_mean_error(rows, method)}")
    figure.legend(*axes.get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=3)
    return figure


if __name__ == "__main__":
    common.run(main)
