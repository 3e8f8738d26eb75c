"""`estimate_from_outputs`: estimates without the model, from its saved outputs."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from autoeval.core.defaults import with_default
from autoeval.core.errors import InputError, Notice, listed, report_guess
from autoeval.data.labels import (
    Labels,
    are_probabilities,
    asks_to_estimate,
    assumed_names,
    checked_labels,
    checked_names,
    class_indices,
    given_prior,
    has_label,
    label_key,
    named_shares,
)
from autoeval.data.sampling import sample_order
from autoeval.evaluator.estimating import with_class_scores
from autoeval.evaluator.results import Estimate
from autoeval.io.class_names import parse_classes
from autoeval.io.files import FileFinder
from autoeval.io.label_tables import LabelTable, is_label_table, read_label_table
from autoeval.io.labelled import read_label_array
from autoeval.io.predictions import SavedOutputs, read_outputs
from autoeval.io.readers import is_path
from autoeval.metaset.reducer import fit_reducer
from autoeval.metaset.representation import Clean
from autoeval.metaset.summarise import Summariser
from autoeval.methods.builtin import REPRESENTATIONS, baselines
from autoeval.methods.estimator import predict
from autoeval.methods.tuning import Tuning
from autoeval.models.outputs import Outputs, as_logits
from autoeval.opinions.opinion import estimate_class_prior
from autoeval.tasks.class_checks import check_class_mix, check_collapse, check_seed_outputs, check_target_size
from autoeval.tasks.classification import CLASSIFICATION

_METHOD = "cot"
_SCORES = ("confident", "class_mix", "average_confidence", "doc", "atc", "transport")

_WEAKER = Notice(
    "outputs_only",
    "Without the model there are no sample sets. These direct estimates are much weaker than those of `fit`, "
    "often by more than 10 points under a strong shift, and have no interval.",
)


def estimate_from_outputs(
    labelled: Any, target: Any, *, labels: Any = None, classes: Any = None, class_prior: Any = None
) -> Estimate:
    """Estimates accuracy from a classifier's saved logits or probabilities, without the model.

    Only the direct estimators run, which are those that need no sample sets. They are much weaker than the
    estimators of `fit`, so the result always has the warning `outputs_only`.

    Args:
        labelled: The outputs on a labelled set, as an N x K array or an .npy, .npz or CSV file. A single
            column is read as the score of the second of two classes.
        target: The outputs on the target, in any of the same forms.
        labels: The labels of `labelled`, if its file does not hold them.
        classes: The class names in the order of the outputs, as in `fit`.
        class_prior: The target's class mix, as in `Evaluator.estimate`.

    Returns:
        An estimate whose `method` is "cot" and whose `interval` is None.
    """
    classes = parse_classes(classes)
    seed = read_outputs(labelled, "labelled outputs", classes, labelled=labels is None)
    scores = _in_order_of(seed, read_outputs(target, "target's outputs", labelled=False))
    labels = _read_labels(seed.labels if labels is None else labels, seed, classes)
    kept = has_label(labels, with_default(classes, seed.columns if len(seed.columns or ()) > 1 else None))
    if not kept.all():
        report_guess(f"{np.sum(~kept):,} of {len(kept):,} labelled outputs have no label and are left out.")
    labels, seed_logits, logits = (
        labels[kept],
        _logits(seed.scores, seed.scores)[kept],
        _logits(scores, seed.scores),
    )
    count = seed_logits.shape[1]
    if logits.shape[1] != count:
        raise InputError(f"The labelled outputs have {count} classes, and the target's {logits.shape[1]}.")
    names = _named_by_columns(seed, labels) if classes is None else checked_names(classes, count)
    assumed = None if names else assumed_names(labels, count)
    names, outputs = names or assumed, Outputs(seed_logits, seed_logits)  # type: ignore[arg-type]
    clean = Clean.of_classes(outputs, class_indices(labels, count, names), outputs)
    notices = list(check_seed_outputs(clean, names, assumed is not None))
    prior = given_prior(class_prior, clean.class_mix, names)

    reducer = fit_reducer(
        [representation for representation in REPRESENTATIONS if representation.name in _SCORES], clean
    )
    shuffled = logits[sample_order(len(logits))]
    states, tuning, is_estimated = reducer.states, Tuning(), asks_to_estimate(class_prior)
    mix = partial(estimate_class_prior, (), states, tuning) if is_estimated else prior
    real = Summariser(reducer).of_outputs(Outputs(shuffled, shuffled), "the target", mix)  # type: ignore[arg-type]
    row, table, prior = real.row, real.table, with_default(real.class_prior, prior)
    by_method = {
        estimator.name: predict(estimator, table, {}).item()
        for estimator in baselines(tuning)
        if not estimator.fit
    }
    names = names or tuple(map(str, range(count)))
    result = Estimate(
        value=by_method[_METHOD],
        metric="accuracy",
        method=_METHOD,
        interval=None,
        warnings=[
            _WEAKER,
            *notices,
            *check_target_size(len(logits), prior),
            *check_collapse(row, len(logits), prior, clean.recall or (), names),
            *check_class_mix(row, len(logits), prior, clean.class_mix, is_estimated),
        ],
        by_method=by_method,
        images=len(logits),
        class_mix=named_shares(prior, names),
        representations=row,
    )
    breakdown = CLASSIFICATION.breakdown(states, tuning, real, None, result.value)
    assert breakdown is not None
    return with_class_scores(result, breakdown, names, _METHOD, tuning)


def _logits(
    scores: Shaped[np.ndarray, "n k"], labelled: Shaped[np.ndarray, "m k"]
) -> Float[np.ndarray, "n k"]:
    """Converts logits, probabilities or percentages to logits.

    Rows that sum to 1 show their kind. A single column does not, so there the `labelled` scores decide.
    """
    sample = labelled if scores.shape[1] == 1 else scores
    total = next((scale for scale in (1, 100) if are_probabilities(sample / scale)), None)
    if total and not are_probabilities(scores / total):
        raise InputError(
            f"The labelled outputs lie from 0 to {total}, as probabilities do, and the target's do not. Save "
            "both in the same way."
        )
    return np.asarray(as_logits(scores / (total or 1), total is not None))


def _in_order_of(seed: SavedOutputs, target: SavedOutputs) -> Shaped[np.ndarray, "n k"]:
    """Returns the target's scores, with its named columns in the labelled file's order."""
    if seed.columns and target.columns and sorted(seed.columns) == sorted(set(target.columns)):
        return target.scores[:, [target.columns.index(name) for name in seed.columns]]
    return target.scores


def _read_labels(labels: Any, seed: SavedOutputs, classes: Any) -> Labels:
    if labels is None:
        raise InputError(
            "The labelled outputs have no labels. Add a column named label or an array named labels, "
            "or give them as `labels` or --labels."
        )
    if is_label_table(labels):
        labels = _matched(read_label_table(Path(labels)), seed.images, classes)
    elif is_path(labels):
        labels = read_label_array(Path(labels))
    return checked_labels(labels, len(seed.scores))


def _matched(table: LabelTable, images: list[str] | None, classes: Any) -> Labels:
    """Matches labels to outputs by image name if both tables have names, and otherwise row by row."""
    if images is None or table.names in (None, images):
        return table.in_order(classes)
    label_of = table.labelled(table.found_by(FileFinder(images)), classes, partly=False)
    if missing := [name for place, name in enumerate(images) if place not in label_of]:
        raise InputError(f"{table.table.path} has no label for {listed(missing)}.")
    return np.array([label_of[place] for place in range(len(images))])


def _named_by_columns(seed: SavedOutputs, labels: Labels) -> tuple[str, ...] | None:
    keys = {label_key(name) for name in seed.columns or ()}
    if len(keys) < 2 or not {label_key(str(label)) for label in np.unique(labels)} <= keys:
        return None
    if len(keys) < len(seed.columns or ()):
        raise InputError(f"The columns must each name a class of their own: {listed(seed.columns or ())}.")
    return tuple(seed.columns or ())
