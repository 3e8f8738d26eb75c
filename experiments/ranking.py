"""Ranks eight models of mixed families on every pair of domains in collections of photographs."""

import hashlib
import time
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
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from typer import Option

import autoeval
from experiments import common, datasets
from experiments.common import Preset, Workspace
from experiments.datasets import Collection, Images, Labelled
from experiments.photographs import linear_layer, photo_recipe, require_sources
from experiments.render import (
    Page,
    Record,
    Results,
    Table,
    coverage,
    groups,
    points,
    spearman,
    where,
)

TITLE = "Ranking models"
# The seeds, and the number of shifts if it is not the default recipe's.
SIZES = {Preset.QUICK: ((0,), 8), Preset.CPU: ((0,), 16), Preset.PAPER: ((0, 1, 2), None)}
RANK = "rank"
# By name: timm's model, and the side that it gets its images at. None of them is the encoder's relative.
BACKBONES = {
    "ResNet-18": ("resnet18.a1_in1k", 96),
    "ResNet-18 at 64 px": ("resnet18.a1_in1k", 64),
    "ResNet-50 at 64 px": ("resnet50.a1_in1k", 64),
    "MobileNetV3": ("mobilenetv3_small_100.lamb_in1k", 96),
    "EfficientNet-B0": ("efficientnet_b0.ra_in1k", 96),
    "ConvNeXt-Atto": ("convnext_atto.d2_in1k", 96),
    "ConvNeXt-Atto at 64 px": ("convnext_atto.d2_in1k", 64),
    "DeiT-Tiny": ("deit_tiny_patch16_224.fb_in1k", 96),
}

_BATCH_SIZE = 32
_INVERSE_PENALTY = 0.01


Logits = Float[np.ndarray, "n k"]
Features = Float[np.ndarray, "n d"]
Backbone = Callable[[Images], Features]


def main(
    collection: Annotated[list[Path], Option(help="A folder of DOMAIN/CLASS/IMAGE. May be repeated.")],
    out: common.OutOption,
    preset: common.PresetOption = Preset.QUICK,
    parts: Annotated[Path | None, Option(help="A Python file with your own parts, for --method.")] = None,
    method: Annotated[str | None, Option(help="The estimator that `rank` orders by.")] = None,
) -> None:
    (seeds, shifts), collections = SIZES[preset], [Collection.read(folder) for folder in collection]
    require_sources(collections)
    workspace, rows = Workspace(out, preset, parts), []
    workspace.depend_on((preset, method), *collection)
    backbones = {name: _remembering(backbone(name)) for name in BACKBONES}
    for seed, photos in product(seeds, collections):
        options = {
            "seed": seed,
            "method": method,
            "recipe": photo_recipe(shifts),
            "cache": {},
            **workspace.parts,
        }
        for source in photos.sources():
            work = partial(_from_source, photos, source, backbones, options)
            rows += workspace.rows(work, collection=photos.name, source=source, seed=seed)
    workspace.finish("ranking", rows, shifts=shifts)


def _from_source(
    collection: Collection, source: str, backbones: dict[str, Backbone], options: dict[str, Any]
) -> Iterator[Record]:
    """Ranks one source's models on each other domain. A target's labels only score."""
    training, seed_set = datasets.two_fifths(collection.domains[source], options["seed"])
    models, classes = (
        {name: _with_head(features, training) for name, features in backbones.items()},
        np.unique(training.labels),
    )
    atc = {
        name: _fit_atc(model(seed_set.images)[0], np.searchsorted(classes, seed_set.labels))
        for name, model in models.items()
    }
    for index, (target, domain) in enumerate(collection.targets(source).items()):
        start = time.perf_counter()
        ranked = {
            row.name: row
            for row in autoeval.rank(
                models, seed_set.images, seed_set.labels, domain.images, on_host=True, **options
            )
        }
        if index == 0:
            yield {
                "kind": "fit",
                "method": next(iter(ranked.values())).estimate.method,
                "seconds": time.perf_counter() - start,
            }
        for name, model in models.items():
            logits, row = model(domain.images)[0], ranked[name]
            case = {
                "kind": "estimate",
                "target": target,
                "model": name,
                "truth": np.mean(classes[logits.argmax(axis=1)] == domain.labels),
            }
            low, high = row.interval or (None, None)
            yield case | {"method": RANK, "estimate": row.value, "low": low, "high": high}
            yield case | {"method": "validation accuracy", "estimate": row.seed_accuracy}
            yield case | {"method": "ATC", "estimate": atc[name](logits)}
            yield case | {"method": "nuclear norm", "estimate": _nuclear_norm(logits)}


def backbone(name: str) -> Backbone:
    """Opens an ImageNet network from timm, as a function from images to features."""
    import timm  # Only this experiment needs these two.
    import torch

    weights, side = BACKBONES[name]
    options: dict[str, Any] = {"img_size": side} if weights.startswith("deit") else {}
    network: Any = timm.create_model(weights, pretrained=True, num_classes=0, **options).eval()
    mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))

    @torch.no_grad()
    def features(images: Images) -> Features:
        batch = ((torch.tensor(images) - mean) / std).permute(0, 3, 1, 2)
        if side != images.shape[1]:
            batch = torch.nn.functional.interpolate(batch, side, mode="bilinear", antialias=True)
        return network(batch).numpy()

    return features


def _remembering(features: Backbone) -> Backbone:
    """Runs a backbone once on each image, for all sources and targets."""
    known: dict[bytes, Float[np.ndarray, " d"]] = {}

    def remembered(images: Images) -> Features:
        keys = [hashlib.sha256(image.tobytes()).digest() for image in images]
        new = [index for index, key in enumerate(keys) if key not in known]
        for start in range(0, len(new), _BATCH_SIZE):
            batch = new[start : start + _BATCH_SIZE]
            known.update(zip((keys[index] for index in batch), features(images[batch]), strict=True))
        return np.stack([known[key] for key in keys])

    return remembered


def _with_head(features: Backbone, training: Labelled) -> Callable[[Images], tuple[Logits, Features]]:
    """Trains a linear head. Its logits are in the order of the sorted class names."""
    scaler, head = StandardScaler(), LogisticRegression(C=_INVERSE_PENALTY, max_iter=300)
    head.fit(scaler.fit_transform(features(training.images)), training.labels)
    kernel, bias = linear_layer(head, scaler.mean_, scaler.scale_)

    def model(images: Images) -> tuple[Logits, Features]:
        rows = features(images)
        # This product is too small to be worth BLAS's threads, which would then spin beside PyTorch's.
        return np.einsum("nd,dk->nk", rows, kernel) + bias, rows

    return model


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
    rows, fits = results.of("estimate"), results.of("fit")
    ranked, scored, models = where(rows, method=RANK), qualities(rows), rows.model.unique()
    yield (
        f"The models are {', '.join(models)}. Each is a frozen ImageNet network with a new head, trained at "
        "96 px on two fifths of a source domain. The rest is the seed set, and every other domain is a "
        f"target. `rank` has {results.settings['shifts'] or 'its default number of'} shifts, and orders by "
        f"{' or '.join(f'`{method}`' for method in fits.method.unique())}."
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
        ["Order by", *(f"{name}, {len(where(part, method=RANK))} pairs" for name, part in parts)],
        cells,
    )
    yield (
        f"The 90% intervals hold {coverage(ranked) * len(ranked):.0f} of {len(ranked)} true accuracies. All "
        f"of a source's models took {fits.seconds.median():.0f} s in the median."
    )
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
