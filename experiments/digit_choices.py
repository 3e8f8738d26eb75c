"""Effects on the digit meta-set of the choices that the paper leaves open. No real target is read."""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

import autoeval
from autoeval import Background, MetaSet, Recipe
from experiments import common, datasets
from experiments.common import AS_IN_THE_PAPER, PAPER_RECIPE, Preset, Workspace, fit_row
from experiments.render import Page, Record, Results, Table, groups, points

TITLE = "Open choices"
# Epochs, sets and images in a set.
SIZES = {Preset.QUICK: (1, 60, 100), Preset.CPU: (6, 1000, 1000), Preset.PAPER: (6, 4000, 10_000)}


def _with_step(op: str | None, **changes: Any) -> Recipe:
    """The paper's recipe with one step changed, or with all of them."""
    return replace(
        PAPER_RECIPE, steps=[replace(s, **changes) if op in (s.op, None) else s for s in PAPER_RECIPE.steps]
    )


RECIPES = {
    "`paper`": PAPER_RECIPE,
    "inverted foreground": replace(PAPER_RECIPE, background=Background(style="invert")),
    "3 photographs a set": replace(PAPER_RECIPE, background=Background(photographs=3)),
    "20 photographs a set": replace(PAPER_RECIPE, background=Background(photographs=20)),
    "crops of half the photograph's side": replace(PAPER_RECIPE, background=Background(crop=0.5)),
    "translation to 20%": _with_step("translation", high=0.2),
    "translation to 30%": _with_step("translation", high=0.3),
    "rotation to 60 degrees": _with_step("rotation", low=-60, high=60),
    "a set keeps to a fifth of each range": _with_step(None, spread=0.2),
    "backgrounds alone": replace(PAPER_RECIPE, steps=[], choose=None),
    "ops alone": replace(PAPER_RECIPE, background=None),
}


_LAYERS = ("before the ReLU", "after the ReLU", "logits")
_WEIGHT_DECAYS = (0.0, 0.03, 0.3, 1.0, 10.0)
_DAMPINGS = (1.0, 8.0, 64.0)
# The built-in statistics scale features to unit length. Beside one more feature that is constant and far
# longer than they are, that divides all of them by nearly the same number, which no regressor notices.
_LONG_FEATURE = 1000.0


def main(data: common.DataOption, out: common.OutOption, preset: common.PresetOption = Preset.QUICK) -> None:
    (epochs, sets, set_size), (training, seed_set) = SIZES[preset], datasets.read_mnist(data)
    workspace = Workspace(out, preset)
    lenet = workspace.lenet(training, epochs, seed=0)
    options = AS_IN_THE_PAPER | {
        "sets": sets,
        "set_size": set_size,
        "train": training.images,
        "backgrounds": datasets.backgrounds_in(data),
    }

    def metaset(name: str, model: Any = lenet, recipe: Recipe = PAPER_RECIPE) -> MetaSet:
        return workspace.metaset(name, model, seed_set, recipe=recipe, **options)

    def row(kind: str, choice: str, **changes: Any) -> Record:
        evaluator = autoeval.fit_estimators(metaset(choice, **changes))
        validated = {f"{method}_rmse": evaluator.validation_rmse[method] for method in ("linear", "mlp")}
        return fit_row(evaluator, kind=kind, choice=choice, **validated)

    rows = [
        row(
            "features", layer + " at unit length" * scaled, model=partial(with_features, lenet, layer, scaled)
        )
        for scaled, layer in product((False, True), _LAYERS)
    ]
    rows += [row("recipe", name, recipe=recipe) for name, recipe in RECIPES.items()]
    usual = metaset("`paper`")
    for damping, decay in product(_DAMPINGS, _WEIGHT_DECAYS):
        evaluator = autoeval.fit_estimators(
            usual, tuning={"mlp_damping": damping, "mlp_weight_decays": [decay]}
        )
        rows.append(
            {
                "kind": "network",
                "damping": damping,
                "weight_decay": decay,
                "mlp_rmse": evaluator.validation_rmse["mlp"],
            }
        )
    recipes = {name: recipe.to_dict() for name, recipe in RECIPES.items()}
    workspace.finish(
        "digit_choices",
        rows,
        sets=sets,
        set_size=set_size,
        backgrounds=datasets.describe_backgrounds(data),
        recipes=recipes,
    )


def with_features(
    lenet: Any, layer: str, scaled: bool, images: Float[Array, "n h w c"]
) -> tuple[Float[Array, "n k"], Float[Array, "n d"]]:
    """Runs LeNet-5, with one of `_LAYERS` as its features."""
    hidden = lenet.before_last_relu(images)
    logits = lenet.head(jax.nn.relu(hidden))
    features = {"before the ReLU": hidden, "after the ReLU": jax.nn.relu(hidden), "logits": logits}[layer]
    return logits, features if scaled else jnp.pad(features, ((0, 0), (0, 1)), constant_values=_LONG_FEATURE)


def page(results: Results) -> Page:
    yield (
        f"One classifier, and {results.settings['sets']:,} sets of {results.settings['set_size']:,} images "
        "for each row. RMSE is in points, on the validation sets."
    )
    validated = {"linear_rmse": "Linear RMSE", "mlp_rmse": "Network RMSE"}
    of_sets = {"lowest": "Lowest set, %", "highest": "Highest, %", "deviation": "Std. deviation"}
    for kind, columns in {"features": validated, "recipe": validated | of_sets}.items():
        cells = [
            [row["choice"], f"{row['rho']:.3f}", *(points(row[name]) for name in columns)]
            for row in results.of(kind).to_dict("records")
        ]
        yield Table(kind, [kind.capitalize(), "Spearman's rho", *columns.values()], cells)
    networks = results.of("network")
    header = ["Network RMSE", *(f"Weight decay {decay:g}" for decay in networks.weight_decay.unique())]
    yield Table(
        "network",
        header,
        [
            [f"damping {damping:g}", *map(points, own.mlp_rmse)]
            for damping, own in groups(networks, "damping")
        ],
    )


if __name__ == "__main__":
    common.run(main)
