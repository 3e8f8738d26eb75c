"""Ranks eight models of mixed families on every pair of domains in collections of photographs."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from jaxtyping import Float, Int
from pandas import DataFrame
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from typer import Option

import autoeval
from autoeval import Estimate, InputError
from experiments import common, datasets
from experiments.common import Preset, Workspace
from experiments.datasets import Images, Labelled
from experiments.features import (
    FROM_TIMM,
    RESNET,
    Classifier,
    Encoded,
    Features,
    backbone,
    in_batches,
    read_domains,
    read_encoded,
    roles,
    trained,
)
from experiments.render import DEFAULT, Page, Record, Results, coverage, groups, points, spearman, where
from experiments.tables import Table

TITLE = "Ranking models"
SEEDS = {Preset.QUICK: (0,), Preset.CPU: (0, 1, 2), Preset.PAPER: (0, 1, 2, 3, 4)}
RANK, WITH_THE_MIX = "rank", "rank, mix given"
BACKBONES = (RESNET, *FROM_TIMM)


Logits = Float[np.ndarray, "n k"]


def main(
    collection: Annotated[list[Path], Option(help="A folder of DOMAIN/CLASS/IMAGE. May be repeated.")],
    out: common.OutOption,
    preset: common.PresetOption = Preset.QUICK,
    parts: Annotated[Path | None, Option(help="A Python file with your own parts, for --method.")] = None,
    method: Annotated[
        str | None, Option(help="The estimator that `rank` orders by. That needs a fit for each case.")
    ] = None,
    work: common.WorkOption = None,
) -> None:
    workspace, rows = Workspace(out, preset, parts, work), []
    workspace.depend_on((preset, method), *collection)
    for folder in collection:
        by_model = {
            name: read_encoded(workspace, folder, name, datasets.PHOTOGRAPH_SIDE) for name in BACKBONES
        }
        images = read_domains(folder, datasets.PHOTOGRAPH_SIDE) if method else {}
        for (source, domain), seed in product(by_model[BACKBONES[0]].items(), SEEDS[preset]):
            if len(domain.labels) >= datasets.FEWEST_FOR_A_SOURCE:
                order = partial(
                    _ranked_by,
                    images,
                    source,
                    {"method": method, "seed": seed, "cache": {}, **workspace.parts},
                )
                one = partial(_from_source, by_model, source, seed, order if method else None)
                rows += workspace.rows(one, collection=folder.resolve().name, source=source, seed=seed)
    if not rows:
        raise InputError(f"No domain has the {datasets.FEWEST_FOR_A_SOURCE} images for a source.")
    workspace.finish("ranking", rows, method=method or DEFAULT)


def _from_source(
    by_model: dict[str, dict[str, Encoded]],
    source: str,
    seed: int,
    order: Callable[..., dict[str, Estimate]] | None,
) -> Iterator[Record]:
    """Ranks one source's models on each other domain. A target's labels give only its true mix, and score.

    The default's values are those of `rank`, from stored features. For another method, `order` runs `rank`.
    """
    models = {name: trained(domains[source], seed)[0] for name, domains in by_model.items()}
    for target in (name for name in by_model[BACKBONES[0]] if name != source):
        parts = {name: domains[target] for name, domains in by_model.items()}
        results = {
            method: order(models, target, prior)
            if order
            else {name: model.estimate(parts[name], class_prior=prior) for name, model in models.items()}
            for method, prior in {RANK: None, WITH_THE_MIX: np.bincount(parts[BACKBONES[0]].labels)}.items()
        }
        for name, model in models.items():
            case = {
                "kind": "estimate",
                "target": target,
                "model": name,
                "truth": model.is_right(parts[name]).mean(),
            }
            for method, by_name in results.items():
                low, high = by_name[name].interval or (None, None)
                yield case | {"method": method, "estimate": by_name[name].value, "low": low, "high": high}
            logits, atc = (
                model.head(parts[name].features),
                _fit_atc(model.head(model.seed_set.features), model.seed_set.labels),
            )
            yield case | {"method": "validation accuracy", "estimate": model.is_right(model.seed_set).mean()}
            yield case | {"method": "ATC", "estimate": atc(logits)}
            yield case | {"method": "nuclear norm", "estimate": _nuclear_norm(logits)}


def _ranked_by(
    domains: dict[str, Labelled],
    source: str,
    options: dict[str, Any],
    models: dict[str, Classifier],
    target: str,
    prior: Any,
) -> dict[str, Estimate]:
    def answers(name: str, images: Images) -> tuple[Logits, Features]:
        features = in_batches(backbone(name), images)
        return models[name].head(features), features

    images, labels, _ = domains[source].take(roles(domains[source].labels, options["seed"]) == 1)
    functions = {name: partial(answers, name) for name in models}
    ranked = autoeval.rank(
        functions, images, labels, domains[target].images, class_prior=prior, on_host=True, **options
    )
    return {row.name: row.estimate for row in ranked}


def _fit_atc(logits: Logits, labels: Int[np.ndarray, " n"]) -> Callable[[Logits], float]:
    """Fits average thresholded confidence on the seed set, after temperature scaling."""

    def loss(log_temperature: float) -> float:
        return -log_softmax(logits / np.exp(log_temperature), axis=1)[np.arange(len(labels)), labels].mean()

    temperature = np.exp(minimize_scalar(loss, bounds=(-4, 5), method="bounded").x)

    def confidence(logits: Logits) -> Float[np.ndarray, " n"]:
        return softmax(logits / temperature, axis=1).max(axis=1)

    threshold = np.quantile(confidence(logits), np.mean(logits.argmax(axis=1) != labels))
    return lambda logits: float(np.mean(confidence(logits) > threshold))


def _nuclear_norm(logits: Logits) -> float:
    return float(np.linalg.norm(softmax(logits, axis=1), "nuc") / np.sqrt(len(logits) * min(logits.shape)))


def qualities(rows: DataFrame) -> DataFrame:
    """Scores each order by Spearman's rho, and by the regret: how far its first model is below the best."""
    keys = ["collection", "source", "target", "seed", "method"]
    found = [
        [
            *key,
            np.nan_to_num(spearman(models.estimate, models.truth)),
            models.truth.max() - models.truth[models.estimate.idxmax()],
        ]
        for key, models in groups(rows, keys)
    ]
    return DataFrame(found, columns=[*keys, "rho", "regret"])


def page(results: Results) -> Page:
    rows = results.of("estimate")
    ranked, scored, models = where(rows, method=RANK), qualities(rows), rows.model.unique()
    yield (
        f"The models are {', '.join(models)}. Each is a frozen ImageNet network with a new head, trained at "
        "96 px on two fifths of a source domain. Two more fifths are the seed set, and every other domain is "
        f"a target. `rank` orders by `{results.settings['method']}`."
    )
    yield (
        "Cells are the mean Spearman's rho with the true accuracies, and the mean regret: how many points "
        "the chosen model is below the best."
    )
    parts = [("All", scored), *groups(scored, "collection")]
    means = [part.groupby("method")[["rho", "regret"]].mean() for _, part in parts]
    cells = [
        [method, *(f"{mean.rho[method]:.2f}; {points(mean.regret[method])}" for mean in means)]
        for method in rows.method.unique()
    ]
    yield Table(
        "summary",
        ["Order by", *(f"{name}, {len(where(part, method=RANK))} cases" for name, part in parts)],
        cells,
    )
    yield f"The 90% intervals hold {coverage(ranked) * len(ranked):.0f} of {len(ranked)} true accuracies."
    yield "## Every pair"
    yield "Each model's true accuracy and its estimate, in %:"
    cells = []
    for pair in where(scored, method=RANK).itertuples():
        own = where(
            ranked, collection=pair.collection, source=pair.source, target=pair.target, seed=pair.seed
        )
        by_model = (f"{100 * row.truth:.1f}; {100 * row.estimate:.1f}" for row in own.itertuples())
        cells.append(
            [f"{pair.source} to {pair.target}", pair.seed, f"{pair.rho:.2f}", points(pair.regret), *by_model]
        )
    yield Table("pairs", ["Source to target", "Seed", "Rho", "Regret", *models], cells)


if __name__ == "__main__":
    common.run(main, cache=False)
