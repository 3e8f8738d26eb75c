"""Finds the labels that came later for a day's folder, and measures the model with them."""

from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from autoeval.core.defaults import OF_FOLDERS
from autoeval.core.errors import InputError, listed, report_guess
from autoeval.data.labels import class_finder
from autoeval.estimators.intervals import COVERAGE
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.known_labels import known_labels_of
from autoeval.evaluator.outcome import Truth
from autoeval.io.chosen_images import is_from_choose
from autoeval.io.class_folders import label_tables_in
from autoeval.io.label_tables import read_label_table, require_labels_in_their_column
from autoeval.io.labelled import open_labelled
from autoeval.io.masks.annotated import masks_for
from autoeval.io.selection import Files
from autoeval.io.sources import FileImages, with_bit_depth
from autoeval.metrics.counting import measure
from autoeval.representations.signals import SIGNALS
from autoeval.tasks.inputs import GivenData

# Folders that are numbered like all of a model's classes are labels, if there are at least this many.
_FEWEST_NUMBERS = 5


def table_beside(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.csv")


def truth_of(evaluator: Evaluator, folder: Files, settings: dict[str, Any]) -> Truth | None:
    """Returns None if there are no labels, and raises `InputError` if there are some that cannot be used.

    With labels for only some images, the truth is an estimate with an interval. `settings` are for that.
    """
    task, model = evaluator._state.task, evaluator._state.model
    source, bit_depth = task.open_images(folder), settings["bit_depth"]
    assert isinstance(source, FileImages)
    if "labels" not in task.options:
        has_masks = masks_for(folder, None, None) is not None
        return _measured(evaluator, GivenData(folder), "its masks", bit_depth) if has_masks else None
    if table := _label_table(source):
        (indices, labels), origin = known_labels_of(source, table, model), table.name
    elif _has_class_folders(source, evaluator):
        (_, indices, labels), origin = open_labelled(source, None, task.label_names(model)), "its subfolders"
    else:
        return None
    by_name = dict(zip(map(source.name, indices.tolist()), labels.tolist(), strict=True))
    if len(indices) < len(source) and len(indices) <= SIGNALS.cap:
        result = evaluator.estimate(folder, labels=table or by_name, **settings)
        return Truth(result.value, result.interval, result.labels, origin)
    return _measured(evaluator, GivenData(source, by_name), origin, bit_depth)


def for_a_whole_day(truth: Truth) -> Truth:
    """Takes what is left of a thinned day for a sample of it, with Clopper and Pearson's interval."""
    from scipy.stats import binomtest  # slow to import

    low, high = binomtest(round(truth.value * truth.labels), truth.labels).proportion_ci(COVERAGE)
    return truth._replace(interval=truth.interval or (float(low), float(high)))


def _label_table(source: FileImages) -> Path | None:
    """A table that is not filled in yet does not count."""
    chosen = filter(is_from_choose, sorted(source.folder.glob("*.csv")))
    found = dict.fromkeys([table_beside(source.folder), *label_tables_in(source), *chosen])
    tables = {each: read_label_table(each) for each in found if each.is_file()}
    for path, table in tables.items():
        require_labels_in_their_column(
            table, is_for_labels=path.stem.casefold() in ("labels", source.folder.name)
        )
    if len(filled := [path for path, table in tables.items() if any(table.labels or ())]) > 1:
        raise InputError(f"There are labels in {listed(list(map(str, filled)))}. Keep them in one table.")
    return filled[0] if filled else None


def _has_class_folders(source: FileImages, evaluator: Evaluator) -> bool:
    """Whether subfolders are plainly labels. Numbers may be cameras, and a lone name may be anything."""
    if asked := set(source.files.assume).intersection(OF_FOLDERS):
        return "no-classes" not in asked
    state, paths = evaluator._state, {tuple(name.split("/")[:-1]) for name in source.names}
    names, in_seed_set = (
        tuple(state.task.label_names(state.model)),
        np.flatnonzero(state.record.seed_class_mix),
    )
    for level in (set(each) - {None} for each in zip_longest(*paths)):
        classes = set(map(class_finder(names), level)).intersection(in_seed_set)
        if all(map(str.isdecimal, level)):
            is_plain = len(level) >= _FEWEST_NUMBERS and level == {names[each] for each in in_seed_set}
        else:
            is_plain = len(classes) > max(1, len(level) / 2)
        if is_plain:
            return True
        if classes:
            report_guess(
                f"The folders {listed(sorted(level))} in {source.folder} are not taken for labels. If they "
                "are, give --assume outer-classes."
            )
    return False


def _measured(evaluator: Evaluator, given: GivenData, origin: str, bit_depth: int | None) -> Truth | None:
    state = evaluator._state
    labelled = state.task.open_labelled(state.model, given)
    with_bit_depth(labelled.source, bit_depth)
    values = measure(state.model, state.task.scorer(state.model), labelled)
    value = float(np.mean([values if label is None else values[label] for label in state.learned]))
    return None if np.isnan(value) else Truth(value, None, len(labelled.indices), origin)
