"""The `Estimator` type, and functions that call its steps and check what they return."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from autoeval.core.errors import InputError, listed
from autoeval.core.storage import Arrays
from autoeval.metaset.table import Table
from autoeval.representations.base import check_name, checked_name_list, checked_state


@dataclass(frozen=True)
class Estimator:
    """Estimates accuracy from representations. For a segmenter, it is fitted once for each label's Dice.

    Attributes:
        name: The estimator's name in `Estimate.by_method` and in tables.
        predict: `predict(columns, state)` returns one estimate for each set. `columns` is a dict with an
            array for each representation, which has one row for each set. Estimates are clipped to [0, 1].
        fit: `fit(training, validation, key)` returns `state`, a dict of arrays. It gets two tables, each with
            `accuracy` and `columns`, and a JAX random key. Without it, `state` is empty.
        version: Increase it when `predict` changes, so that a stored evaluator refuses the changed code.
        requires: The columns that the estimator reads. `autoeval.fit` checks that they exist before any long
            work. A name like "signals/confidence" picks one entry of a representation, and adds it to
            `columns` with a last axis of size 1.
        by_image: `by_image(columns, state)` returns an estimate for each image, as a sets x images array.
            Reports use it to pick the likeliest errors.
        error_scale: `error_scale(columns, state)` returns a positive number for each set, in proportion to
            which the estimator's errors grow. The interval's width follows it, and by default follows
            sqrt(p (1 - p)) at the estimate p.
    """

    name: str
    predict: Callable[[Arrays, Arrays], Any]
    _: KW_ONLY
    fit: Callable[[Table, Table, PRNGKeyArray], Any] | None = None
    version: int = 1
    requires: Sequence[str] = ()
    by_image: Callable[[Arrays, Arrays], Any] | None = None
    error_scale: Callable[[Arrays, Arrays], Any] | None = None

    def __post_init__(self) -> None:
        check_name(self.name)
        object.__setattr__(self, "requires", checked_name_list("requires", self.requires))

    @staticmethod
    def from_sklearn(name: str, regressor: Any, requires: Sequence[str] = ()) -> "Estimator":
        """Makes an estimator from a scikit-learn regressor or pipeline, which is cloned and left as it is.

        Nothing is pickled. An evaluator stores the regressor's training rows, and fits it again after `load`.

        Args:
            name: The estimator's name.
            regressor: The regressor. Any `random_state` that is None gets the fit's seed.
            requires: The columns that are its inputs. Those with a row for each image are averaged. By
                default, every column with at most 64 numbers for a set.

        Returns:
            The estimator.
        """
        from autoeval.estimators.regressors import from_regressor  # avoids a circular import

        return from_regressor(name, regressor, requires)


def fit_state(estimator: Estimator, training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
    if estimator.fit is None:
        return {}
    training, validation = (
        replace(each, columns=columns_for(estimator, each)) for each in (training, validation)
    )
    return checked_state(estimator.fit(training, validation, key), estimator.name)


def predict(estimator: Estimator, table: Table, state: Arrays) -> Float[np.ndarray, " sets"]:
    values = np.asarray(estimator.predict(columns_for(estimator, table), state), np.float64)
    if values.size != len(table) or not np.isfinite(values).all():
        raise InputError(f"The estimator {estimator.name} must give one finite value for each set.")
    return values.reshape(len(table)).clip(0, 1)


def columns_for(estimator: Estimator, table: Table) -> Arrays:
    """Returns the table's columns, plus a column for each "NAME/ENTRY" that the estimator requires."""
    check_requirements(estimator, {name: table.entries.get(name, ()) for name in table.columns})
    columns = dict(table.columns)
    for name in estimator.requires:
        column, _, entry = name.partition("/")
        if entry:
            place = table.entries[column].index(entry)
            columns[name] = table.columns[column][..., place : place + 1]
    return columns


def check_requirements(estimator: Estimator, entries: Mapping[str, Sequence[str]]) -> None:
    """Raises `InputError` if a required column is missing. `entries` maps each column to its entries."""
    for name in estimator.requires:
        column, _, entry = name.partition("/")
        if column not in entries or (entry and entry not in entries[column]):
            available = [f"{column}/{each}" for each in entries.get(column, ())] or list(entries)
            raise InputError(
                f"The estimator {estimator.name} requires {name}, which the meta-set lacks. "
                f"It has {listed(available, 30)}."
            )
