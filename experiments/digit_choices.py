"""Compares what the paper leaves open for digits, on other domains than SVHN, USPS and the kept-back ones."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray
from pandas import DataFrame

import autoeval
from autoeval import Background, InputError, MetaSet, Op, Recipe, Step
from experiments import common, datasets, settings
from experiments.common import AVERAGED_NETWORKS, Preset, Workspace, compare, estimate_rows, fit_row
from experiments.datasets import Labelled
from experiments.render import Page, Record, Results, by_seed, groups, spread, where
from experiments.settings import AUTHORS_RECIPE, Setting
from experiments.tables import Table

TITLE = "Open choices"
SIZES = {
    preset: settings.Sizes(seeds, {"epochs": epochs}, {"sets": sets, "set_size": set_size}, as_authors=True)
    for preset, (seeds, epochs, sets, set_size) in {
        Preset.QUICK: ((0,), 1, 60, 100),
        Preset.CPU: ((0, 1, 2), 6, 600, 500),
        Preset.PAPER: ((0, 1, 2, 3, 4), 6, 4000, 1250),
    }.items()
}
CHOSEN, ONE_NETWORK = "As chosen", "One network"
# The built-in statistics scale features to unit length. Beside one more feature that is constant and far
# longer than they are, that divides all of them by nearly the same number, which no regressor notices.
_LONG_FEATURE = 1000.0


@dataclass(frozen=True)
class Choice:
    """How a meta-set differs from the chosen one, and further constants to fit its network with, by name."""

    recipe: Recipe = AUTHORS_RECIPE
    size_factor: float = 1
    unscaled: bool = False
    networks: dict[str, dict[str, Any]] = field(default_factory=dict)


def _to_white(image: Float[Array, "h w c"], unused: Array, key: PRNGKeyArray) -> Float[Array, "h w c"]:
    return image / jnp.maximum(image.max(), 1e-3)


def _with_background(**changes: Any) -> Choice:
    return Choice(replace(AUTHORS_RECIPE, background=Background(**changes)))


_SINGLE = {ONE_NETWORK: {"mlp_networks": 1}}
CHOICES = {
    CHOSEN: Choice(
        networks=_SINGLE | {f"Weight decay {decay}": {"mlp_weight_decays": [decay]} for decay in (0.3, 10)}
    ),
    "Sets of a quarter the size": Choice(size_factor=1 / 4, networks=_SINGLE),
    "Sets of eight times the size": Choice(size_factor=8, networks=_SINGLE),
    "Digits pasted on larger crops, as in the paper's text": _with_background(),
    "Negatives on larger crops": _with_background(style="invert"),
    "No ops, and each image scaled to white, as in the authors' code": Choice(
        replace(AUTHORS_RECIPE, steps=[Step(Op("to_white", _to_white), 0, 0)], choose=None)
    ),
    "Translation to 20%": Choice(settings.with_farther_translation(AUTHORS_RECIPE)),
    "Features not scaled to unit length": Choice(unscaled=True),
}


def main(data: common.DataOption, out: common.OutOption, preset: common.PresetOption = Preset.QUICK) -> None:
    workspace, sizes, rows = Workspace(out, preset), SIZES[preset], []
    setting, (domains, missing) = (
        settings.digits(data, workspace, sizes),
        datasets.read_digit_domains(data, False),
    )
    domains = {name: domain for name, domain in domains.items() if name not in datasets.DIGITS_IN_THE_PAPER}
    if not domains:
        raise InputError(
            f"{data} has no digit domain but SVHN and USPS. Run python -m data_scripts --out {data}"
        )
    workspace.depend_on(sizes, data / "digits", data / "backgrounds")
    for seed, name in product(sizes.seeds, CHOICES):
        rows += workspace.rows(partial(_try, setting, domains, name, seed), choice=name, seed=seed)
    recipes = {name: choice.recipe.to_dict() for name, choice in CHOICES.items()}
    workspace.finish(
        "digit_choices", rows, **sizes.paper, network=AVERAGED_NETWORKS, recipes=recipes, missing=missing
    )


def _try(setting: Setting, domains: dict[str, Labelled], name: str, seed: int) -> Iterator[Record]:
    choice, metaset = CHOICES[name], _metaset(setting, name, seed)
    for network in (CHOSEN, *choice.networks):
        evaluator = autoeval.fit_estimators(
            metaset, tuning=AVERAGED_NETWORKS | choice.networks.get(network, {})
        )
        yield fit_row(evaluator, network=network, validation_rmse=evaluator.validation_rmse["mlp"])
        yield from estimate_rows(compare(evaluator, domains, ["linear", "mlp"]), network=network)


def _metaset(setting: Setting, name: str, seed: int) -> MetaSet:
    choice, (model, seed_set, options), sizes = CHOICES[name], setting.source(seed), setting.sizes.paper
    options = (
        options
        | common.AS_IN_THE_PAPER
        | sizes
        | {
            "recipe": choice.recipe,
            "set_size": round(choice.size_factor * sizes["set_size"]),
            "train": options["train"][: settings.REFERENCE_DIGITS],
            "tuning": None,
        }
    )
    model = partial(_unscaled, model) if choice.unscaled else model
    return setting.workspace.metaset(name, model, seed_set, seed=seed, **options)


def _unscaled(model: Any, images: Float[Array, "n h w c"]) -> tuple[Float[Array, "n k"], Float[Array, "n d"]]:
    logits, features = model(images)
    return logits, jnp.pad(features, ((0, 0), (0, 1)), constant_values=_LONG_FEATURE)


def page(results: Results) -> Page:
    sizes, fits, rows = results.settings, results.of("fit"), results.of("estimate")
    yield (
        f"As chosen, there are {sizes['sets']:,} sets of {sizes['set_size']:,} images with the authors' "
        f"backgrounds and the paper's ops, and the mean of {sizes['network']['mlp_networks']} networks with "
        f"a weight decay of {sizes['network']['mlp_weight_decays'][0]:g}. Real errors are RMSEs on "
        f"{', '.join(rows.target.unique())}. Cells are in points: the mean ± standard deviation over the "
        f"seeds {', '.join(map(str, fits.seed.unique()))}."
    )
    cells = [
        [
            choice,
            spread(own.rho, 1),
            spread(own.deviation),
            spread(by_seed(rows, choice=choice, network=CHOSEN, method="linear")),
            *_network_errors(own, where(rows, choice=choice, network=CHOSEN)),
        ]
        for choice, own in groups(where(fits, network=CHOSEN), "choice")
    ]
    errors = ["Network, validation", "Network, real"]
    yield Table(
        "sets", ["Sample sets", "Spearman's rho", "Spread of the sets", "Linear, real", *errors], cells
    )
    yield "The last column is the root mean square of the gap to the chosen network's real estimates:"
    cells = [
        [
            choice,
            network,
            *_network_errors(own, where(rows, choice=choice, network=network)),
            spread(by_seed(_gaps(where(rows, choice=choice, method="mlp"), network))),
        ]
        for (choice, network), own in groups(fits[fits.network != CHOSEN], ["choice", "network"])
    ]
    yield Table("networks", ["Sample sets", "Network", *errors, "Gap"], cells)


def _network_errors(fits: DataFrame, rows: DataFrame) -> list[str]:
    return [spread(fits.validation_rmse), spread(by_seed(rows, method="mlp"))]


def _gaps(rows: DataFrame, network: str) -> DataFrame:
    """Puts the chosen network's estimates in the place of the truth."""
    return where(rows, network=network).assign(truth=where(rows, network=CHOSEN).estimate.to_numpy())


if __name__ == "__main__":
    common.run(main)
