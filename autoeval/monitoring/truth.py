"""Finds the labels that a day gets later, and measures its true value by them."""

from contextlib import suppress
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from autoeval.core.defaults import OF_FOLDERS
from autoeval.core.errors import InputError, listed, report_guess
from autoeval.core.paths import as_path
from autoeval.data.labels import class_finder
from autoeval.evaluator.alerts import Truth
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.known_labels import is_from_choose, known_labels_of, name_or_number
from autoeval.evaluator.results import about_figure
from autoeval.io.files import Files
from autoeval.io.label_tables import (
    LABELS,
    NO_SUBJECTS,
    is_label_table,
    read_label_table,
    require_labels_in_their_column,
)
from autoeval.io.labelled import open_dataset, own_labels
from autoeval.io.layouts import finder_for, label_tables_in
from autoeval.io.masks.pairs import masks_for
from autoeval.io.multilabel import OF_LISTS
from autoeval.io.sources import FileImages, ImageSource, with_bit_depth
from autoeval.io.tables import header_key
from autoeval.methods.intervals import COVERAGE
from autoeval.methods.signals import MOST_JUDGED
from autoeval.metrics.figures import Measured, figure_name
from autoeval.metrics.metric import run_on_labelled
from autoeval.models.model import Model
from autoeval.tasks.task import GivenData

# Folders that are numbered like all of a model's classes are labels, if there are at least this many.
_FEWEST_NUMBERS = 5

_OF_RECORDS = "its records"
TABLES, SPREADSHEETS = (".csv", ".tsv", ".jsonl"), (".xlsx", ".xls", ".ods")


def truth_of(
    evaluator: Evaluator, folder: Files, beside: list[Path], settings: dict[str, Any], is_thinned: bool
) -> Truth | None:
    """Returns None if there are no labels, and raises `InputError` if there are some that cannot be used.

    With labels for only some images, the truth is an estimate with an interval. `settings` are for that.
    `beside` are the tables beside the folder that have its name.
    """
    task, model = evaluator._state.task, evaluator._state.model
    source, bit_depth = task.open_images(folder), settings["bit_depth"]
    measured = partial(_measured, evaluator, bit_depth=bit_depth, is_thinned=is_thinned)
    tables = partial(_tables_for, source, beside, model, settings.get("by"))
    if model.output.independent:
        table = _multilabel_table(tables())
        origin = table.name if table else _OF_RECORDS * bool(own_labels(source))
        return measured(GivenData(source, table), origin) if origin else None
    if "labels" not in task.takes:
        if source.manifest:
            return measured(GivenData(source), _OF_RECORDS) if source.manifest.masks else None
        return None if masks_for(folder, None, None) is None else measured(GivenData(folder), "its masks")
    given: Path | dict[str, str] | None
    if table := (given := _label_table(as_path(folder), tables(), beside)):
        if is_thinned and not is_from_choose(table):  # What is left of those is no random sample.
            given = _labels_of_those_left(table, source, model.label_space.names)
        (indices, labels), origin = known_labels_of(source, given, model), table.name
    elif own_labels(source) or (type(source) is FileImages and _has_class_folders(source, evaluator)):
        found = open_dataset(source, None, NO_SUBJECTS, model.label_space.known)
        indices, labels, origin = (
            found.indices,
            found.labels,
            _OF_RECORDS if source.manifest else "its subfolders",
        )
    else:
        return None
    by_name = {
        name_or_number(source, at): label for at, label in zip(indices.tolist(), labels.tolist(), strict=True)
    }
    if len(indices) < len(source) and len(indices) <= MOST_JUDGED:
        result = evaluator.estimate(folder, labels=given or by_name, **settings | {"by": None})
        views = (about_figure(result, name) for name in task.figure_names(task.label_names(model)))
        figures = {view.metric: (view.value, view.interval) for view in views if view}
        return Truth(result.value, result.interval, result.labels, origin, figures)
    return measured(GivenData(source, by_name), origin)


def _tables_for(source: ImageSource, beside: list[Path], model: Model, by: Any) -> list[Path]:
    """Lists a day's tables. One of metadata, such as cameras, counts only if it speaks of the classes."""

    def may_be_labels(path: Path) -> bool:
        table = read_label_table(path)
        header = list(map(header_key, table.table.header))
        if table.labels_are_guessed and header_key(str(by)) in header:
            return False
        if "metadata" not in path.stem.casefold() or table.table.column((*LABELS, *OF_LISTS)) is not None:
            return True
        words = {word for word in (*table.table.header, *(table.labels or ())) if not word.isdecimal()}
        return any(class_finder(model.label_space.known)(word) is not None for word in words)

    inside = label_tables_in(source) if type(source) is FileImages else []
    return [*beside, *(path for path in inside if path.is_file() and may_be_labels(path))]


def _multilabel_table(paths: list[Path]) -> Path | None:
    """A table with nothing but the images' names is not filled in yet."""
    tables = {path: read_label_table(path).table for path in paths if path.is_file()}
    return _only_one(
        [path for path, table in tables.items() if any(sum(map(bool, row.cells)) > 1 for row in table.rows)]
    )


def _only_one(filled: list[Path]) -> Path | None:
    if len(filled) > 1:
        raise InputError(f"There are labels in {listed(list(map(str, filled)))}. Keep them in one table.")
    return filled[0] if filled else None


def _labels_of_those_left(path: Path, source: ImageSource, classes: Any) -> dict[str, str]:
    table, find, images = read_label_table(path), finder_for(source), {}
    for row, name in enumerate(table.names or ()):
        with suppress(InputError):
            images[row] = find(name)
    if not images:
        raise InputError(f"{path.name} names none of the images that are left.")
    labels = table.only(list(images)).labelled(list(images.values()), classes, partly=True)
    return {str(name_or_number(source, image)): label for image, label in labels.items()}


def has_labels(path: Path) -> bool:
    try:
        table = read_label_table(path)
    except InputError:
        return False
    return bool(table.names and any(table.labels or ()))


def may_have_labels(path: Path) -> bool:
    return path.suffix.lower() in SPREADSHEETS or (is_label_table(path) and has_labels(path))


def _label_table(folder: Path, paths: list[Path], beside: list[Path]) -> Path | None:
    """A table that is not filled in yet does not count."""
    chosen = filter(is_from_choose, sorted(folder.glob("*.csv")))
    found = dict.fromkeys([*paths, *chosen])
    tables = {concern: read_label_table(concern) for concern in found if concern.is_file()}
    for path, table in tables.items():
        require_labels_in_their_column(
            table, is_for_labels=path in beside or path.stem.casefold() == "labels"
        )
    filled = _only_one([path for path, table in tables.items() if any(table.labels or ())])
    if not filled and (others := list(filter(may_have_labels, folder.glob("*[lL]abel*")))):
        raise InputError(f"{others[0]} is not read. If it has the day's labels, save it as labels.csv.")
    return filled


def _has_class_folders(source: FileImages, evaluator: Evaluator) -> bool:
    """Whether subfolders are plainly labels. Numbers may be cameras, and a lone name may be anything."""
    if asked := set(source.files.assume).intersection(OF_FOLDERS):
        return "no-classes" not in asked
    state, paths = evaluator._state, {tuple(name.split("/")[:-1]) for name in source.names}
    space = state.model.label_space
    names = space.known
    in_seed_set = np.array(space.kept or range(space.outputs))[np.flatnonzero(state.record.seed_class_mix)]
    for level in (set(pair) - {None} for pair in zip_longest(*paths)):
        classes = set(map(class_finder(names), level)).intersection(in_seed_set)
        if all(map(str.isdecimal, level)):
            is_plain = len(level) >= _FEWEST_NUMBERS and level == {names[label] for label in in_seed_set}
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


def _measured(
    evaluator: Evaluator, given: GivenData, origin: str, bit_depth: int | None, is_thinned: bool
) -> Truth | None:
    """What is left of a thinned day, or a labelled part of one, is taken for a sample of it."""
    state, task = evaluator._state, evaluator._state.task
    labelled = task.open_labelled(state.model, given)
    with_bit_depth(labelled.source, bit_depth)
    batches = (batch[1:] for batch in run_on_labelled(state.model, labelled))
    found, names, count = (
        task.figures(state.model, batches),
        task.label_names(state.model),
        len(labelled.indices),
    )
    parts = [
        task.metric.name if k is None else figure_name(task.metric.name, names[k]) for k in state.learned
    ]
    if not found.keys() >= set(parts):
        return None
    found[task.metric.name] = Measured(*np.mean([found[name] for name in parts], axis=0).tolist())
    is_sample = is_thinned or (state.model.output.independent and count < len(labelled.source))
    figures = {
        name: (value, _clopper_pearson(value, share * count) if is_sample else None)
        for name, (value, share) in found.items()
    }
    return Truth(*figures[task.metric.name], count, origin, figures)


def _clopper_pearson(share: float, images: float) -> tuple[float, float]:
    from scipy.special import betaincinv  # slow to import

    right, wrong, tail = share * images, (1 - share) * images, (1 - COVERAGE) / 2
    return (
        float(betaincinv(right, wrong + 1, tail)) if right else 0.0,
        float(betaincinv(right + 1, wrong, 1 - tail)) if wrong else 1.0,
    )
