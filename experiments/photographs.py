"""Every method on every pair of domains of photographs: `experiments.benchmark --collection`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

import autoeval
from autoeval import Evaluator, InputError, Recipe
from experiments import datasets
from experiments.common import Preset, Workspace, fit_row
from experiments.datasets import Collection, Labelled
from experiments.features import head_on
from experiments.render import (
    DEFAULT,
    PAIRED,
    Page,
    Record,
    Results,
    beside_truth,
    coverage,
    estimated_against_true,
    groups,
    paired_table,
    points,
    rmse,
    where,
    width,
)
from experiments.tables import Table

TITLE = "Photographs"
# The seeds, and the number of shifts if it is not the default recipe's.
SIZES = {Preset.QUICK: ((0,), 16), Preset.CPU: ((0,), None), Preset.PAPER: ((0, 1, 2), None)}
AS_IT_IS, THINNED, TWO_CLASSES = "as it is", "half of the classes thinned 10:1", "two classes"
KNOWN, WITH_UNKNOWN = "known classes", "a fifth from unknown classes"
# Two variants of the default estimator.
WITH_ESTIMATED_MIX, WITHOUT_STYLES = "mix estimated", "no shifts of style"
_SHOWN = (
    DEFAULT,
    WITH_ESTIMATED_MIX,
    WITHOUT_STYLES,
    "encoder_agreement",
    "atc_mc",
    "atc_dist",
    "cot",
    "cott",
)
_STYLES = ("sketch", "cartoon", "paint", "spectrum")
_LACKED_CLASSES, _FEWEST_CLASSES_TO_LACK_SOME = 2, 7
_KNOWN_FOR_AN_UNKNOWN = 4
Mixes = Iterator[tuple[str, Int[np.ndarray, " chosen"]]]


class Classifier(StrEnum):
    """A ResNet-18 with a new head, a fine-tuned one, and a transformer: the encoder itself, with a head.

    The last is a ResNet-18 whose new head lacks some of the classes.
    """

    HEAD = "head"
    FINE_TUNED = "fine-tuned"
    TRANSFORMER = "transformer"
    LACKING = "lacking"


def run(workspace: Workspace, folders: list[Path], sources: list[str], classifiers: list[Classifier]) -> None:
    (seeds, shifts), collections = SIZES[workspace.preset], [Collection.read(folder) for folder in folders]
    require_sources(collections, sources)
    workspace.depend_on(workspace.preset, *folders)
    rows = []
    for collection in collections:
        shared: dict[Any, Any] = {}
        for source, classifier, seed in product(collection.sources(sources), classifiers, seeds):
            work = partial(_from_source, workspace, collection, source, classifier, seed, shifts, shared)
            rows += workspace.rows(
                work, collection=collection.name, source=source, classifier=classifier, seed=seed
            )
    if not rows:
        raise InputError(f"The classifier lacking needs {_FEWEST_CLASSES_TO_LACK_SOME} classes or more.")
    workspace.finish("photographs", rows, seeds=seeds, shifts=shifts, own_methods=workspace.own_methods)


def require_sources(collections: Sequence[Collection], named: Sequence[str] = ()) -> None:
    domains = [name for collection in collections for name in collection.domains]
    if unknown := [name for name in named if name not in domains]:
        raise InputError(f"There is no domain {unknown[0]!r}. There are: {', '.join(domains)}.")
    if not any(collection.sources(named) for collection in collections):
        raise InputError(f"No domain has the {datasets.FEWEST_FOR_A_SOURCE} images for a source.")


def photo_recipe(shifts: int | None) -> Recipe | None:
    return replace(Recipe.named("photo"), shifts=shifts) if shifts else None


def _from_source(
    workspace: Workspace,
    collection: Collection,
    source: str,
    classifier: Classifier,
    seed: int,
    shifts: int | None,
    cache: dict[Any, Any],
) -> Iterator[Record]:
    classes = np.unique(collection.domains[source].labels)
    if classifier == Classifier.LACKING:
        if len(classes) < _FEWEST_CLASSES_TO_LACK_SOME:
            return
        classes = np.sort(
            np.random.default_rng([seed, *source.encode()]).permutation(classes)[_LACKED_CLASSES:]
        )
    training, seed_set = (
        part.take(np.isin(part.labels, classes))
        for part in datasets.two_fifths(collection.domains[source], seed)
    )
    model, name = (
        train_classifier(workspace, classifier, training, seed),
        f"{collection.name} {source} {classifier}",
    )
    fit = partial(
        workspace.fit,
        model=model,
        seed_set=seed_set,
        seed=seed,
        train=training.images,
        cache=cache,
        pictures=False,
    )
    evaluator = fit(name, recipe=photo_recipe(shifts), extra_scores=["atc_dist"], **workspace.parts)
    recipe = _without_styles(Recipe.from_dict(evaluator.settings["recipe"]))
    plain = fit(f"{name} plain", recipe=recipe, only=[DEFAULT], intervals=False)
    yield fit_row(evaluator)
    make_mixes = with_unknown_images if classifier == Classifier.LACKING else class_mixes
    for target, domain in collection.targets(source).items():
        labels = np.where(np.isin(domain.labels, classes), np.searchsorted(classes, domain.labels), -1)
        for mix, chosen in make_mixes(labels, np.random.default_rng([seed, *f"{source} {target}".encode()])):
            for row in _case_rows(evaluator, plain, domain.take(chosen), classes):
                yield {"target": target, "class_mix": mix, **row}


def _without_styles(recipe: Recipe) -> Recipe:
    styles = {step.family for step in recipe.steps if step.op in _STYLES}
    return replace(
        recipe,
        steps=[replace(step, probability=0) if step.family in styles else step for step in recipe.steps],
    )


def _case_rows(
    evaluator: Evaluator, plain: Evaluator, target: Labelled, classes: np.ndarray
) -> Iterator[Record]:
    """Estimates one target. Its labels only score, and an image of an unknown class counts as wrong."""
    result, with_mix = (
        evaluator.estimate(target.images),
        evaluator.estimate(target.images, class_prior="estimate"),
    )
    case = {
        "kind": "estimate",
        "images": result.images,
        "truth": np.mean(result.to_pandas().prediction == target.labels),
    }
    counts = np.array([np.sum(target.labels == name) for name in classes])
    mix_error = (
        np.abs([with_mix.class_mix.get(name, 0) for name in classes] - counts / counts.sum()).sum() / 2
    )
    variants = {WITH_ESTIMATED_MIX: with_mix.value, WITHOUT_STYLES: plain.estimate(target.images).value}
    for method, value in (result.by_method | variants).items():
        low, high = result.interval_by_method.get(method) or (None, None)
        of_default = (
            {"unknown_share": result.unknown_share, "class_mix_error": mix_error} if method == DEFAULT else {}
        )
        yield case | {"method": method, "estimate": value, "low": low, "high": high} | of_default


def class_mixes(labels: Int[np.ndarray, " n"], rng: np.random.Generator) -> Mixes:
    """Makes targets of other class mixes from a domain."""
    classes = np.unique(labels)
    rare = np.isin(labels, rng.permutation(classes)[: len(classes) // 2])
    for mix, kept in [
        (AS_IT_IS, np.ones(len(labels), bool)),
        (THINNED, ~rare | (rng.random(len(labels)) < 0.1)),
        (TWO_CLASSES, np.isin(labels, rng.permutation(classes)[:2])),
    ]:
        yield mix, np.flatnonzero(kept)


def with_unknown_images(labels: Int[np.ndarray, " n"], rng: np.random.Generator) -> Mixes:
    """Makes targets without and with images of the classes that the model lacks, whose labels are -1."""
    known, unknown = np.flatnonzero(labels >= 0), rng.permutation(np.flatnonzero(labels < 0))
    count = min(len(unknown), len(known) // _KNOWN_FOR_AN_UNKNOWN)
    mixed = np.concatenate([rng.permutation(known)[: _KNOWN_FOR_AN_UNKNOWN * count], unknown[:count]])
    yield KNOWN, known
    yield WITH_UNKNOWN, mixed


def train_classifier(workspace: Workspace, kind: Classifier, training: Labelled, seed: int) -> Any:
    if kind == Classifier.TRANSFORMER:
        return _on_the_encoder(training)
    return workspace.train(
        training,
        pretrained="resnet18",
        size=datasets.PHOTOGRAPH_SIDE,
        seed=seed,
        fine_tune=kind == Classifier.FINE_TUNED,
    )


def _on_the_encoder(training: Labelled) -> Any:
    """Puts a logistic regression on the encoder's features of unit length."""
    encode = autoeval.load_encoder()

    def unit_length(features: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return features / jnp.linalg.norm(features, axis=1, keepdims=True)

    rows = np.asarray(
        unit_length(jax.lax.map(lambda image: encode(image[None])[0], training.images, batch_size=16))
    )
    head = head_on(rows, training.labels, class_weight="balanced")

    def model(images: Float[Array, "n h w c"]) -> tuple[Float[Array, "n k"], Float[Array, "n d"]]:
        features = encode(images)
        return head(unit_length(features)), features

    return model


def page(results: Results) -> Page:
    rows, own_methods = results.of("estimate"), results.settings["own_methods"]
    shown = [*_SHOWN, *own_methods]
    yield (
        "Each classifier trains on two fifths of a source domain at 96 px, and the rest is the seed set. "
        f"Every other domain is a target. A domain with under {datasets.FEWEST_FOR_A_SOURCE} images is no "
        f"source. The classifier `lacking` is trained without two of {_FEWEST_CLASSES_TO_LACK_SOME} or more "
        "classes. Estimates are not told a target's class mix. Errors are RMSE in points, and the data has "
        "every method. The last columns are the share of images that were taken for unknown classes, and "
        "the share that the estimated class mix puts in a wrong class."
    )
    cells = []
    for key, cases in groups(rows, ["collection", "classifier", "class_mix"]):
        default = where(cases, method=DEFAULT)
        figures = (
            coverage(default),
            width(default),
            default.unknown_share.mean(),
            default.class_mix_error.mean(),
        )
        cells.append(
            [
                *key,
                len(default),
                *(points(rmse(where(cases, method=name))) for name in shown),
                *map(points, figures),
            ]
        )
    yield Table(
        "summary",
        [
            "Collection",
            "Classifier",
            "Target",
            "Cases",
            *shown,
            "Coverage, %",
            "Width",
            "Unknown, %",
            "Mix error, %",
        ],
        cells,
    )
    own_mix = where(rows, class_mix=[AS_IT_IS, KNOWN])
    yield estimated_against_true(own_mix, "collection", own_methods)
    yield "## The methods, on targets in their own class mix"
    yield PAIRED
    for key, cases in groups(where(own_mix, method=shown), ["collection", "classifier"]):
        yield f"### {', '.join(key)}"
        yield paired_table(" ".join(key), cases)
    yield "## Every case"
    yield "True accuracy, then the default's estimate and its 90% interval, in %:"
    fit = ["collection", "source", "classifier", "seed"]
    seed_accuracy = results.of("fit").set_index(fit).seed_accuracy.to_dict()
    for classifier, cases in groups(where(rows, method=DEFAULT), "classifier"):
        cells = [
            [
                key[1],
                target,
                classifier,
                key[3],
                points(seed_accuracy[tuple(key)]),
                *map(beside_truth, mixes.itertuples()),
            ]
            for (*key, target), mixes in groups(cases, [*fit, "target"])
        ]
        header = [
            "Source",
            "Target",
            "Classifier",
            "Seed",
            "Seed set, %",
            *map(str.capitalize, cases.class_mix.unique()),
        ]
        yield Table(f"cases {classifier}", header, cells)
