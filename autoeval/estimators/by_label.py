"""A segmenter's meta-set as one table for each label, which is what estimators take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays, under
from autoeval.metaset.table import Table, select_rows
from autoeval.representations.masks import CALIBRATED_SOFT_DICE, MASK_SIGNALS, SOFT_DICE
from autoeval.shifts.plan import is_validation

_FEWEST_TRAINING_SETS = 2


class Lesson(NamedTuple):
    """A label's Dice on the seed set, its interval's `reach` and `scatter`, and the seed set's subjects."""

    seed_dice: float
    reach: float
    scatter: float
    subjects: float


def lessons_in(labels: Arrays) -> dict[int, Lesson]:
    """By number, for the labels that were learned."""
    numbers = sorted({int(name.partition("/")[0]) for name in labels})
    return {at: Lesson(**{k: v.item() for k, v in under(str(at), labels).items()}) for at in numbers}


def label_columns(columns: Arrays, label: int) -> Arrays:
    """`label` counts among those that are scored. Columns that are not by label serve all."""
    own = {each.name: columns[each.name][:, label, None] for each in (SOFT_DICE, CALIBRATED_SOFT_DICE)}
    return columns | own | {MASK_SIGNALS.name: columns[MASK_SIGNALS.name][:, :, label]}


def label_table(table: Table, label: int) -> Table:
    """Without the sets that lack the label."""
    assert table.hits is not None
    dice = table.accuracy[:, label]
    whole = Table(table.numbers, dice, label_columns(table.columns, label), table.hits[:, :, label])
    return select_rows(whole, ~np.isnan(dice))


def mean_over_labels(table: Table) -> Float[np.ndarray, " sets"]:
    """A classifier's accuracies as they are."""
    return np.ma.masked_invalid(table.accuracy.reshape(len(table), -1)).mean(axis=1).filled(np.nan)


def label_tables(table: Table) -> dict[int, Table]:
    """For the labels that can be learned."""
    tables = {label: label_table(table, label) for label in range(table.accuracy.shape[1])}
    if found := {label: own for label, own in tables.items() if _can_be_learned(own)}:
        return found
    raise InputError("No label is in enough sample sets to learn from. Give more annotated images, or sets.")


def overall_errors(errors: Sequence[dict[str, float]]) -> dict[str, float]:
    """From each label's RMSE by estimator."""
    return {name: float(np.sqrt(np.mean([each[name] ** 2 for each in errors]))) for name in errors[0]}


def _can_be_learned(table: Table) -> bool:
    validation = np.asarray(is_validation(table.numbers))
    return bool(validation.any() and np.sum(~validation) >= _FEWEST_TRAINING_SETS)
