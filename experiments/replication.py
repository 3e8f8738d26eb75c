"""Changes one thing at a time between our version of the paper's experiments and the authors'."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float
from pandas import DataFrame

import autoeval
from autoeval import Background, Evaluator, MetaSet, Recipe
from experiments import common, datasets, settings
from experiments.common import (
    AS_IN_THE_PAPER,
    PAPER_RECIPE,
    Preset,
    Workspace,
    compare,
    estimate_rows,
    fit_row,
)
from experiments.datasets import Labelled
from experiments.networks import ConvNet
from experiments.render import (
    Page,
    Record,
    Results,
    by_seed,
    groups,
    points,
    seed_titles,
    spearman,
    spread,
    where,
)
from experiments.settings import Name, Setting
from experiments.tables import Table

TITLE = "Our set-up and the authors'"
OURS = "Ours"
_LARGER = 3
_METHODS = ["linear", "mlp", "authors_mlp"]


@dataclass(frozen=True)
class Sizes:
    """`epochs` are LeNet-5's and the wider network's. `side` is that of the natural images."""

    seeds: tuple[int, ...]
    epochs: tuple[int, int]
    digits: tuple[int, int]
    natural: tuple[int, int]
    side: int


_FIVE = (0, 1, 2, 3, 4)

SIZES = {
    Preset.QUICK: Sizes((0,), (1, 1), (80, 200), (12, 48), 48),
    Preset.CPU: Sizes(_FIVE, (6, 1), (500, 500), (24, 192), 64),
    Preset.PAPER: Sizes(_FIVE, (6, 6), (4000, 2500), (400, 500), 224),
}


@dataclass(frozen=True)
class Setup:
    """With `their_classifier`, digits get the authors' wider network, and natural images a fine-tuned one."""

    recipe: Recipe
    sets: int
    set_size: int
    their_classifier: bool = False


def digit_setups(sets: int, set_size: int) -> dict[str, Setup]:
    ours, inverted = Setup(PAPER_RECIPE, sets, set_size), Background(style="invert")
    without_ops = replace(PAPER_RECIPE, steps=[], choose=None)
    return {
        OURS: ours,
        "Classifier: 32, 64 and 128 wide": replace(ours, their_classifier=True),
        "Backgrounds: inverted foreground": replace(ours, recipe=replace(PAPER_RECIPE, background=inverted)),
        "Ops: none": replace(ours, recipe=without_ops),
        f"Sizes: {_LARGER} times the sets": replace(ours, sets=_LARGER * sets),
        f"Sizes: {_LARGER} times the images in a set": replace(ours, set_size=_LARGER * set_size),
        "Theirs: their classifier, inverted foreground, no ops": replace(
            ours, their_classifier=True, recipe=replace(without_ops, background=inverted)
        ),
    }


def natural_setups(recipe: Recipe, sets: int, set_size: int) -> dict[str, Setup]:
    ours = Setup(recipe, sets, set_size)
    alike_in_a_set = [replace(step, spread=0) for step in recipe.steps]
    return {
        OURS: ours,
        "Classifier: fine-tuned": replace(ours, their_classifier=True),
        "Backgrounds: one photograph a set": replace(ours, recipe=replace(recipe, background=Background())),
        "Backgrounds: not replaced": replace(ours, recipe=replace(recipe, background=None)),
        "Ops: translation to 20%": replace(ours, recipe=settings.with_farther_translation(recipe)),
        "Ops: one magnitude for a whole set": replace(ours, recipe=replace(recipe, steps=alike_in_a_set)),
        f"Sizes: {_LARGER} times the images in a set": replace(ours, set_size=_LARGER * set_size),
    }


def main(
    data: common.DataOption,
    out: common.OutOption,
    preset: common.PresetOption = Preset.QUICK,
    setting: settings.NamesOption = None,
    seed: common.SeedsOption = None,
    parts: common.PartsOption = None,
) -> None:
    workspace, sizes, rows = Workspace(out, preset, parts), SIZES[preset], []
    workspace.depend_on(sizes, data / "digits", data / "backgrounds", data / "coco")
    seeds = common.chosen_seeds(seed, sizes.seeds)
    if Name.DIGITS in (setting or list(Name)):
        digits = settings.digits(data, workspace, settings.Sizes(seeds, {"epochs": sizes.epochs[0]}, {}))
        training = datasets.read_mnist(data)[0]
        for run_seed, (name, setup) in product(seeds, digit_setups(*sizes.digits).items()):
            work = partial(_on_digits, digits, training, sizes.epochs[1], name, setup, run_seed)
            rows += workspace.rows(work, setting=Name.DIGITS, setup=name, seed=run_seed)
    if Name.NATURAL in (setting or list(Name)):
        trainings = (
            {"pretrained": "resnet18", "size": sizes.side, "fine_tune": tuned} for tuned in (False, True)
        )
        natural = [settings.natural(data, workspace, settings.Sizes(seeds, how, {}), []) for how in trainings]
        for run_seed, (name, setup) in product(
            seeds, natural_setups(settings.NATURAL_RECIPE, *sizes.natural).items()
        ):
            work = partial(_on_natural_images, natural[setup.their_classifier], name, setup, run_seed)
            rows += workspace.rows(work, setting=Name.NATURAL, setup=name, seed=run_seed)
    workspace.finish("replication", rows, **asdict(sizes) | {"seeds": seeds})


def _options(setup: Setup, seed: int) -> dict[str, Any]:
    sets = {"recipe": setup.recipe, "sets": setup.sets, "set_size": setup.set_size, "seed": seed}
    return AS_IN_THE_PAPER | sets | {"only": _METHODS, "extra_scores": ["authors_mlp"]}


def _on_digits(
    setting: Setting, training: Labelled, epochs: int, name: str, setup: Setup, seed: int
) -> Iterator[Record]:
    workspace, (model, seed_set, options) = setting.workspace, setting.source(seed)
    if setup.their_classifier:
        model = workspace.network(ConvNet, training, epochs, seed)
    options = options | _options(setup, seed) | {"train": training.images[: settings.REFERENCE_DIGITS]}
    metaset = workspace.metaset(name, model, seed_set, **options, **workspace.parts_without_default)
    evaluator = autoeval.fit_estimators(metaset)
    yield _metaset_row(evaluator, metaset)
    yield from estimate_rows(compare(evaluator, setting.targets, [*_METHODS, *workspace.own_methods]))
    if name == OURS:
        # Halfway from our network to the authors'.
        halfway = workspace.fit(
            "unit features",
            partial(_with_unit_features, model),
            seed_set,
            **options | {"only": ["authors_mlp"]},
        )
        yield from estimate_rows(
            compare(halfway, setting.targets, ["authors_mlp"]), method="authors_mlp on unit features"
        )


def _with_unit_features(
    model: Any, images: Float[Array, "n h w c"]
) -> tuple[Float[Array, "n k"], Float[Array, "n d"]]:
    logits, features = model(images)
    return logits, features / jnp.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)


def _on_natural_images(setting: Setting, name: str, setup: Setup, seed: int) -> Iterator[Record]:
    """Measures only how the distance follows accuracy, so it reads no target."""
    model, seed_set, options = setting.source(seed)
    metaset = setting.workspace.metaset(name, model, seed_set, **options | _options(setup, seed))
    yield _metaset_row(autoeval.fit_estimators(metaset, only=["linear"]), metaset)


def _metaset_row(evaluator: Evaluator, metaset: MetaSet) -> Record:
    sets = metaset.to_pandas().query("set >= 0")
    variance = (sets.accuracy * (1 - sets.accuracy)).mean() / metaset.settings["set_size"]
    return fit_row(
        evaluator, rho_unscaled=spearman(sets.fd_unscaled, sets.accuracy), sampling_error=variance**0.5
    )


def page(results: Results) -> Page:
    sizes = results.settings
    yield (
        "Each row differs from ours in what it names. Cells are the mean ± standard deviation over the "
        f"seeds {', '.join(map(str, sizes['seeds']))}, in points. A seed sets the classifier, the sets and "
        "the networks."
    )
    if len(fits := results.of("fit", setting=Name.DIGITS)):
        yield "## Digits"
        yield (
            "Ours has LeNet-5 and {:,} sets of {:,} images by the `paper` recipe. `mlp` is our network, on "
            "features of unit length. `authors_mlp` is the authors', on the features as they are."
        ).format(*sizes["digits"])
        if len(rows := results.of("estimate")):
            yield from _estimates(rows)
        yield "The meta-sets:"
        yield _metaset_table("digits metasets", fits)
    if len(fits := results.of("fit", setting=Name.NATURAL)):
        yield "## Natural images"
        yield (
            "Ours has a ResNet-18 at {} px with a new head, and {:,} sets of {:,} COCO objects by the "
            "`paper` recipe, with 20 background photographs in a set. The sampling error is the standard "
            "error of one set's accuracy, as a sample of independent images."
        ).format(sizes["side"], *sizes["natural"])
        yield _metaset_table("natural metasets", fits)


def _estimates(rows: DataFrame) -> Page:
    methods, rows = rows.method.unique(), rows.assign(bias=rows.estimate - rows.truth)
    yield f"RMSE on {' and '.join(rows.target.unique())}:"
    cells = [
        [setup, *(spread(by_seed(own, method=name)) for name in methods)]
        for setup, own in groups(rows, "setup")
    ]
    yield Table("digits rmse", ["Set-up", *methods], cells)
    yield "Each estimate minus the truth:"
    cells = [
        [
            *key,
            spread(where(own, method="linear").truth),
            *(spread(where(own, method=name).bias) for name in methods),
        ]
        for key, own in groups(rows, ["setup", "target"])
    ]
    yield Table("digits bias", ["Set-up", "Target", "True", *methods], cells)
    yield "Each seed's RMSE:"
    cells = [[*key, *map(points, by_seed(own))] for key, own in groups(rows, ["setup", "method"])]
    yield Table("digits seeds", ["Set-up", "Method", *seed_titles(rows)], cells)


def _metaset_table(name: str, fits: DataFrame) -> Table:
    means = {
        "seed_accuracy": "Seed set, %",
        "lowest": "Lowest set",
        "highest": "Highest",
        "deviation": "Spread of the sets",
        "sampling_error": "Sampling error",
    }
    cells = [
        [
            setup,
            spread(own.rho, 1),
            spread(own.rho_unscaled, 1),
            ", ".join(f"{rho:.2f}" for rho in own.rho),
            *map(points, own[list(means)].mean()),
        ]
        for setup, own in groups(fits, "setup")
    ]
    return Table(name, ["Set-up", "Rho", "Rho, unscaled features", "Each seed's rho", *means.values()], cells)


if __name__ == "__main__":
    common.run(main, cache=False)
