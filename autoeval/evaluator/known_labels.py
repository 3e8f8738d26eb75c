"""Improves a target's estimate with the labels of a few random images."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from autoeval.core.errors import InputError, Notice
from autoeval.data.images import Indices
from autoeval.data.subjects import effective_count
from autoeval.estimators.few_labels import ValueWithInterval, combine
from autoeval.evaluator.result import Estimate
from autoeval.io.labelled import labels_for
from autoeval.io.sources import ImageSource
from autoeval.models.model import Model
from autoeval.representations.signals import SIGNALS
from autoeval.tasks.inputs import ImageEstimates

METHOD = "with_labels"


class KnownLabels(NamedTuple):
    indices: Indices
    classes: Int[np.ndarray, " n"]


def read_known(source: ImageSource, labels: Any, model: Model) -> KnownLabels:
    indices, known_labels = labels_for(source, labels, model.class_names, partly=True)
    if len(indices) > SIGNALS.cap:
        raise InputError(
            f"There are {len(indices):,} labels, past the limit of {SIGNALS.cap:,}. "
            "With so many, measure the accuracy with `autoeval score` or `compare`."
        )
    return KnownLabels(indices, model.class_indices(known_labels))


def with_labels(
    result: Estimate,
    known: KnownLabels,
    sample: ImageEstimates | None,
    estimate_others: Callable[[Indices], ImageEstimates | None],
    subject_ids: Indices | None = None,
) -> Estimate:
    """Combines a label-free estimate with the known labels.

    `sample` holds per-image estimates for a random part of the target. `estimate_others` computes per-image
    estimates for any other images.
    """
    if sample is not None and len(sample.indices) < result.images:
        # An image's estimate depends on its set, so the labelled images must run together with the rest.
        others = sample.indices[~np.isin(sample.indices, known.indices)]
        sample = estimate_others(np.concatenate([known.indices, others])[: SIGNALS.cap])
    if sample is None:
        raise InputError("Labels need an estimator that judges single images, and this evaluator has none.")
    _, places, readable = np.intersect1d(sample.indices, known.indices, return_indices=True)
    if not len(places):
        raise InputError("None of the labelled images can be read.")
    hits = sample.predicted[places] == known.classes[readable]
    label_free = ValueWithInterval(result.value, result.interval or (0, 1))
    label_weight = (
        1 if subject_ids is None else effective_count(subject_ids[known.indices[readable]]) / len(hits)
    )
    value, (low, high) = combine(
        label_free, hits, sample.values[places], sample.values, result.images, label_weight
    )
    warnings = list(result.warnings)
    if high < label_free.interval[0] or low > label_free.interval[1]:
        message = (
            f"The labels contradict the estimate made without them, {result.value:.1%}. If they are a random "
            "sample, trust them, and do not rely on estimates without labels for data like this."
        )
        warnings.append(Notice("labels_disagree", message))
    by_method = {METHOD: value, "labels_alone": float(hits.mean()), **result.by_method}
    return replace(
        result,
        value=value,
        method=METHOD,
        interval=(low, high),
        warnings=warnings,
        by_method=by_method,
        labels=len(hits),
    )
