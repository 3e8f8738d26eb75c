"""Finds the labels that came later for a day's folder, and measures the model with them."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from autoeval.core.errors import InputError, listed
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.outcome import Truth
from autoeval.io.chosen_images import is_from_choose
from autoeval.io.class_folders import label_tables_in
from autoeval.io.label_tables import read_label_table
from autoeval.io.labelled import labels_for
from autoeval.io.masks.annotated import masks_for
from autoeval.io.sources import FileImages, with_bit_depth
from autoeval.metrics.counting import measure
from autoeval.models.model import Model
from autoeval.representations.signals import SIGNALS
from autoeval.tasks.inputs import GivenData


def table_beside(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.csv")


def truth_of(evaluator: Evaluator, folder: Path, settings: dict[str, Any]) -> Truth | None:
    """Returns None if there are no labels, and raises `InputError` if there are some that cannot be used.

    With labels for only some images, the truth is an estimate with an interval. `settings` are for that.
    """
    task, model = evaluator._state.task, evaluator._state.model
    source, bit_depth = task.open_images(folder), settings["bit_depth"]
    assert isinstance(source, FileImages)
    if "labels" not in task.options:
        has_masks = masks_for(folder, None, None) is not None
        return _measured(evaluator, GivenData(folder), "its masks", bit_depth) if has_masks else None
    if (table := _label_table(source)) is None:
        is_sorted = _has_class_folders(source, model)
        return _measured(evaluator, GivenData(folder), "its subfolders", bit_depth) if is_sorted else None
    indices, labels = labels_for(source, table, model.class_names, partly=True)
    if len(indices) < len(source) and len(indices) <= SIGNALS.cap:
        result = evaluator.estimate(folder, labels=table, **settings)
        return Truth(result.value, result.interval, result.labels, table.name)
    by_name = dict(zip(map(source.name, indices.tolist()), labels.tolist(), strict=True))
    return _measured(evaluator, GivenData(folder, by_name), table.name, bit_depth)


def _label_table(source: FileImages) -> Path | None:
    """A table that is not filled in yet does not count."""
    chosen = filter(is_from_choose, sorted(source.folder.glob("*.csv")))
    found = dict.fromkeys([table_beside(source.folder), *label_tables_in(source), *chosen])
    tables = [each for each in found if each.is_file() and any(read_label_table(each).labels or ())]
    if len(tables) > 1:
        raise InputError(f"There are labels in {listed(list(map(str, tables)))}. Keep them in one table.")
    return tables[0] if tables else None


def _has_class_folders(source: FileImages, model: Model) -> bool:
    """Whether any folder is named for a class. Numbers may be hours or cameras, so all must match exactly."""
    folders = {part for name in source.names for part in name.split("/")[:-1]}
    for name in sorted(each for each in folders if not each.isdecimal()):
        with suppress(InputError):
            model.class_indices(np.array([name]))
            return True
    numbers = {each for each in folders if each.isdecimal()}
    return len(numbers) > 1 and numbers <= set(model.class_names or map(str, range(model.classes)))


def _measured(evaluator: Evaluator, given: GivenData, origin: str, bit_depth: int | None) -> Truth | None:
    state = evaluator._state
    labelled = state.task.open_labelled(state.model, given)
    with_bit_depth(labelled.source, bit_depth)
    values = measure(state.model, state.task.scorer(state.model), labelled)
    value = float(np.mean([values if label is None else values[label] for label in state.learned]))
    return None if np.isnan(value) else Truth(value, None, len(labelled.indices), origin)
