"""Effects on the digit meta-set of the choices that the paper leaves open. No real target is read."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
from jaxtyping import Array, Float

from autoeval import Background, Evaluator, Recipe
from autoeval.cli.running import new_app, run
from autoeval.core.cluster import join_cluster
from autoeval.core.tables import points
from autoeval.methods.paper import Features, feature_statistics, linear, network, unit_length
from autoeval.metrics.errors import spearman
from autoeval.models.networks.lenet import LeNet5
from autoeval.models.outputs import Outputs
from experiments import common
from experiments.common import PAPER_RECIPE, Preset
from experiments.digit_data import INPUT, read_source
from experiments.pages import Page, Table
from experiments.request import PAPER_TASK, Request, fit_on
from experiments.workspace import Workspace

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

# Functions of the outputs of `_before_relu`.
_LAYERS: dict[str, Features] = {
    "before the ReLU": lambda outputs: outputs.features,
    "after the ReLU": lambda outputs: jax.nn.relu(outputs.features),
    "logits": lambda outputs: outputs.logits,
}
_WEIGHT_DECAYS = (0.0, 0.03, 0.3, 1.0, 10.0)
_DAMPINGS = (1.0, 8.0, 64.0)


def _fit(workspace: Workspace, name: str, model: Callable[[Any], Any], **arguments: Any) -> Evaluator:
    return fit_on(workspace.generate(name, Request(model, task=PAPER_TASK, **arguments)))


def _before_relu(model: LeNet5, images: Float[Array, "n h w c"]) -> tuple[Array, Array]:
    hidden = model.before_last_relu(images)
    return model.head(jax.nn.relu(hidden)), hidden


def _scaled(layer: Features, outputs: Outputs) -> Float[Array, "n d"]:
    return unit_length(layer(outputs))


def _feature_rows(fit: partial[Evaluator], model: LeNet5) -> dict[str, dict[str, float]]:
    variants = _LAYERS | {
        f"{name} at unit length": partial(_scaled, layer) for name, layer in _LAYERS.items()
    }
    evaluator = fit(
        "features",
        partial(_before_relu, model),
        representations=[each for name, f in variants.items() for each in feature_statistics(f, f" {name}")],
        estimators=[
            each
            for name in variants
            for each in (linear(f"linear {name}", f"fd {name}"), network(f"mlp {name}", f" {name}"))
        ],
    )
    return {name: _row(evaluator, f" {name}") for name in variants}


def _network_errors(fit: partial[Evaluator], model: LeNet5) -> dict[str, dict[str, float]]:
    """Returns the network's errors by damping, and then by weight decay."""
    networks = [network(f"{k} {d}", weight_decays=[d], damping=k) for k in _DAMPINGS for d in _WEIGHT_DECAYS]
    errors = fit("`paper`", model, estimators=networks).validation_rmse
    return {f"{k:g}": {f"{d:g}": errors[f"{k} {d}"] for d in _WEIGHT_DECAYS} for k in _DAMPINGS}


def _row(evaluator: Evaluator, suffix: str = "") -> dict[str, float]:
    metaset, errors = evaluator.metaset, evaluator.validation_rmse
    return {
        "rho": spearman(metaset.columns[f"fd{suffix}"][:, 0], metaset.accuracy),
        "linear": errors[f"linear{suffix}"],
        "mlp": errors[f"mlp{suffix}"],
        **common.accuracy_spread(metaset.accuracy),
    }


def _table(title: str, rows: dict[str, dict[str, float]], columns: dict[str, str]) -> Table:
    cells = [
        [name, f"{row['rho']:.3f}", *(points(row[key]) for key in columns)] for name, row in rows.items()
    ]
    return Table(title, [[title, "Spearman's rho", *columns.values()], *cells])


def _page(results: dict[str, Any]) -> Page:
    errors = {"linear": "Linear RMSE", "mlp": "Network RMSE"}
    spread = {"min": "Lowest set, %", "max": "Highest, %", "std": "Std. deviation"}
    networks = [[f"damping {name}", *map(points, row.values())] for name, row in results["networks"].items()]
    return [
        f"# Open choices, preset `{results['preset']}`",
        f"One classifier, and {results['sets']:,} sets of {results['set_size']:,} images for each row. "
        "RMSE is in points, on the validation sets.",
        _table("Features", results["features"], errors),
        _table("Recipe", results["recipes"], errors | spread),
        Table("network", [["Network RMSE", *(f"Weight decay {d:g}" for d in _WEIGHT_DECAYS)], *networks]),
    ]


app = new_app()


@app.command(help=__doc__)
def main(data: common.DataOption, out: common.OutOption, preset: common.PresetOption = Preset.QUICK) -> None:
    join_cluster()
    source = read_source(data)
    common.check_out(out)
    epochs, sets, set_size = SIZES[preset]
    workspace = Workspace(out)
    model = workspace.lenet(source.train, epochs, seed=0)
    assert isinstance(model, LeNet5)
    fit = partial(
        _fit,
        workspace,
        images=INPUT(source.seed.images),
        labels=source.seed.labels,
        train=source.train.images,
        backgrounds=source.backgrounds,
        recipe=PAPER_RECIPE,
        sets=sets,
        set_size=set_size,
    )
    results = {
        "preset": preset,
        "sets": sets,
        "set_size": set_size,
        "backgrounds": source.describe_backgrounds(),
        "networks": _network_errors(fit, model),
        "features": _feature_rows(fit, model),
        "recipes": {name: _row(fit(name, model, recipe=recipe)) for name, recipe in RECIPES.items()},
        "recipe_settings": {name: recipe.to_dict() for name, recipe in RECIPES.items()},
    }
    common.write_results(out, results, _page(results))


if __name__ == "__main__":
    run(app, "python -m experiments.digit_choices")
