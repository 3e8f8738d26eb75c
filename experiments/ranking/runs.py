"""Ranks the models of one source on each other domain. A target's labels only score."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from autoeval import Recipe
from autoeval.analysis.rank import fit_all, requests_for
from autoeval.core.defaults import PHOTOGRAPH_RECIPE
from autoeval.evaluator.opinions import SharedWork
from autoeval.metaset.representation import fit_temperature
from experiments.benchmark.collection import Collection, split_source
from experiments.ranking.models import in_batches, with_head

RANK = "rank"


def run_source(
    collection: Collection,
    source: str,
    backbones: Mapping[str, Callable[[Any], Any]],
    shared: SharedWork,
    options: dict[str, Any],
    shifts: int | None,
) -> dict[str, Any]:
    """Takes the steps of `rank`, but estimates several targets with each fit. `options` go to `rank`."""
    classes = np.unique(np.asarray(collection.domains[source].labels))
    training, seed_set = split_source(collection.domains[source], classes, options["seed"])
    models = {name: with_head(features, training) for name, features in backbones.items()}
    recipe = replace(Recipe.named(PHOTOGRAPH_RECIPE), shifts=shifts) if shifts else None
    requests = requests_for(models, seed_set.images, seed_set.labels, recipe=recipe, on_host=True, **options)

    targets = {name: each for name, each in collection.domains.items() if name != source}
    cases: dict[str, dict[str, Any]] = {name: {} for name in targets}
    start = time.perf_counter()
    evaluators = fit_all(requests, shared)
    seconds = time.perf_counter() - start
    for name, evaluator in evaluators.items():
        atc = _atc(
            _logits(models[name], seed_set.images), np.searchsorted(classes, np.asarray(seed_set.labels))
        )
        for target, domain in targets.items():
            result, logits = evaluator.estimate(domain.images), _logits(models[name], domain.images)
            scores = {RANK: result.value, "validation accuracy": evaluator.seed_accuracy}
            cases[target][name] = {
                "truth": float(np.mean(classes[logits.argmax(axis=1)] == domain.labels)),
                "interval": result.interval,
                "scores": scores | {"ATC": atc(logits), "nuclear norm": _nuclear_norm(logits)},
            }
    return {"method": evaluator.method, "seconds": seconds, "cases": cases}


def _atc(logits: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], float]:
    """Fits ATC on the seed set, with the calibrated top probability as its score."""
    temperature = fit_temperature(logits, labels)

    def confidence(logits: np.ndarray) -> np.ndarray:
        return softmax(logits / temperature, axis=1).max(axis=1)

    threshold = np.quantile(confidence(logits), np.mean(logits.argmax(axis=1) != labels))
    return lambda logits: float(np.mean(confidence(logits) > threshold))


def _logits(model: Callable[[Any], Any], images: np.ndarray) -> np.ndarray:
    return in_batches(lambda batch: model(batch)[0], images)


def _nuclear_norm(logits: np.ndarray) -> float:
    return float(np.linalg.norm(softmax(logits, axis=1), "nuc") / np.sqrt(len(logits) * min(logits.shape)))
