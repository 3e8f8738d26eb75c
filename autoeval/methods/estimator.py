"""The `Estimator` type: its steps are fitted on the training sets, and measured on the validation sets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from autoeval.core.errors import InputError, listed
from autoeval.core.storage import Arrays, digest, prefixed, under
from autoeval.data.images import Indices
from autoeval.metaset.representation import check_name, checked_name_list, checked_state
from autoeval.metaset.table import Table, narrow_columns, select_label, select_rows
from autoeval.metrics.errors import rmse
from autoeval.shifts.plan import is_validation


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

        return from_regressor(name, regressor, requires)


class ImageEstimates(NamedTuple):
    """Some of a target's images, each with its predicted class and the estimate for that image alone."""

    indices: Indices
    predicted: Int[np.ndarray, " n"]
    values: Float[np.ndarray, " n"]


def fit_state(estimator: Estimator, training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
    if estimator.fit is None:
        return {}
    training, validation = (
        replace(part, columns=columns_for(estimator, part)) for part in (training, validation)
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
            available = [f"{column}/{entry}" for entry in entries.get(column, ())] or list(entries)
            raise InputError(
                f"The estimator {estimator.name} requires {name}, which the meta-set lacks. "
                f"It has {listed(available, 30)}."
            )


# Estimators from scikit-learn's regressors.
# A fitted regressor could be stored only as a pickle. So the state holds its training rows, from which it is
# fitted again.

# A regressor that is fitted again must repeat its predictions for this many rows, within this tolerance.
_CHECKED_ROWS, _TOLERANCE = 32, 1e-3


def as_estimator(given: Any) -> Any:
    """Wraps a bare regressor, under the name of its class. Anything else is returned as it is."""
    if not hasattr(given, "get_params") or isinstance(given, type):
        return given
    last = given.steps[-1][1] if hasattr(given, "steps") else given
    return from_regressor(type(last).__name__, given, ())


def from_regressor(name: str, regressor: Any, requires: Sequence[str]) -> Estimator:
    from sklearn.base import BaseEstimator, clone, is_regressor  # slow to import

    if not isinstance(regressor, BaseEstimator) or not is_regressor(regressor):
        raise InputError(f"{name} must be a scikit-learn regressor, such as Ridge(); got {regressor!r}.")
    template, fitted = clone(regressor), dict[str, Any]()

    def fitted_on(state: Arrays) -> Any:
        key = digest("", {part: state[part] for part in ("inputs", "accuracy", "seed")})
        if key not in fitted:
            unseeded = [
                parameter
                for parameter, value in template.get_params().items()
                if parameter.endswith("random_state") and value is None
            ]
            seeded = clone(template).set_params(**dict.fromkeys(unseeded, int(state["seed"])))
            fitted[key] = seeded.fit(state["inputs"].copy(), state["accuracy"].copy())
        return fitted[key]

    def first_predictions(state: Arrays) -> Float[np.ndarray, " rows"]:
        return np.ravel(fitted_on(state).predict(state["inputs"][:_CHECKED_ROWS].copy()))

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        names = requires or narrow_columns(training)
        averaged = {name: np.asarray(name.partition("/")[0] in training.by_image) for name in names}
        state = prefixed("averaged", averaged) | {"seed": np.asarray(jax.random.bits(key, (), np.uint16))}
        state |= {"inputs": _inputs(training.columns, state), "accuracy": training.accuracy}
        return state | {"check": first_predictions(state)}

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        if not np.allclose(first_predictions(state), state["check"], 0, _TOLERANCE):
            raise InputError(
                f"The regressor {name} does not repeat the predictions that it made in `fit`. Pass it with "
                "the same parameters, and use the same version of scikit-learn."
            )
        return fitted_on(state).predict(_inputs(columns, state))

    return Estimator(name, predict, fit=fit, requires=requires)


def _inputs(columns: Arrays, state: Arrays) -> Float[np.ndarray, "sets d"]:
    """Joins the columns in the order of their names, which a file keeps too."""
    chosen = sorted(under("averaged", state).items())
    parts = [columns[name].mean(axis=1) if is_averaged else columns[name] for name, is_averaged in chosen]
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1, dtype=np.float64)


_FEWEST_TRAINING_SETS = 2


def fit_states(
    estimators: Sequence[Estimator], table: Table, key: PRNGKeyArray
) -> tuple[dict[str, Arrays], dict[str, float]]:
    """Fits the estimators, and returns their states and their validation RMSEs.

    All get the same random key, so adding an estimator changes no other.
    """
    held_out = np.asarray(is_validation(table.numbers))
    training, validation = select_rows(table, ~held_out), select_rows(table, held_out)
    states, errors = {}, {}
    for estimator in estimators:
        state = states[estimator.name] = fit_state(estimator, training, validation, key)
        errors[estimator.name] = rmse(predict(estimator, validation, state), validation.accuracy)
    return states, errors


def tables_to_learn(table: Table) -> dict[int | None, Table]:
    """Returns a table for each label that enough sets have.

    A metric that is not by class gives a single table, under None.
    """
    labels = [None] if table.accuracy.ndim == 1 else range(table.accuracy.shape[1])
    tables = {label: sets_with_label(table, label) for label in labels}
    if learnable := {label: of_label for label, of_label in tables.items() if _can_be_learned(of_label)}:
        return learnable
    raise InputError("No label is in enough sample sets to learn from. Give more annotated images, or sets.")


def sets_with_label(table: Table, label: int | None) -> Table:
    """The label's part of the table, without the sets on which its metric is undefined."""
    table = select_label(table, label)
    defined = ~np.isnan(table.accuracy)
    return table if defined.all() else select_rows(table, defined)


def overall_errors(errors: Sequence[dict[str, float]]) -> dict[str, float]:
    """Combines the per-label RMSEs into one RMSE for each estimator that has them all."""
    return {
        name: float(np.sqrt(np.mean([error[name] ** 2 for error in errors])))
        for name in errors[0]
        if all(name in of_label for of_label in errors)
    }


def _can_be_learned(table: Table) -> bool:
    validation = np.asarray(is_validation(table.numbers))
    return bool(validation.any() and np.sum(~validation) >= _FEWEST_TRAINING_SETS)
