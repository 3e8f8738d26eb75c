"""`score`: measures a classifier with labels, from saved predictions or from the model and images."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from autoeval.core.defaults import with_default
from autoeval.core.errors import InputError, Notice, check_choice, checked_seed, listed, report_guess
from autoeval.core.options import ModelOptions, with_keywords
from autoeval.core.paths import is_path
from autoeval.data.images import Indices, as_array
from autoeval.data.labels import (
    Classes,
    Labels,
    are_probabilities,
    assumed_names,
    checked_labels,
    checked_names,
    class_indices,
    class_names,
    has_label,
    label_key,
)
from autoeval.data.subjects import checked_subjects
from autoeval.evaluator.evaluator import Evaluator
from autoeval.io.class_names import parse_classes
from autoeval.io.labelled import names_a_column, open_dataset, summary
from autoeval.io.multilabel import (
    LabelNames,
    Marks,
    checked_marks,
    is_multi_hot,
    open_multilabel,
    suggesting_multilabel,
)
from autoeval.io.predictions import TRUTH_VALUES, Predictions, read_predictions, speller
from autoeval.io.tables import is_table
from autoeval.metrics.by_subject import (
    LEVEL,
    Outcomes,
    Rates,
    counts_by_subject,
    error_upper_bound,
    rates_of,
    resampled_rates,
    resampled_weights,
)
from autoeval.metrics.figures import scale_of
from autoeval.metrics.metric import mean_of_defined, run_on_labelled
from autoeval.metrics.multilabel import MEANS_OVER_LABELS, label_scores
from autoeval.metrics.ranking import measured_ranking, ranks_of
from autoeval.models.inspection import GivenModel
from autoeval.models.model import Model
from autoeval.models.outputs import ClassScores, LabelScores, as_log_odds, thresholds_for
from autoeval.tasks.class_checks import check_predictions
from autoeval.tasks.classification import CLASSIFICATION, classifier_for, restricted_to, tried_on
from autoeval.tasks.multilabel import MULTILABEL, with_label_names
from autoeval.tasks.task import GivenData

_MOST_CLASSES_IN_A_MATRIX = 2000
_FEWEST_FOR_A_BOOTSTRAP = 20
_FEWEST_WITH_ERRORS = 5


@dataclass(frozen=True, kw_only=True)
class Score:
    """The result of `score`. Rates run from 0 to 1, and an undefined value is None.

    For a multi-label model, each score is a mean over the labels, and an image has an error if any label has.

    Attributes:
        images: How many images were scored.
        subjects: How many subjects they show. Without recorded subjects, each image counts as one.
        accuracy: The share of images that are predicted correctly.
        precision: The precision of the class `positive`. Without one, the mean over the classes for which it
            is defined.
        recall: The recall of the class `positive`, or likewise the mean over the classes.
        cross_entropy: The mean cross-entropy in nats, if there are probabilities or logits.
        auroc: The area under the ROC curve, if there are probabilities or logits of two classes.
        average_precision: Likewise the average precision of the class `positive`, or else of the second.
        top5_accuracy: With the scores of over ten classes, how often the true one is among the five highest.
            Classes that tie for the fifth place share it.
        macro_f1: For a multi-label model, the mean F1 score of the labels that occur.
        positive: The name of the positive class, if there is one.
        classes: The class names, in the order of `confusion`.
        confusion: The confusion matrix, with a row for each true class and a column for each predicted class.
            It is None if there are more than 2,000 classes, and for a multi-label model.
        by_class: For each class, a dict with its `images`, `precision` and `recall`. A multi-label model's
            also have `f1`, `accuracy`, `auroc` and `average_precision`.
        intervals: 95% bootstrap intervals for "accuracy", "precision", "recall", "cross_entropy" and any
            other `metrics`. They come from 2,000 resamples of whole subjects, or fewer beyond 50,000 images.
            An interval is None if all resamples agree, as they do when there are no errors.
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
    auroc: float | None = None
    average_precision: float | None = None
    top5_accuracy: float | None = None
    macro_f1: float | None = None
    positive: str | None
    classes: list[str]
    confusion: list[list[int]] | None
    by_class: dict[str, dict[str, Any]]
    intervals: dict[str, tuple[float, float] | None]
    subjects_with_errors: int
    error_upper_bound: float
    warnings: list[Notice]

    @property
    def metrics(self) -> dict[str, float]:
        """The scores of the whole set that are defined, by their names, as in `Estimate.metrics`."""
        return {name: value for name in self.intervals if (value := getattr(self, name)) is not None}

    def __str__(self) -> str:
        return "\n".join(
            [*summary_lines(self), *(f"Warning: {warning.message}" for warning in self.warnings)]
        )


class Observed(NamedTuple):
    """`second` is the class that `Outcomes.ranks` are the log-odds of, if they are that."""

    outcomes: Outcomes
    names: Sequence[str]
    notices: list[Notice]
    second: int | None


def score_outcomes(observed: Observed, positive: Any, seed: int) -> Score:
    """Computes a `Score` from each image's label, prediction, subject and loss.

    A class that occurs in neither the labels nor the predictions is left out, unless there are only two.
    """
    outcomes, names, notices, second = observed
    labelled, predicted, subject_ids, _, ranks = outcomes
    chosen, count = positive_class(names, positive), len(names)

    def headline(rates: Rates) -> dict[str, np.ndarray]:
        precision, recall = (
            mean_of_defined(by_class) if chosen is None else by_class[..., chosen]
            for by_class in (rates.precision, rates.recall)
        )
        return rates._replace(precision=precision, recall=recall)._asdict()

    counts = counts_by_subject(outcomes, count)
    rates, sizes = rates_of(counts), np.bincount(labelled, minlength=count)
    blocks = [headline(block) for block in resampled_rates(counts, seed)]
    shown = list(range(count)) if count <= 2 else np.union1d(labelled, predicted).tolist()
    confusion = None
    if len(shown) <= _MOST_CLASSES_IN_A_MATRIX:
        cells = np.searchsorted(shown, labelled) * len(shown) + np.searchsorted(shown, predicted)
        confusion = np.bincount(cells, minlength=len(shown) ** 2).reshape(len(shown), -1).tolist()
    subjects, with_errors = int(subject_ids.max()) + 1, len(np.unique(subject_ids[labelled != predicted]))
    values: dict[str, Any] = {name: _defined(value) for name, value in headline(rates).items()}
    intervals = {name: _interval(np.concatenate([block[name] for block in blocks])) for name in values}
    if ranks is not None:
        wanted = second if second is None else with_default(chosen, second)
        ranking = partial(
            measured_ranking,
            ranks if wanted == second else -ranks,
            None if second is None else labelled == wanted,
        )
        ranked, bounds = _bootstrapped(ranking, subject_ids, 1, seed)
        values, intervals = values | ranked, intervals | bounds
    return Score(
        **values,
        images=len(subject_ids),
        subjects=subjects,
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
        intervals=intervals,
        subjects_with_errors=with_errors,
        error_upper_bound=error_upper_bound(with_errors, subjects),
        warnings=[*notices, *_check_bootstrap(with_errors, subjects)],
    )


def score_labels(
    logits: Float[np.ndarray, "n k"],
    offsets: Any,
    marks: Marks,
    names: Sequence[str],
    subject_ids: Indices,
    seed: int,
    notices: Sequence[Notice],
) -> Score:
    """Computes a multi-label model's `Score`. Its `logits` include the `offsets` of its thresholds."""
    losses = np.logaddexp(0, (1 - 2 * marks) * (logits - offsets)).mean(axis=1)

    def means(weights: np.ndarray) -> dict[str, np.ndarray]:
        scores = label_scores(logits, marks, weights)
        of_scores = MEANS_OVER_LABELS | {"precision": "precision", "recall": "recall"}
        found = {metric: mean_of_defined(scores[score]) for metric, score in of_scores.items()}
        return found | {"cross_entropy": weights @ losses / weights.sum(axis=-1)}

    (values, intervals), scores = (
        _bootstrapped(means, subject_ids, len(names), seed),
        label_scores(logits, marks, np.ones(len(marks))),
    )
    subjects = int(subject_ids.max()) + 1
    with_errors = len(np.unique(subject_ids[np.any((logits > 0) != marks, axis=1)]))
    return Score(
        **values,
        images=len(marks),
        subjects=subjects,
        positive=None,
        classes=list(names),
        confusion=None,
        by_class={
            name: {
                "images": int(marks[:, k].sum()),
                **{score: _defined(of[k]) for score, of in scores.items()},
            }
            for k, name in enumerate(names)
        },
        intervals=intervals,
        subjects_with_errors=with_errors,
        error_upper_bound=error_upper_bound(with_errors, subjects),
        warnings=[*notices, *_check_bootstrap(with_errors, subjects)],
    )


def _bootstrapped(
    scores_of: Callable[[np.ndarray], dict[str, np.ndarray]], subject_ids: Indices, columns: int, seed: int
) -> tuple[dict[str, Any], dict[str, tuple[float, float] | None]]:
    """Returns scores and their intervals. `scores_of` takes a weight for each image."""
    values = {name: _defined(value) for name, value in scores_of(np.ones(len(subject_ids))).items()}
    blocks = list(map(scores_of, resampled_weights(subject_ids, columns, seed)))
    return values, {name: _interval(np.concatenate([block[name] for block in blocks])) for name in values}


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
        *(line(scale_of(name).heading, name, ".2%") for name in score.intervals if name not in Rates._fields),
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


# Replaces a probability of zero, as in scikit-learn.
_LEAST_PROBABILITY = np.finfo(float).eps


@with_keywords(ModelOptions)
def score(
    data: Any,
    labels: Any = None,
    *,
    model: Any = None,
    groups: Any = None,
    predictions: str | None = None,
    positive: Any = None,
    classes: Sequence[Any] | None = None,
    seed: int = 0,
    task: str | None = None,
    **options: Any,
) -> Score:
    """Measures accuracy, precision, recall, AUROC, cross-entropy and the confusion matrix, using labels.

    The intervals treat subjects, and not images, as independent. `restrict` and `threshold` also work on
    saved probabilities or logits. A single column of those is the second class's.

    Args:
        data: Without `model`, the predictions: N predicted classes, N x K probabilities or logits, or a CSV
            table with the columns `label`, `prediction` and optionally `subject`. With `model`, the images,
            as in `fit`.
        labels: The true labels. Leave them out if `data` is a path that holds them. For a table of
            predictions, the name of their column if that is unclear.
        model: A classifier to run on the images, as in `fit`. Images are converted as they are for estimates.
            Or an evaluator, whose model is run as it was fitted.
        groups: Each image's subject, or the name of their column. Without subjects, each image counts as one.
        predictions: The name of a table's column of predicted classes, if that is unclear. "probability"
            takes the likeliest class.
        positive: The class whose precision and recall are given. By default it is 1 if the classes are 0 and
            1 or -1 and 1, and true if they are false and true. Otherwise, means over the classes are given.
        classes: The class names, in the order of the model's outputs or of the columns of scores.
        seed: The random seed of the bootstrap.
        task: "classification" or "multilabel". By default it is inferred, as in `fit`. Without `model`, a
            multi-label model's N x K scores and labels must be arrays.
        **options: The keywords that describe the model, as in `fit`.

    Returns:
        The scores, with their intervals and any warnings.
    """
    seed, classes = checked_seed(seed), parse_classes(classes)
    if predictions is not None and (model is not None or not is_table(data)):
        raise InputError("`predictions` or --predictions names a column of a table of predictions.")
    given = _opened(model, classes, options)
    if _is_multilabel(task, given, labels):
        MULTILABEL.require(restrict=options.get("restrict", False), positive=positive is not None)
        return _of_multilabel(given, GivenData(data, labels, groups=groups, classes=classes), seed, options)
    if given is not None:
        with suggesting_multilabel(data, labels, classes):
            return score_outcomes(_of_model(given, data, labels, groups, classes, options), positive, seed)
    known = () if classes is None else checked_names(classes, len(np.ravel(classes)))
    if not is_path(data):
        found = _from_arrays(data, labels, groups, known, positive)
    elif not is_table(data):
        raise InputError(
            f"{data} is not a CSV table of predictions. To score a model on images, give --model."
        )
    elif not all(given is None or names_a_column(given) for given in (labels, groups)):
        raise InputError(
            "A table of predictions holds its own labels and subjects, in columns of those names."
        )
    else:
        found = read_predictions(
            data, known, positive, groups and str(groups), labels and str(labels), predictions
        )
    found = _labelled_rows(found, known)
    observed = _of_predictions(found, known, options.get("restrict", False), options.get("threshold"))
    report_guess(
        summary(
            data, len(found.labels), observed.names, found.origin, found.subjects, found.possible_subjects
        )
    )
    return score_outcomes(observed, positive, seed)


def _require_no_model_options(options: dict[str, Any], reason: str) -> None:
    given = [name for name, value in options.items() if value is not getattr(ModelOptions, name)]
    if described := [name for name in given if name not in ("restrict", "threshold")]:
        raise InputError(f"These describe a model, {reason}: {listed(described)}.")


def _opened(model: Any, classes: Any, options: dict[str, Any]) -> GivenModel | Model | None:
    """Returns the user's model, or the one that an evaluator has settled."""
    if model is None:
        _require_no_model_options(options, "and none is given as `model` or --model")
        return None
    if not isinstance(model, Evaluator):
        return GivenModel.of(model, options)
    if classes is not None or not issubclass(model._state.task.output, ClassScores):
        raise InputError("To be scored, an evaluator must be a classifier's. It has its own `classes`.")
    _require_no_model_options(options, "which an evaluator has settled")
    return model._state.model


def _is_multilabel(task: str | None, given: GivenModel | Model | None, labels: Any) -> bool:
    check_choice("task", task, (CLASSIFICATION.name, MULTILABEL.name))
    if isinstance(given, Model):
        if task and (task == MULTILABEL.name) != given.output.independent:
            raise InputError(f"The evaluator was fitted for another task than {task}.")
        return given.output.independent
    return task == MULTILABEL.name if task else bool(given and given.is_multilabel) or is_multi_hot(labels)


def _of_multilabel(
    given: GivenModel | Model | None, data: GivenData, seed: int, options: dict[str, Any]
) -> Score:
    if given is None:
        return _of_saved_label_scores(data, options.get("threshold"), seed)
    known = given.class_names if isinstance(given, Model) else given.known_classes(data.classes)
    opened, named = open_multilabel(data.images, data.labels, data.groups, known)
    report_guess(opened.summary)
    model = given if isinstance(given, Model) else tried_on(given, opened, LabelScores(), data.classes)
    model = with_label_names(model, named).deciding_at(options.get("threshold"))
    batches = run_on_labelled(model, replace(opened, labels=named.aligned(opened.labels, model.label_space)))
    parts = [(read, outputs.logits, marks) for read, outputs, marks in batches]
    read, logits, marks = map(np.concatenate, zip(*parts, strict=True))
    subject_ids = with_default(opened.only(np.isin(opened.indices, read)).subject_ids, np.arange(len(read)))
    names = MULTILABEL.label_names(model)
    return score_labels(logits, model.offsets, marks, names, subject_ids, seed, opened.source.notices)


def _of_saved_label_scores(data: GivenData, threshold: Any, seed: int) -> Score:
    values = np.zeros(0) if is_path(data.images) else as_array(data.images, "The predictions")
    if values.ndim != 2 or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise InputError(
            "Without a model, a multi-label model's predictions must be an N x K array of scores."
        )
    count, marks = values.shape[1], checked_marks(data.labels, len(values))
    classes = Classes(count, None if data.classes is None else checked_names(data.classes, count))
    thresholds = thresholds_for(threshold, classes)
    offsets = LabelScores().offsets(thresholds, count) if thresholds else 0
    logits = np.asarray(as_log_odds(values, are_probabilities(values.reshape(-1, 1)))) + offsets
    subject_ids = (
        np.arange(len(values))
        if data.groups is None
        else checked_subjects(data.groups, len(values)).subject_ids
    )
    return score_labels(
        logits, offsets, LabelNames().aligned(marks, classes), classes.known, subject_ids, seed, ()
    )


def _of_model(
    given: GivenModel | Model, images: Any, labels: Any, groups: Any, classes: Any, options: dict[str, Any]
) -> Observed:
    known = given.label_space.names if isinstance(given, Model) else given.known_classes(classes)
    data = open_dataset(images, labels, groups, known)
    report_guess(data.summary)
    model, is_order_assumed = (
        (given, False) if isinstance(given, Model) else classifier_for(given, data, classes)
    )
    model = restricted_to(model, data.labels) if options.get("restrict") else model
    model, source, indices = model.deciding_at(options.get("threshold")), data.source, data.indices
    batches = run_on_labelled(model, replace(data, labels=model.class_indices(data.labels)))
    parts = [
        (read, truth, outputs.logits.argmax(axis=1), _losses(logits, truth), ranks_of(logits, truth))
        for read, outputs, truth in batches
        for logits in [np.asarray(outputs.logits, float) - model.offsets]
    ]
    read, labelled, predicted, losses, ranks = jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
    subject_ids = with_default(data.only(np.isin(indices, read)).subject_ids, np.arange(len(read)))
    notices = [
        *source.notices,
        *check_predictions(predicted, labelled, model.classes, model.class_names, is_order_assumed),
    ]
    outcomes = Outcomes(labelled, predicted, subject_ids, losses, ranks)
    return Observed(outcomes, CLASSIFICATION.label_names(model), notices, 1 if model.classes == 2 else None)


def _losses(logits: Float[np.ndarray, "n k"], labels: Int[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Each image's cross-entropy."""
    return np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(labels)), labels]


def _from_arrays(data: Any, labels: Any, groups: Any, known: tuple[str, ...], positive: Any) -> Predictions:
    values = as_array(data, "The predictions")
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(
            f"Without a model, the data must be N classes or N x K scores; got shape {values.shape}."
        )
    labels = checked_labels(labels, len(values))
    subjects = None if groups is None else checked_subjects(groups, len(values))
    values = values.reshape(len(values), -1)
    if values.shape[1] == 1 and (values.dtype.kind != "f" or np.array_equal(values, np.rint(values))):
        return Predictions(labels, checked_labels(values, len(values)), None, (), subjects)
    if values.dtype.kind not in "biuf" or not np.all(values < np.inf):
        raise InputError("The probabilities or logits must be numbers, without NaN.")
    probabilities, values = are_probabilities(values), values.astype(float)
    if single := values.shape[1] == 1:
        values = np.hstack([1 - values if probabilities else 0 * values, values])
    if not probabilities:
        values = np.exp(values - np.logaddexp.reduce(values, axis=1, keepdims=True))
    count, kept = values.shape[1], _labelled(labels, known or None)
    labels, values, subjects = labels[kept], values[kept], subjects and subjects[kept]
    names = checked_names(known, count) if known else assumed_names(labels, count)
    is_reversed = False
    if single and positive is not None and len(two := names or class_names(labels)) == 2:
        names, is_reversed = two, positive_class(two, positive) == 0
    columns = names or tuple(map(str, range(count)))
    labels = np.array(columns)[class_indices(labels, count, names)]
    return Predictions(labels, None, values, columns[::-1] if is_reversed else columns, subjects)


def _labelled(labels: Labels, classes: Any, literal: Collection[str] = ()) -> Bool[np.ndarray, " n"]:
    if not (kept := has_label(labels, classes, literal)).any():
        raise InputError("No prediction has a label.")
    if not kept.all():
        logging.getLogger("autoeval").warning(
            f"{np.sum(~kept):,} of {len(kept):,} rows have no label and are left out."
        )
    return kept


def _labelled_rows(found: Predictions, known: tuple[str, ...]) -> Predictions:
    """Leaves out the rows without a label. A value such as "none" is a class if the model can predict it."""
    predicted = () if found.predicted is None else np.unique(found.predicted).astype(str)
    kept = _labelled(found.labels, known or None, set(map(label_key, [*predicted, *found.columns])))
    columns = {name: getattr(found, name) for name in ("labels", "predicted", "probabilities", "subjects")}
    return found._replace(**{name: column[kept] for name, column in columns.items() if column is not None})


def _of_predictions(
    predictions: Predictions, known: tuple[str, ...], restrict: bool, threshold: Any
) -> Observed:
    predicted, count = predictions.predicted, len(predictions.labels)
    if predicted is None:
        assert predictions.probabilities is not None
        predicted = np.array(predictions.columns)[predictions.probabilities.argmax(axis=1)]
    spellings, places = np.unique(
        np.concatenate(
            [predictions.labels.astype(str), predicted.astype(str), np.array(predictions.columns, str)]
        ),
        return_inverse=True,
    )
    names, numbers = _classes(spellings, np.bincount(places), known)
    labelled, predicted, columns = np.split(numbers[places], [count, 2 * count])
    _require_shared_names(labelled, predicted, names)
    if not known:
        _require_distinct_spellings(names)
        _require_one_negative(labelled, predicted, names)
    losses, notices, probabilities = None, list(predictions.notices), predictions.probabilities
    if restrict:
        classes = Classes(len(names), names).restricted_to(np.array(names)[labelled])
        predicted, probabilities = _within(classes, predicted, probabilities, columns)
        if probabilities is not None:
            is_kept = np.isin(columns, labelled)
            probabilities, columns = probabilities[:, is_kept], columns[is_kept]
    thresholds, ranks = thresholds_for(threshold, Classes(len(names), names)), None
    if thresholds and probabilities is None:
        raise InputError(
            "`threshold` or --threshold needs probabilities or logits. Give those, or the model."
        )
    if probabilities is not None:
        column_of = np.zeros(len(names), int)
        column_of[columns] = np.arange(len(columns))
        p_true = probabilities[np.arange(count), column_of[labelled]]
        losses = -np.log(np.maximum(p_true, _LEAST_PROBABILITY))
        logits = np.log(np.maximum(probabilities, np.finfo(float).tiny))
        ranks = ranks_of(logits, column_of[labelled])
        if thresholds:
            predicted = columns[(logits + ClassScores().offsets(thresholds, len(columns))).argmax(axis=1)]
            report_guess(
                f"The class {names[columns[1]]} is predicted from a probability of {thresholds[0]:g} up."
            )
        if zeros := np.sum(p_true == 0):
            message = (
                f"The true class has a probability of 0 for {zeros:,} images, perhaps by rounding. Each "
                f"counts as a loss of {losses.max():.0f}, though its cross-entropy is infinite."
            )
            notices.append(Notice("zero_probability", message))
    subject_ids = np.arange(count) if predictions.subjects is None else predictions.subjects.subject_ids
    second = int(columns[1]) if len(columns) == 2 else None
    return Observed(Outcomes(labelled, predicted, subject_ids, losses, ranks), names, notices, second)


def _within(
    classes: Classes,
    predicted: Int[np.ndarray, " n"],
    probabilities: Float[np.ndarray, "n k"] | None,
    columns: Int[np.ndarray, " k"],
) -> tuple[Int[np.ndarray, " n"], Float[np.ndarray, "n k"] | None]:
    """Restricts saved predictions and probabilities, whose `columns` are these classes, to the kept ones.

    A prediction of another class becomes the likeliest kept one. If all of those have 0, it stays wrong.
    """
    kept = classes.kept or range(classes.outputs)
    is_outside = ~np.isin(predicted, kept)
    if probabilities is None:
        if is_outside.any():
            raise InputError(
                f"`restrict` or --restrict needs probabilities or logits, since {is_outside.sum():,} "
                "predictions are of classes that the labels lack. Give those, or the model."
            )
        return predicted, None
    left = probabilities * np.isin(columns, kept)
    totals = left.sum(axis=1)
    predicted = np.where(is_outside & (totals > 0), columns[left.argmax(axis=1)], predicted)
    return predicted, left / np.where(totals > 0, totals, 1)[:, None]


def _classes(
    spellings: np.ndarray, uses: np.ndarray, known: tuple[str, ...]
) -> tuple[tuple[str, ...], np.ndarray]:
    """Returns the class names, and the class index of each spelling.

    "Cat" and "cat" are one class, which is named by its commonest spelling.
    """
    spelled = list(map(speller(spellings, known), spellings.tolist()))
    if not known:
        commonest = {label_key(spelled[place]): spelled[place] for place in uses.argsort(kind="stable")}
        spelled = [commonest[label_key(spelling)] for spelling in spelled]
        known = ("0", "1") if set(commonest) <= {"0", "1"} else class_names(np.array(spelled))
    return known, class_indices(np.array(spelled), len(known), known)


def _require_distinct_spellings(names: Sequence[str]) -> None:
    """Refuses classes that differ only in a final punctuation mark, which is probably a typo."""
    letters = Counter(label_key(name).rstrip(".,;:") for name in names)
    if alike := [name for name in names if letters[label_key(name).rstrip(".,;:")] > 1]:
        raise InputError(
            f"These would count as different classes: {listed(list(map(repr, alike)))}. Correct them or, if "
            "they are, list the classes as `classes` or --classes."
        )


def _require_one_negative(labelled: np.ndarray, predicted: np.ndarray, names: Sequence[str]) -> None:
    """Refuses -1 and 1 on one side with 0 and 1 on the other, where -1 and 0 are probably one class."""
    negatives = [{names[k] for k in np.unique(indices)} - {"1"} for indices in (labelled, predicted)]
    if negatives in ([{"-1"}, {"0"}], [{"0"}, {"-1"}]):
        raise InputError(
            f"Beside 1, the labels have {min(negatives[0])} and the predictions {min(negatives[1])}. If "
            "those are one class, write both in one way. If not, list the classes as `classes` or --classes."
        )


def _require_shared_names(labelled: np.ndarray, predicted: np.ndarray, names: Sequence[str]) -> None:
    """Refuses labels and predictions that name classes differently, which would silently score 0."""
    sides = [[names[k] for k in np.unique(indices)] for indices in (labelled, predicted)]
    kinds = {name.lstrip("-").isdecimal() for side in sides for name in side}
    if not set(sides[0]) & set(sides[1]) and (len(kinds) > 1 or min(map(len, sides)) > 1):
        raise InputError(
            f"The labels ({listed(sides[0])}) and the predictions ({listed(sides[1])}) have no class in "
            "common. Write both in one way. If numbers count the classes from 0, name those in `classes` or "
            "--classes."
        )
