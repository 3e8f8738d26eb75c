"""Opens a stored meta-set, so that new estimators can be tried on it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from autoeval.core.errors import InputError
from autoeval.core.storage import PathLike
from autoeval.metaset.store import read_store
from autoeval.metaset.table import Table, merged, select_rows
from autoeval.methods.estimator import Estimator, fit_estimators, overall_errors, tables_to_learn
from autoeval.shifts.plan import is_validation
from autoeval.tasks.task import check_names, own_methods


@dataclass(frozen=True, eq=False)
class MetaSet:
    """The sample sets that `fit` stored in a folder. Get one from `load_metaset`.

    Attributes:
        table: Every stored set, including the unshifted ones, with every column.
        settings: The `recipe`, `seed` and `set_size`, as in `Evaluator.settings`.
    """

    table: Table = field(repr=False)
    settings: dict[str, Any]

    def validation_rmse(self, estimators: Sequence[Estimator | Any]) -> dict[str, float]:
        """Fits estimators on the training sets as `fit` would, and measures them on the validation sets.

        Args:
            estimators: The estimators to try, or scikit-learn regressors.

        Returns:
            Each estimator's RMSE on the validation sets, by name.
        """
        check_names(methods := own_methods((), estimators))
        if not np.any(is_validation(self.table.numbers)):
            raise InputError("The meta-set has no validation set yet. Run the fit again to finish it.")
        tables, key = tables_to_learn(self.table).values(), jax.random.key(self.settings["seed"])
        return overall_errors([fit_estimators(methods.estimators, table, key)[1] for table in tables])

    def to_pandas(self) -> Any:
        """Returns a `DataFrame` with a row for each set: its role, its accuracy and its summaries.

        Rows by image are averaged. Representations with over 64 numbers are left out, and are in `table`.
        """
        frame = self.table.to_pandas()
        frame.attrs["settings"] = self.settings
        return frame

    def to_latex(self) -> str:
        """Returns a table for LaTeX's booktabs: each summary's range, and how it follows accuracy."""
        return select_rows(self.table, self.table.numbers >= 0).to_latex()


def load_metaset(folder: PathLike) -> MetaSet:
    """Opens a stored meta-set, to try estimators on. It needs neither the model nor the images.

    Args:
        folder: The `metaset` folder of `fit`, or the `OUT.metaset` folder of `autoeval fit`.

    Returns:
        The stored sets and their settings.
    """
    shared, pieces = read_store(Path(folder))
    if not pieces:
        raise InputError(f"The meta-set in {folder} has no sets yet. Run the fit again to finish it.")
    return MetaSet(merged(pieces), shared["settings"])
