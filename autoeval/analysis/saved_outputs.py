"""`estimate_from_outputs`: estimates without the model, from its saved outputs."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from jaxtyping import Bool, Float, Shaped

from autoeval.core.defaults import with_default
from autoeval.core.errors import InputError, Notice, listed, report_guess
from autoeval.core.paths import as_path, is_path
from autoeval.data.images import Indices
from autoeval.data.labels import (
    Classes,
    Labels,
    are_probabilities,
    asks_to_estimate,
    assumed_names,
    checked_labels,
    checked_names,
    checked_prior,
    class_indices,
    has_label,
    label_key,
)
from autoeval.data.sampling import sample_order
from autoeval.evaluator.estimating import with_class_scores, with_doubt_on_the_mix, with_table
from autoeval.evaluator.known_labels import Labeller
from autoeval.evaluator.results import Estimate
from autoeval.evaluator.target_run import image_table
from autoeval.io.class_names import parse_classes
from autoeval.io.files import FileFinder
from autoeval.io.label_tables import LabelTable, is_label_table, read_label_table
from autoeval.io.labelled import read_label_array
from autoeval.io.predictions import SavedOutputs, read_outputs
from autoeval.metaset.reducer import Reducer, fit_reducer
from autoeval.metaset.representation import Clean, Encoded
from autoeval.metaset.targets import Prior, PriorEstimator, Summariser
from autoeval.methods.ensemble import JOINT
from autoeval.methods.estimator import columns_for, predict
from autoeval.methods.tuning import Tuning, suited_to
from autoeval.models.outputs import ClassScores, Outputs, as_logits, thresholds_for
from autoeval.opinions.probe import ENCODER, ENCODER_SIGNALS, unknown_share
from autoeval.tasks.class_checks import (
    check_class_mix,
    check_collapse,
    check_seed_outputs,
    check_target_size,
    check_unknown_classes,
)
from autoeval.tasks.classification import CLASSIFICATION

_METHOD = "cot"
_SCORES = ("confident", "class_mix", "average_confidence", "doc", "atc", "transport")

_WEAKER = Notice(
    "outputs_only",
    "Without the model there are no sample sets. These direct estimates are much weaker than those of `fit`, "
    "often by more than 10 points under a strong shift, and have no interval.",
)


def estimate_from_outputs(
    labelled: Any,
    target: Any,
    *,
    labels: Any = None,
    classes: Any = None,
    class_prior: Any = None,
    features: Any = None,
    encoded: Any = None,
    tuning: Mapping[str, Any] | None = None,
    threshold: float | None = None,
) -> Estimate:
    """Estimates accuracy from a classifier's saved logits or probabilities, without the model.

    With `features` or `encoded`, this gives the default estimate of `fit`, which needs no sample sets unless
    it has a companion. From the scores alone, only the direct estimators run. They are much weaker, so the
    result then has the warning `outputs_only`.

    Args:
        labelled: The outputs on a labelled set, as an N x K array or an .npy, .npz or CSV file. A single
            column is read as the score of the second of two classes.
        target: The outputs on the target, in any of the same forms.
        labels: The labels of `labelled`, if its file does not hold them.
        classes: The class names in the order of the outputs, as in `fit`.
        class_prior: The target's class mix, as in `Evaluator.estimate`.
        features: The model's features, as a pair of N x D arrays: for `labelled`, and for `target`.
        encoded: Likewise, the features of an encoder such as `load_encoder`'s, for a second opinion.
        tuning: Other values for tuned constants, as in `fit`.
        threshold: With two classes, the probability from which the second is predicted, as in `fit`.

    Returns:
        The estimate. From the scores alone, its `method` is "cot" and its `interval` is None.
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
    names, order = names or assumed, sample_order(len(logits))
    if thresholds := thresholds_for(threshold, Classes(count, names)):
        offsets = ClassScores().offsets(thresholds, count)
        seed_logits, logits = seed_logits + offsets, logits + offsets
    rows, target_rows = _pair("features", features, kept, order) or (seed_logits, logits[order])
    outputs, shuffled = Outputs(seed_logits, rows), Outputs(logits[order], target_rows)  # type: ignore[arg-type]
    clean = Clean.of_classes(outputs, class_indices(labels, count, names), outputs)
    if pair := _pair("encoded", encoded, kept, order):
        clean = replace(clean, encoded=Encoded(pair[0], clean.labels))
        shuffled = replace(shuffled, others={ENCODER: cast(Any, pair[1])})
    notices = list(check_seed_outputs(clean, names, assumed is not None))
    is_default = features is not None or encoded is not None
    suited = suited_to(np.bincount(clean.labels, minlength=count).tolist(), bool(thresholds))
    tuned = Tuning().changed(suited).changed(tuning)
    result = _estimate(clean, shuffled, order, names, class_prior, is_default, tuned)
    return replace(result, warnings=[*[_WEAKER] * (not is_default), *notices, *result.warnings])


def _pair(
    name: str, given: Any, kept: Bool[np.ndarray, " n"], order: Indices
) -> tuple[np.ndarray, np.ndarray] | None:
    """Checks features for the labelled set and for the target, and returns the rows that are used."""
    if given is None:
        return None
    parts = [np.asarray(part) for part in given] if isinstance(given, list | tuple) else []
    shapes = [part.shape for part in parts]
    width = shapes[0][-1] if shapes and shapes[0] else 0
    if not width or shapes != [(len(kept), width), (len(order), width)]:
        raise InputError(
            f"{name} must be a pair of arrays of the shapes ({len(kept)}, D) and ({len(order)}, D), for the "
            f"labelled outputs and the target's; got {shapes or type(given).__name__}."
        )
    if not all(part.dtype.kind in "fiu" and np.isfinite(part).all() for part in parts):
        raise InputError(f"{name} must hold finite numbers.")
    return parts[0][kept].astype(np.float32), parts[1][order].astype(np.float32)


def _estimate(
    clean: Clean,
    target: Outputs,
    order: Indices,
    names: Any,
    class_prior: Any,
    is_default: bool,
    tuning: Tuning,
) -> Estimate:
    """The rows of `target` are the images in `order`."""
    task, count, classes = CLASSIFICATION, len(order), len(clean.class_mix)
    methods = task.methods(list(target.others), tuning)
    columns = (JOINT, ENCODER_SIGNALS) if is_default else _SCORES
    fitted = fit_reducer(
        [method for method in methods.representations if method.name in (*columns, JOINT)], clean
    )
    states = fitted.states
    reducer = Reducer([method for method in fitted.representations if method.name in columns], states)
    mix: Prior | PriorEstimator = None
    if class_prior is not None:
        is_asked = asks_to_estimate(class_prior)
        mix = (
            partial(task.estimate_mix, states, tuning)
            if is_asked
            else checked_prior(class_prior, Classes(classes, names))
        )
    real = Summariser(reducer).of_outputs(target, "the target", mix)._replace(indices=order)
    direct = {
        estimator.name: estimator
        for estimator in methods.estimators
        if not estimator.fit and all(name.partition("/")[0] in columns for name in estimator.requires)
    }
    by_method = {name: predict(estimator, real.table, {}).item() for name, estimator in direct.items()}
    method = task.method if is_default else _METHOD
    result = Estimate(
        value=by_method[method],
        metric=task.metric.name,
        method=method,
        interval=(0, 1) if is_default else None,
        warnings=[],
        by_method=by_method,
        images=count,
        unknown_share=unknown_share(real.row),
        representations=real.row,
    )
    if is_default:
        by_image = cast(Any, direct[method].by_image)(columns_for(direct[method], real.table), {})
        table = task.joint_table(states, tuning, real, by_image[0])
        assert table is not None
        result = with_table(result, method, table, table.margins(count, 0, tuning))
    else:
        table = task.spread(states, tuning, real, None, result.value)
        assert table is not None
    shown = names or tuple(map(str, range(classes)))
    prior = clean.class_mix if table.mix_source == "assumed" else table.mix_over(classes)
    row = {"class_mix": np.bincount(np.asarray(target.logits).argmax(axis=1), minlength=classes) / count}
    warnings = [
        *check_target_size(count, None if is_default else prior),
        *check_collapse(row, count, prior, clean.recall or (), shown),
        *check_unknown_classes(result.unknown_share),
        *check_class_mix(row, count, prior, clean.class_mix, real.prior_source, bool(target.others)),
    ]
    return replace(
        with_class_scores(result, table, shown, method, tuning),
        warnings=with_doubt_on_the_mix(result, table, warnings),
        _images=partial(image_table, table.images, str, shown) if len(table.indices) == count else None,
        _labeller=Labeller(
            table.images, table, table.indices.tolist(), Classes(classes, names), None, tuning
        ),
    )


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
        labels = _matched(read_label_table(as_path(labels)), seed.images, classes)
    elif is_path(labels):
        labels = read_label_array(as_path(labels))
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
