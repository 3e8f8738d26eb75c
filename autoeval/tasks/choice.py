"""Decides which task a model has."""

from collections.abc import Collection

from autoeval.core.errors import InputError, check_choice, report_guess
from autoeval.io.labelled import own_labels
from autoeval.io.masks.pairs import masks_for
from autoeval.io.multilabel import is_multi_hot
from autoeval.models.inspection import GivenModel
from autoeval.tasks.classification import CLASSIFICATION
from autoeval.tasks.multilabel import MULTILABEL
from autoeval.tasks.retired import as_fitted
from autoeval.tasks.segmentation import SEGMENTATION, returns_maps
from autoeval.tasks.task import GivenData, Task

TASKS = {task.name: task for task in (CLASSIFICATION, MULTILABEL, SEGMENTATION)}


def choose_task(wanted: str | Task | None, model: GivenModel, data: GivenData, quiet: bool = False) -> Task:
    """Returns the task that the user named, or else infers it from the model and the labels."""
    if isinstance(wanted, Task):
        task = wanted
    else:
        check_choice("task", wanted, list(TASKS))
        task = _inferred(model, data, quiet) if wanted is None else TASKS[wanted]
    task.require(restrict=model.restrict, threshold=model.threshold is not None)
    return task


def _inferred(model: GivenModel, data: GivenData, quiet: bool) -> Task:
    if model.is_multilabel:
        task, reason = MULTILABEL, "the model's configuration says so"
    elif is_multi_hot(own_labels(data.images) if data.labels is None else data.labels):
        task, reason = MULTILABEL, "the labels are multi-hot"
    elif masks_for(data.images, data.labels, None if model.model is None else data.masks) is None:
        task, reason = CLASSIFICATION, "no masks are given"
    elif model.model is None:
        task, reason = SEGMENTATION, "the labels are masks"
    elif returns_maps(model, data):
        task, reason = SEGMENTATION, "the model returns a map for each image"
    else:
        task, reason = CLASSIFICATION, "the model returns no maps"  # Its masks mark the foreground.
    if not quiet:
        report_guess(f"The task is {task.name}, since {reason}. To override that, give `task` or --task.")
    return task


def stored_task(name: str, metric: str, user_task: Task | None, states: Collection[str]) -> Task:
    """Returns the task that an evaluator's file names. `states` name its fitted representations."""
    for task in filter(None, [user_task, *TASKS.values()]):
        if (task.name, task.metric.name) == (name, metric):
            return as_fitted(task, states)
    raise InputError(
        f"The evaluator is for the task {name!r}, with the metric {metric!r}. If that is your own, pass it "
        "again: autoeval.load(path, task=...). If not, upgrade autoeval."
    )
