"""Finds the labels that came later for a day's folder, and measures the model with them."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from autoeval.core.errors import InputError
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.outcome import Truth
from autoeval.io.class_folders import label_tables_in
from autoeval.io.label_tables import read_label_table
from autoeval.io.labelled import labels_for
from autoeval.io.sources import FileImages, with_bit_depth
from autoeval.metrics.counting import LabelledImages, measure
from autoeval.representations.signals import SIGNALS
from autoeval.tasks.inputs import GivenData


def table_beside(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.csv")


def truth_of(evaluator: Evaluator, folder: Path, settings: dict[str, Any]) -> Truth | None:
    """Labels may be class folders, masks, a table in the folder, or a table of the folder's name beside it.

    With labels for only some images, the truth is an estimate with an interval. `settings` are for that.
    """
    state = evaluator._state
    source = state.task.open_images(folder)
    assert isinstance(source, FileImages)
    tables = [table_beside(folder)] if table_beside(folder).is_file() else label_tables_in(source)
    tables = [
        each for each in tables if "labels" in state.task.options and any(read_label_table(each).labels or ())
    ]
    if len(tables) == 1:
        indices, labels = labels_for(source, tables[0], state.model.class_names, partly=True)
        if len(indices) < len(source) and len(indices) <= SIGNALS.cap:
            result = evaluator.estimate(folder, labels=tables[0], **settings)
            return Truth(result.value, result.interval, result.labels)
        given = GivenData(folder, dict(zip(map(source.name, indices.tolist()), labels.tolist(), strict=True)))
        return _measured(evaluator, state.task.open_labelled(state.model, given), settings)
    try:
        labelled = state.task.open_labelled(state.model, GivenData(folder))
    except InputError as error:  # Subfolders need not be classes.
        logging.getLogger("autoeval").debug(f"{folder} has no labels: {error}")
        return None
    return _measured(evaluator, labelled, settings)


def _measured(evaluator: Evaluator, labelled: LabelledImages, settings: dict[str, Any]) -> Truth | None:
    state = evaluator._state
    with_bit_depth(labelled.source, settings["bit_depth"])
    values = measure(state.model, state.task.scorer(state.model), labelled)
    value = float(np.mean([values if label is None else values[label] for label in state.learned]))
    return None if np.isnan(value) else Truth(value, None, len(labelled.indices))
