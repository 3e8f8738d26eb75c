"""Improves a target's estimate with the labels of a few images, which are random or come from `choose`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from autoeval.core.errors import InputError, Notice, check_int, checked_seed, listed, report_guess
from autoeval.core.paths import as_path
from autoeval.core.storage import PathLike
from autoeval.core.tables import check_replaceable, write_table
from autoeval.data.images import Indices
from autoeval.data.labels import Classes, Labels, checked_labels, has_label, plain_label
from autoeval.data.subjects import effective_count
from autoeval.evaluator.estimating import Judged, with_class_scores
from autoeval.evaluator.results import Estimate
from autoeval.io.label_tables import MatchedTable, is_label_table, read_label_table
from autoeval.io.labelled import labels_for
from autoeval.io.layouts import matched_table
from autoeval.io.sources import ImageSource
from autoeval.io.tables import header_key
from autoeval.methods.estimator import ImageEstimates
from autoeval.methods.few_labels import (
    ValueWithInterval,
    choose_by_strata,
    combine,
    combine_chosen,
    strata_of,
)
from autoeval.methods.joint import JointTable, learn_from_labels
from autoeval.methods.signals import MOST_JUDGED
from autoeval.methods.tuning import Tuning
from autoeval.models.model import Model

# How many of the target's images a chosen one represents. This column marks a table as one from `choose`.
_STANDS_FOR = "stands_for"
_HEADER = ("image", "label", _STANDS_FOR)


def check_no_labels_lost(path: PathLike) -> None:
    check_replaceable(path, _HEADER, _is_unlabelled)


def _is_unlabelled(row: list[str]) -> bool:
    return not row[1] and row[2].isdecimal()


def write_chosen(
    path: PathLike,
    source: ImageSource,
    indices: Indices,
    sampling_weights: Sequence[int],
    classes: Sequence[str],
) -> None:
    """The predictions are left out, since they would sway whoever labels."""
    names = (name_or_number(source, index) for index in indices.tolist())
    rows = ([name, "", size] for name, size in zip(names, sampling_weights, strict=True))
    # Excel keeps a marked file in UTF-8, which the labels that are yet to be typed may need.
    write_table(path, _HEADER, rows, _is_unlabelled, marked=not "".join(classes).isascii())


def is_from_choose(path: Path) -> bool:
    try:
        return read_label_table(path).table.column([header_key(_STANDS_FOR)]) is not None
    except InputError:
        return False


def read_stands_for(matched: MatchedTable, indices: Indices) -> Float[np.ndarray, " n"] | None:
    """Returns how many images each of those at `indices` stands for, or None if the table does not say."""
    table, images = matched[0].table, matched[1]
    if (cells := table.cells(table.column([header_key(_STANDS_FOR)]))) is None:
        return None
    sizes, wanted = {}, set(indices.tolist())
    for row, image, cell in zip(table.rows, images, map(plain_label, cells), strict=True):
        if image in wanted:
            if not (cell.isdecimal() and int(cell)):
                raise table.error(
                    row,
                    f"{_STANDS_FOR} must stay as `choose` wrote it, so add no rows; got {cell!r}.",
                )
            sizes[image] = int(cell)
    return np.array([sizes[index] for index in indices.tolist()], float)


METHOD = "with_labels"

# A random sample is refused this rarely, by each test.
_UNLIKELY = 1e-5
# A true class mix is overruled this rarely.
_REFUTED = 1e-3

# A random sample of this size has one image in each stratum once in 100,000 times.
_FEWEST_STRATA = 14


class KnownLabels(NamedTuple):
    """`stands_for` is the size of each image's stratum in `choose`, or None if the images are random.

    `listed` are all images of their table, with a label or without.
    """

    indices: Indices
    classes: Int[np.ndarray, " n"]
    sampling_weights: Float[np.ndarray, " n"] | None = None
    listed: Indices | None = None


def read_known(source: ImageSource, labels: Any, model: Model) -> KnownLabels:
    indices, known_labels = known_labels_of(source, labels, model)
    if len(indices) > MOST_JUDGED:
        raise InputError(
            f"There are {len(indices):,} labels, past the limit of {MOST_JUDGED:,}. "
            "With so many, measure the accuracy with `autoeval score` or `compare`."
        )
    known = KnownLabels(indices, model.class_indices(known_labels))
    if not is_label_table(labels):
        return known
    table = matched_table(as_path(labels), source)
    return known._replace(sampling_weights=read_stands_for(table, indices), listed=np.unique(table[1]))


def known_labels_of(source: ImageSource, labels: Any, model: Model) -> tuple[Indices, Labels]:
    """Returns the images that have a label, and those labels. A cell such as "?" is none."""
    indices, found = labels_for(source, labels, model.label_space.names, partly=True)
    if not (kept := has_label(found, model.label_space.known)).any():
        raise InputError("No image has a label.")
    if not kept.all():
        report_guess(f"{np.sum(~kept):,} rows say that they have no label, and are left out.")
    return indices[kept], found[kept]


def with_labels(
    judged: Judged,
    known: KnownLabels,
    judge_others: Callable[[Indices], Judged],
    tuning: Tuning,
    subject_ids: Indices | None = None,
) -> Judged:
    """Combines a label-free estimate with the known labels.

    `judged` has estimates for a random part of the target's images. `judge_others` judges any other part.
    """
    result = judged.result
    if judged.by_image is None:
        raise InputError("Labels can improve only an estimate of accuracy.")
    sampled, first_run = judged.by_image.indices, judged.images
    if len(sampled) < result.images and not np.isin(known.indices, sampled).all():
        # An image's estimate depends on its set, so the labelled images must run together with the rest.
        others = sampled[~np.isin(sampled, known.indices)]
        judged = judge_others(np.concatenate([known.indices, others])[:MOST_JUDGED])
    if known.sampling_weights is None and len(known.indices) < result.images:
        if _is_stratified(first_run, known.listed):
            raise InputError(
                "The table of labels comes from `choose`, but has lost its column stands_for, without which "
                "unsure images count too much. Run `choose` again as before, into another file, and copy the "
                "column from it."
            )
        report_guess(
            f"The {len(known.indices):,} labels have no column stands_for, and count as a random sample."
        )
    return _combined(judged._replace(result=result), known, len(sampled), subject_ids, tuning)


def _combined(
    judged: Judged, known: KnownLabels, sampled: int, subject_ids: Indices | None, tuning: Tuning
) -> Judged:
    """The default's table learns from the labels. Any other estimate gets prediction-powered inference."""
    result, by_image, table, _ = judged
    assert by_image is not None and table is not None
    sample = by_image if known.sampling_weights is None else table.images
    _, places, readable = np.intersect1d(sample.indices, known.indices, return_indices=True)
    if not len(places):
        raise InputError("None of the labelled images can be read.")
    correct, p_correct = sample.predicted[places] == known.classes[readable], sample.values[places]
    label_free = ValueWithInterval(result.value, result.interval or (0, 1))
    weights = np.ones(len(correct)) if known.sampling_weights is None else known.sampling_weights[readable]
    labelled = len(correct) if subject_ids is None else effective_count(subject_ids[known.indices[readable]])
    _require_representative(table.images, places, weights, labelled / len(correct))
    table = table.with_classes(known.classes[readable])
    labels = np.searchsorted(table.classes, known.classes[readable])
    warnings = [
        notice for notice in result.warnings if notice.code != "class_mix" or table.mix_source == "given"
    ]
    if table.mix_source == "given" and _refute(table.mix, labels, weights, labelled):
        table = replace(table, mix_source="labels")
        warnings = [notice for notice in warnings if notice.code != "class_mix"]
        warnings.append(
            Notice("labels_disagree", "The labels contradict the given class mix, so theirs is used.")
        )
    if table.doubt:
        worth = result.images, labelled
        table, combined = learn_from_labels(
            table, label_free, places, labels, weights / weights.mean(), worth, tuning
        )
    else:
        if known.sampling_weights is None:
            combined = combine(
                label_free, correct, p_correct, sample.values, result.images, labelled / len(correct)
            )
        else:
            combined = combine_chosen(label_free, correct, p_correct, weights, sample.values, result.images)
        table = table.with_accuracy(combined.value, places, labels)
        if table.mix_source != "given":
            table = replace(table, mix=table.probabilities.mean(axis=0), mix_source="labels")
    if known.sampling_weights is not None:
        warnings += _check_complete(weights.sum(), sampled)
    result = replace(
        result,
        value=combined.value,
        method=METHOD,
        interval=combined.interval,
        warnings=[*warnings, *_check_agreement(label_free, combined)],
        by_method={METHOD: combined.value, "labels_alone": float(np.average(correct, weights=weights))}
        | result.by_method,
        labels=len(correct),
        by_mix={},
        margins={},
    )
    return Judged(result, by_image, table)


def _is_stratified(sample: ImageEstimates | None, images: Indices | None) -> bool:
    """Recognises images from `choose` that have lost their weights: there is one from each stratum."""
    if sample is None or images is None:
        return False
    is_listed = np.isin(sample.indices, images)
    if not _FEWEST_STRATA <= (count := int(is_listed.sum())) <= len(is_listed) / 2:
        return False
    order, starts = strata_of(sample.values, count)
    return bool(np.all(np.add.reduceat(is_listed[order], starts) == 1))


def _require_representative(
    sample: ImageEstimates, places: Indices, weights: Float[np.ndarray, " n"], independence: float
) -> None:
    """Refuses labelled images that differ from the whole target by far more than chance allows.

    Their chances are tested as by Kolmogorov and Smirnov, and their predicted classes one by one.
    """
    from scipy.special import smirnov  # slow to import

    shares = weights / weights.sum()
    count = max(1, round(independence / np.sum(shares**2)))
    excess = np.bincount(places, shares, len(sample.values)) - 1 / len(sample.values)
    by_chance = np.bincount(np.unique(sample.values, return_inverse=True)[1], excess).cumsum()
    if 2 * smirnov(count, min(np.abs(by_chance).max(), 1)) < _UNLIKELY:
        cause = (
            f"their mean chance of being right is {shares @ sample.values[places]:.0%}, and the whole "
            f"target's {sample.values.mean():.0%}"
        )
    else:
        usual = np.bincount(sample.predicted) / len(sample.values)
        found = np.bincount(sample.predicted[places], shares, len(usual)).clip(0, 1)
        tails = _upper_tails(found, usual, count)
        if tails.min() * np.count_nonzero(usual) >= _UNLIKELY:
            return
        most = tails.argmin()
        cause = (
            f"{found[most]:.0%} of them are predicted as one class, and {usual[most]:.0%} of the whole target"
        )
    raise InputError(
        f"The labelled images are not a random sample: {cause}. They would make the estimate wrong. Label "
        "images that are picked at random, or those from `choose` without skipping any."
    )


def _refute(
    mix: Float[np.ndarray, " k"], labels: Indices, weights: Float[np.ndarray, " n"], count: float
) -> bool:
    """Whether some class has far more of the labels than the mix allows. They are worth `count` images."""
    found = np.bincount(labels, weights / weights.sum(), len(mix)).clip(0, 1)
    return bool(_upper_tails(found, mix, count).min() * len(mix) < _REFUTED)


def _upper_tails(
    found: Float[np.ndarray, " k"], usual: Float[np.ndarray, " k"], count: float
) -> Float[np.ndarray, " k"]:
    """The binomial chance of a share as large as each one that is found among `count` images."""
    from scipy.special import betainc  # slow to import

    return np.where(
        found > usual, betainc(found * count + 1e-9, (1 - found) * count + 1, usual.clip(0, 1)), 1
    )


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


@dataclass(frozen=True, eq=False)
class Labeller:
    """What an estimate keeps of its images, so that labels can be chosen and added without the model.

    Attributes:
        by_image: Each image's estimate by the estimator alone.
        names: The names of the table's images, in its order, or their numbers if they are in an array.
    """

    by_image: ImageEstimates
    table: JointTable
    names: Sequence[str | int]
    classes: Classes
    subject_ids: Indices | None
    tuning: Tuning

    def choose(self, count: int, seed: int) -> dict[str | int, int]:
        count, rng = check_int("count", count, 1, len(self.names)), np.random.default_rng(checked_seed(seed))
        places, weights = choose_by_strata(self.table.images.values, count, rng)
        return {
            self.names[place]: weight for place, weight in zip(places.tolist(), weights.tolist(), strict=True)
        }

    def combined(
        self, result: Estimate, labels: Mapping[Any, Any], weights: Mapping[Any, int] | None
    ) -> Estimate:
        if not isinstance(labels, Mapping) or not labels or not isinstance(weights, Mapping | None):
            raise InputError("The labels, and any weights, must be dicts by the images' names or numbers.")
        if unknown := [
            str(image) for image in labels if image not in self._index_of or image not in (weights or labels)
        ]:
            raise InputError(
                f"These images were not {'chosen' if weights else 'judged one by one'}: {listed(unknown)}. "
                "Name them as `choose` does, or give the labels to `Evaluator.estimate`."
            )
        indices, given = (
            np.array([self._index_of[image] for image in labels]),
            np.array(list(labels.values())),
        )
        if not weights and _is_stratified(self.table.images, indices):
            raise InputError("These images come from `choose`, so give its result as `weights` too.")
        if not (kept := has_label(given, self.classes.known)).any():
            raise InputError("No image has a label.")
        sizes = weights and [check_int("A weight", weights[image], 1, MOST_JUDGED) for image in labels]
        classes = self.classes.indices(checked_labels(given[kept], kept.sum()))
        known = KnownLabels(indices[kept], classes, np.array(sizes, float)[kept] if sizes else None)
        judged = _combined(
            Judged(result, self.by_image, self.table), known, len(self.names), self.subject_ids, self.tuning
        )
        assert judged.table is not None
        return with_class_scores(
            judged.result, judged.table, self.classes.predicted, result.method, self.tuning
        )

    @cached_property
    def _index_of(self) -> dict[str | int, int]:
        return dict(zip(self.names, self.table.images.indices.tolist(), strict=True))


def name_or_number(source: ImageSource, index: int) -> str | int:
    return source.name(index) if source.is_named else index
