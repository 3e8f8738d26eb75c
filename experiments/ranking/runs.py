"""Ranks the models of one source on each other domain. A target's labels only score."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from autoeval import Recipe
from autoeval.core.defaults import PHOTOGRAPH_RECIPE
from autoeval.evaluator.ranking import fit_each, requests_for
from autoeval.evaluator.shared_work import SharedWork
from experiments.benchmark.collection import Collection, split_source
from experiments.ranking.models import in_batches, with_head

RANK, VALIDATION, NUCLEAR_NORM = "rank", "validation accuracy", "nuclear norm"

# Estimators that `rank` computes anyway, and whose own order is shown too.
_BESIDE = ("encoder_agreement", "atc_mc", "cot")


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
    seconds, start = [], time.perf_counter()
    for name, evaluator in fit_each(requests, shared):
        seconds.append(time.perf_counter() - start)
        for target, domain in targets.items():
            result = evaluator.estimate(domain.images)
            logits = _logits(models[name], domain.images)
            scores = {
                RANK: result.value,
                VALIDATION: evaluator.seed_accuracy,
                NUCLEAR_NORM: _nuclear_norm(logits),
            }
            cases[target][name] = {
                "truth": float(np.mean(classes[logits.argmax(axis=1)] == domain.labels)),
                "interval": result.interval,
                "scores": scores
                | {each: result.by_method[each] for each in _BESIDE if each in result.by_method},
            }
        start = time.perf_counter()
    return {"seconds": seconds, "cases": cases}


def _logits(model: Callable[[Any], Any], images: np.ndarray) -> np.ndarray:
    return in_batches(lambda batch: model(batch)[0], images)


def _nuclear_norm(logits: np.ndarray) -> float:
    return float(np.linalg.norm(softmax(logits, axis=1), "nuc") / np.sqrt(len(logits) * min(logits.shape)))
