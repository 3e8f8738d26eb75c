"""The `Score` type, and how it is computed and printed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autoeval.core.errors import InputError, Notice, listed
from autoeval.data.labels import label_key
from autoeval.io.prediction_tables import TRUTH_VALUES
from autoeval.metrics.builtin import mean_of_defined
from autoeval.metrics.by_subject import (
    LEVEL,
    Outcomes,
    Rates,
    counts_by_subject,
    error_upper_bound,
    rates_of,
    resampled_rates,
)

_MOST_CLASSES_IN_A_MATRIX = 2000
_FEWEST_FOR_A_BOOTSTRAP = 20
_FEWEST_WITH_ERRORS = 5


@dataclass(frozen=True, kw_only=True)
class Score:
    """The result of `score`. Rates run from 0 to 1, and an undefined value is None.

    Attributes:
        images: How many images were scored.
        subjects: How many subjects they show. Without recorded subjects, each image counts as one.
        accuracy: The share of images that are predicted correctly.
        precision: The precision of the class `positive`. Without one, the mean over the classes for which it
            is defined.
        recall: The recall of the class `positive`, or likewise the mean over the classes.
        cross_entropy: The mean cross-entropy in nats, if there are probabilities or logits.
        positive: The name of the positive class, if there is one.
        classes: The class names, in the order of `confusion`.
        confusion: The confusion matrix, with a row for each true class and a column for each predicted class.
            It is None if there are more than 2,000 classes.
        by_class: For each class, a dict with its `images`, `precision` and `recall`.
        intervals: 95% bootstrap intervals for "accuracy", "precision", "recall" and "cross_entropy". They
            come from 2,000 resamples of whole subjects, or fewer beyond 50,000 subjects. An interval is None
            if all resamples agree, as they do when there are no errors.
        subjects_with_errors: How many subjects have at least one wrong prediction.
        error_upper_bound: The exact one-sided 95% Clopper-Pearson bound on the chance that a subject has any
            error.
        warnings: Reasons to be careful with these scores. Each has a stable `code` and a `message`.
    """

    images: int
    subjects: int
    accuracy: float
    precision: float | None
    recall: float | None
    cross_entropy: float | None
    positive: str | None
    classes: list[str]
    confusion: list[list[int]] | None
    by_class: dict[str, dict[str, Any]]
    intervals: dict[str, tuple[float, float] | None]
    subjects_with_errors: int
    error_upper_bound: float
    warnings: list[Notice]

    def __str__(self) -> str:
        return "\n".join([*summary_lines(self), *(f"Warning: {each.message}" for each in self.warnings)])


def score_outcomes(
    outcomes: Outcomes, names: Sequence[str], positive: Any, seed: int, notices: Sequence[Notice]
) -> Score:
    """Computes a `Score` from each image's label, prediction, subject and loss.

    A class that occurs in neither the labels nor the predictions is left out, unless there are only two.
    """
    labelled, predicted, subject_ids, _ = outcomes
    chosen, count = positive_class(names, positive), len(names)

    def headline(rates: Rates) -> dict[str, np.ndarray]:
        precision, recall = (
            mean_of_defined(each) if chosen is None else each[..., chosen]
            for each in (rates.precision, rates.recall)
        )
        return rates._replace(precision=precision, recall=recall)._asdict()

    counts = counts_by_subject(outcomes, count)
    rates, sizes = rates_of(counts), np.bincount(labelled, minlength=count)
    blocks = [headline(each) for each in resampled_rates(counts, seed)]
    shown = list(range(count)) if count <= 2 else np.union1d(labelled, predicted).tolist()
    confusion = None
    if len(shown) <= _MOST_CLASSES_IN_A_MATRIX:
        cells = np.searchsorted(shown, labelled) * len(shown) + np.searchsorted(shown, predicted)
        confusion = np.bincount(cells, minlength=len(shown) ** 2).reshape(len(shown), -1).tolist()
    subjects, with_errors = int(subject_ids.max()) + 1, len(np.unique(subject_ids[labelled != predicted]))
    values = {name: _defined(value) for name, value in headline(rates).items()}
    return Score(
        images=len(subject_ids),
        subjects=subjects,
        accuracy=float(rates.accuracy),
        precision=values["precision"],
        recall=values["recall"],
        cross_entropy=values["cross_entropy"],
        positive=None if chosen is None else names[chosen],
        classes=[names[k] for k in shown],
        confusion=confusion,
        by_class={
            names[k]: {
                "images": int(sizes[k]),
                "precision": _defined(rates.precision[k]),
                "recall": _defined(rates.recall[k]),
            }
            for k in shown
        },
        intervals={name: _interval(np.concatenate([each[name] for each in blocks])) for name in values},
        subjects_with_errors=with_errors,
        error_upper_bound=error_upper_bound(with_errors, subjects),
        warnings=[*notices, *_check_bootstrap(with_errors, subjects)],
    )


def summary_lines(score: Score) -> list[str]:
    def line(title: str, name: str, form: str) -> str:
        value, interval = getattr(score, name), score.intervals[name]
        bounds = f", 95% interval {interval[0]:{form}} to {interval[1]:{form}}" if interval else ""
        return f"{title}: {'undefined' if value is None else format(value, form)}{bounds}"

    of = ", mean over the classes" if score.positive is None else f" of class {score.positive}"
    single = ", one for each image," * (score.subjects == score.images)
    return [
        line("Accuracy", "accuracy", ".2%"),
        line(f"Precision{of}", "precision", ".2%"),
        line(f"Recall{of}", "recall", ".2%"),
        *([] if score.cross_entropy is None else [line("Cross-entropy", "cross_entropy", ".4f")]),
        f"Of {score.subjects:,} subjects{single or ','} {score.subjects_with_errors:,} had an error. "
        f"The chance that a subject has any is at most {score.error_upper_bound:.1%}, with 95% confidence.",
    ]


def positive_class(names: Sequence[str], positive: Any) -> int | None:
    keys = list(map(label_key, names))
    if positive is None:
        pairs = [("0", "1"), ("-1", "1"), ("false", "true")]
        return next((keys.index(yes) for no, yes in pairs if sorted(keys) == [no, yes]), None)
    key = label_key(str(positive))
    if (key := key if key in keys else TRUTH_VALUES.get(key, key)) not in keys:
        raise InputError(f"The positive class {positive} is not among the classes: {listed(names)}.")
    return names.index(positive) if positive in names else keys.index(key)


def _defined(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)


def _interval(resampled: np.ndarray) -> tuple[float, float] | None:
    """Returns the percentile interval, or None if all resamples agree: a width of zero would mislead."""
    defined = resampled[~np.isnan(resampled)]
    low, high = np.quantile(defined, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist() if len(defined) else (0, 0)
    return (low, high) if high - low > 1e-12 else None


def _check_bootstrap(with_errors: int, subjects: int) -> list[Notice]:
    if not with_errors:
        message = "With no errors the bootstrap shows nothing, since no resample has any. Go by the bound."
        return [Notice("no_errors", message)]
    if subjects < _FEWEST_FOR_A_BOOTSTRAP or with_errors < _FEWEST_WITH_ERRORS:
        message = (
            "With so few subjects or errors, the bootstrap's intervals are too narrow. The bound is exact."
        )
        return [Notice("few_subjects", message)]
    return []
