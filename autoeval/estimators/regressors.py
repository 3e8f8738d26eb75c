"""Estimators from scikit-learn's regressors.

A fitted regressor could be stored only as a pickle. So the state holds its training rows, from which it is
fitted again.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays, digest, prefixed, under
from autoeval.estimators.base import Estimator
from autoeval.metaset.table import Table, narrow_columns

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
        averaged = {each: np.asarray(each.partition("/")[0] in training.by_image) for each in names}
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
    return np.concatenate([each.reshape(len(each), -1) for each in parts], axis=1, dtype=np.float64)
