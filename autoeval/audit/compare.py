"""`compare`: runs evaluators on targets whose labels are known, to measure their methods' errors."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np
from jaxtyping import Float

from autoeval.audit.comparison import Comparison, Run, chosen_methods, comparison_of
from autoeval.core.errors import InputError, listed
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.result import Estimate
from autoeval.evaluator.state import EvaluatorState
from autoeval.io.readers import is_path
from autoeval.metrics.counting import measure
from autoeval.tasks.inputs import GivenData


def compare(
    evaluator: Evaluator | Sequence[Evaluator],
    targets: Mapping[str, Any],
    *,
    classes: Any = None,
    ignore: Any = None,
    methods: Sequence[str] | None = None,
) -> Comparison:
    """Compares estimators with the truth, on targets whose labels you have.

    The estimates are made from the images alone. The labels are used only to measure the true values.

    Args:
        evaluator: An evaluator from `fit` or `load`, or a list with one for each seed.
        targets: A dict from names to `(images, labels)` pairs, or to paths that hold both, such as a folder
            for each class. For a segmenter, the labels are masks.
        classes: For a segmenter, the classes in the masks, as in `fit`.
        ignore: For a segmenter, values or colours in the masks whose pixels are not counted.
        methods: The names of the estimators to show, in order. By default, all.

    Returns:
        The estimates, the true values and each estimator's errors.
    """
    evaluators: list[Any] = list(evaluator) if isinstance(evaluator, list | tuple) else [evaluator]
    if not evaluators or not all(isinstance(each, Evaluator) for each in evaluators):
        raise InputError("compare takes an evaluator from fit or load, or a list of them.")
    if len(metrics := {each.metric for each in evaluators}) > 1:
        raise InputError(f"The evaluators must share a metric; they have {listed(sorted(metrics))}.")
    names = chosen_methods(methods, [list(each.validation_rmse) for each in evaluators])
    given = labelled_targets(targets, classes, ignore)
    return comparison_of([_run(each, given) for each in evaluators], names, evaluators[0])


def labelled_targets(targets: Any, classes: Any = None, ignore: Any = None) -> dict[str, GivenData]:
    def is_labelled(target: Any) -> bool:
        return is_path(target) or (isinstance(target, Sized) and len(target) == 2)

    if not isinstance(targets, Mapping) or not all(map(is_labelled, targets.values())):
        raise InputError("The targets must be a dict from names to (images, labels) pairs, or to paths.")
    pairs = {name: (each, None) if is_path(each) else each for name, each in targets.items()}
    return {
        name: GivenData(images, labels, classes=classes, ignore=ignore)
        for name, (images, labels) in pairs.items()
    }


def provenance_of(state: EvaluatorState) -> dict[str, Any]:
    """Describes a fit. An evaluator from an earlier release does not know its versions and hardware."""
    record = state.record
    return {
        "seed": record.seed,
        "recipe": {name: record.recipe[name] for name in ("name", "version")},
        "sets": len(state.metaset),
        "set_size": record.set_size,
        "estimators": {each.name: each.version for each in state.methods.estimators},
        **(record.environment or {}),
    }


def _run(evaluator: Evaluator, targets: dict[str, GivenData]) -> Run:
    task, model, truth, estimates = evaluator._state.task, evaluator._state.model, {}, {}
    # A target whose labels are wrong fails before any is estimated.
    labelled = {name: task.open_labelled(model, each) for name, each in targets.items()}
    for name, each in targets.items():
        estimates[name] = evaluator.estimate(each.images)
        truth[name] = _as_estimated(measure(model, task.scorer(model), labelled[name]), estimates[name])
    about_the_fit = evaluator.validation_rmse, evaluator.metaset, provenance_of(evaluator._state)
    return Run(task.metric, evaluator.method, truth, estimates, *about_the_fit)


def _as_estimated(values: Float[np.ndarray, "*labels"], result: Estimate) -> float:
    """Reduces true values to one number: for a metric by class, the mean over the estimated labels."""
    if not result.by_label:
        return float(values)
    truth = {
        label: true_value
        for (label, value), true_value in zip(result.by_label.items(), values, strict=True)
        if value >= 0
    }
    if absent := [label for label, true_value in truth.items() if np.isnan(true_value)]:
        raise InputError(
            f"A target's masks lack {listed(absent)}, so its mean {result._metric.title} is undefined. "
            "Compare `by_label` with the totals of `score_masks` instead."
        )
    return float(np.mean(list(truth.values())))
