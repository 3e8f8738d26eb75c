"""What an estimator is."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays
from autoeval.metaset.table import Table
from autoeval.representations.base import check_name


@dataclass(frozen=True)
class Estimator:
    """Accuracy from representations: `predict(columns, state)` gives one value for each row.

    fit: makes `state`, a dict of arrays, as `fit(training, validation, key)` from two `Table`s.
    version: raise it when `predict` changes, so that a stored evaluator refuses the new form.
    """

    name: str
    predict: Callable[[Arrays, Arrays], Any]
    _: KW_ONLY
    fit: Callable[[Table, Table, PRNGKeyArray], Any] | None = None
    version: int = 1

    def __post_init__(self) -> None:
        check_name(self.name)


def predict_accuracy(estimator: Estimator, columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
    sets = len(next(iter(columns.values())))
    values = np.asarray(estimator.predict(columns, state), np.float64)
    if values.size != sets or not np.isfinite(values).all():
        raise InputError(f"The estimator {estimator.name} must give one finite value for each set.")
    return values.reshape(sets).clip(0, 1)
