"""`rank`: orders several models by their estimated accuracy on one unlabelled target."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from autoeval.core.errors import InputError, naming, report_guess
from autoeval.core.options import ModelOptions, of_group, with_keywords
from autoeval.evaluator.config import Options
from autoeval.evaluator.fit import fit, open_arguments
from autoeval.evaluator.results import Estimate
from autoeval.io.readers import collected, with_images_collected
from autoeval.models.inspection import GivenModel, options_for_each
from autoeval.models.onnx import lacks_normalisation
from autoeval.models.pytorch import is_bare
from autoeval.tasks.task import GivenData, Task


@dataclass(frozen=True)
class RankedModel:
    """One model's place in the result of `rank`.

    Attributes:
        name: The model's name.
        value: Its estimated accuracy or Dice on the target.
        interval: The 90% interval of `value`. The models' errors are alike, so their order is surer than
            overlapping intervals suggest.
        seed_accuracy: Its true accuracy or Dice on the seed set.
        estimate: The whole estimate, with its warnings.
        ties: The other models whose estimates are too close to its own to tell which is better.
    """

    name: str
    value: float
    interval: tuple[float, float] | None
    seed_accuracy: float
    estimate: Estimate = field(repr=False)
    ties: tuple[str, ...] = ()


@with_keywords(Options, GivenData, ModelOptions)
def rank(
    models: Mapping[str, Any],
    images: Any,
    labels: Any,
    target: Any,
    *,
    class_prior: Any = None,
    **options: Any,
) -> list[RankedModel]:
    """Orders models or checkpoints by their estimated accuracy on a target that has no labels.

    All models get the same shifted images. Those that take the same image format also share the encoder's
    work and the companion, and only one estimator is fitted for each.

    That is the default of `fit`, unless you give `method`. Each value is what `fit` would give. The order is
    much surer if you give the target's `class_prior`.

    The keywords of `fit` hold for every model. But if some are bare PyTorch modules, `mean` and `std` are for
    those alone, and otherwise for any ONNX files that record none.

    Args:
        models: A dict from names to models, each as in `fit`. None may have been trained on the seed set.
        images: The seed set, as in `fit`.
        labels: Its labels, or None if `images` holds them.
        target: The unlabelled images, as in `Evaluator.estimate`.
        class_prior: The target's class mix, as in `Evaluator.estimate`.
        **options: Any other keywords of `fit`, except `metaset`.

    Returns:
        A row for each model, with the best first.
    """
    # Every model reads these, and a generator can be read only once.
    images, options = collected(images), with_images_collected(options)
    task, opened = _open_all(models, images, labels, options)
    task.open_images(target := collected(target))  # A wrong path fails before any fit.
    method, own = options.get("method"), Options(**of_group(Options, options)).own
    # A user's estimator may read columns that it does not name.
    only = None if method in [estimator.name for estimator in own.estimators] else [method or task.method]
    settings: dict[str, Any] = {"only": only, "cache": {}, **options, "task": task}
    rows = []
    for place, (name, model) in enumerate(opened.items(), 1):
        report_guess(f"Model {place} of {len(opened)}: {name}.")
        with naming(name):
            evaluator = fit(model, images, labels, **settings)
            result = evaluator.estimate(target, class_prior=class_prior)
        rows.append(RankedModel(name, result.value, result.interval, evaluator.seed_accuracy, result))
    rows.sort(key=lambda row: -row.value)
    return [
        replace(row, ties=tuple(other.name for other in rows if other is not row and _are_tied(row, other)))
        for row in rows
    ]


def _are_tied(first: RankedModel, second: RankedModel) -> bool:
    """The models' errors are alike, so a gap of half their intervals' mean half-width tells them apart."""
    widths = [np.ptp(row.interval or (0, 0)) for row in (first, second)]
    return bool(abs(first.value - second.value) <= np.mean(widths) / 4)


def _open_all(
    models: Mapping[str, Any], images: Any, labels: Any, options: Mapping[str, Any]
) -> tuple[Task, dict[str, GivenModel]]:
    """Checks the arguments, and tries every model on a few images."""
    if not isinstance(models, Mapping) or not models or not all(isinstance(name, str) for name in models):
        raise InputError("The models must be a dict from names to models.")
    if options.get("metaset") is not None:
        raise InputError("rank stores no meta-sets. To resume or reuse a model's, call fit with `metaset`.")
    tasks, opened = set(), {}
    shared = options_for_each(list(models.values()), options, [is_bare, lacks_normalisation])
    for (name, model), own in zip(models.items(), shared, strict=True):
        with naming(name):
            task, given, _, _ = open_arguments(model, images, labels, own)
            given.adapted(given.preprocessing_for(task.open_images(images, "labelled images")))
        tasks.add(task)
        opened[name] = given
    if len(tasks) > 1:
        raise InputError("The models must all be classifiers, or all be segmenters.")
    return task, opened
