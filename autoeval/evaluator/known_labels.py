"""Improves a target's estimate with the labels of a few images, which are random or come from `choose`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from autoeval.core.errors import InputError, Notice
from autoeval.data.images import Indices
from autoeval.data.subjects import effective_count
from autoeval.estimators.few_labels import ValueWithInterval, combine, combine_chosen
from autoeval.evaluator.target_run import Judged
from autoeval.io.chosen_images import read_stands_for
from autoeval.io.label_tables import is_label_table
from autoeval.io.labelled import labels_for, matched_table
from autoeval.io.sources import ImageSource
from autoeval.models.model import Model
from autoeval.representations.signals import SIGNALS

METHOD = "with_labels"


class KnownLabels(NamedTuple):
    """`stands_for` is the size of each image's stratum in `choose`, or None if the images are random."""

    indices: Indices
    classes: Int[np.ndarray, " n"]
    stands_for: Float[np.ndarray, " n"] | None = None


def read_known(source: ImageSource, labels: Any, model: Model) -> KnownLabels:
    indices, known_labels = labels_for(source, labels, model.class_names, partly=True)
    if len(indices) > SIGNALS.cap:
        raise InputError(
            f"There are {len(indices):,} labels, past the limit of {SIGNALS.cap:,}. "
            "With so many, measure the accuracy with `autoeval score` or `compare`."
        )
    stands_for = (
        read_stands_for(matched_table(Path(labels), source), indices) if is_label_table(labels) else None
    )
    return KnownLabels(indices, model.class_indices(known_labels), stands_for)


def with_labels(
    judged: Judged,
    known: KnownLabels,
    judge_others: Callable[[Indices], Judged],
    subject_ids: Indices | None = None,
) -> Judged:
    """Combines a label-free estimate with the known labels.

    `judged` has estimates for a random part of the target's images. `judge_others` judges any other part.
    """
    result = judged.result
    if judged.by_image is None:
        raise InputError("Labels need an estimator that judges single images, and this evaluator has none.")
    sampled = judged.by_image.indices
    if len(sampled) < result.images and not np.isin(known.indices, sampled).all():
        # An image's estimate depends on its set, so the labelled images must run together with the rest.
        others = sampled[~np.isin(sampled, known.indices)]
        judged = judge_others(np.concatenate([known.indices, others])[: SIGNALS.cap])
    sample = judged.by_image if known.stands_for is None else judged.images
    assert sample is not None
    _, places, readable = np.intersect1d(sample.indices, known.indices, return_indices=True)
    if not len(places):
        raise InputError("None of the labelled images can be read.")
    hits, chances = sample.predicted[places] == known.classes[readable], sample.values[places]
    label_free, warnings = ValueWithInterval(result.value, result.interval or (0, 1)), list(result.warnings)
    if known.stands_for is None:
        weights = np.ones(len(hits))
        labelled = len(hits) if subject_ids is None else effective_count(subject_ids[known.indices[readable]])
        combined = combine(label_free, hits, chances, sample.values, result.images, labelled / len(hits))
    else:
        weights = known.stands_for[readable]
        combined = combine_chosen(label_free, hits, chances, weights, sample.values, result.images)
        warnings += _check_complete(weights.sum(), len(sampled))
    result = replace(
        result,
        value=combined.value,
        method=METHOD,
        interval=combined.interval,
        warnings=[*warnings, *_check_agreement(label_free, combined)],
        by_method={METHOD: combined.value, "labels_alone": float(np.average(hits, weights=weights))}
        | result.by_method,
        labels=len(hits),
    )
    breakdown = judged.breakdown and judged.breakdown.with_labels(
        known.indices, known.classes, combined.value
    )
    return Judged(result, judged.by_image, breakdown)


def _check_complete(represented: float, sampled: int) -> Iterator[Notice]:
    if represented != sampled:
        yield Notice(
            "labels_incomplete",
            f"The labelled rows stand for {represented:,.0f} images, and not for {sampled:,}. That is sound "
            "if the labelling stopped early. If hard images were skipped, or the target has changed since "
            "they were chosen, the estimate is biased.",
        )


def _check_agreement(label_free: ValueWithInterval, combined: ValueWithInterval) -> Iterator[Notice]:
    if combined.interval[1] < label_free.interval[0] or combined.interval[0] > label_free.interval[1]:
        yield Notice(
            "labels_disagree",
            f"The labels contradict the estimate made without them, {label_free.value:.1%}. If they are a "
            "random sample or come from `choose`, trust them, and do not rely on estimates without labels "
            "for data like this.",
        )
