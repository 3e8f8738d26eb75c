"""Linear regression from one representation to accuracy."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from autoeval.core.storage import Arrays
from autoeval.estimators.base import Estimator
from autoeval.metaset.table import Table
from autoeval.metrics.error import rmse

# Ridge penalties on standardised inputs. Each is multiplied by the number of training sets.
_PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)


def linear(name: str, representation: str, by_image: bool = False) -> Estimator:
    """Makes a linear regression: least squares on one number, or ridge on a vector, tuned by validation.

    A representation that is `by_image` is averaged over the set first.
    """

    def rows(columns: Arrays) -> Float[np.ndarray, "sets d"]:
        column = columns[representation].mean(axis=1) if by_image else columns[representation]
        return column.reshape(len(column), -1).astype(np.float64)

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        return rows(columns) @ state["weights"] + state["intercept"]

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        inputs = rows(training.columns)
        candidates = _ridge_path(inputs, training.accuracy, (0.0,) if inputs.shape[1] == 1 else _PENALTIES)
        return min(
            candidates, key=lambda state: rmse(predict(validation.columns, state), validation.accuracy)
        )

    return Estimator(name, predict, fit=fit, requires=[representation])


def standardisation(rows: Float[np.ndarray, "sets d"]) -> tuple[Float[np.ndarray, " d"], ...]:
    """Returns each column's centre and scale. A column that varies only by rounding is not magnified."""
    centre, spread = rows.mean(axis=0, dtype=np.float64), rows.std(axis=0, dtype=np.float64)
    return centre, np.where(spread > 1e-6 * np.abs(centre) + 1e-12, spread, np.maximum(np.abs(centre), 1))


def _ridge_path(
    inputs: Float[np.ndarray, "sets d"], accuracy: Float[np.ndarray, " sets"], penalties: Sequence[float]
) -> list[Arrays]:
    centre, scale = standardisation(inputs)
    left, singular, right = np.linalg.svd((inputs - centre) / scale, full_matrices=False)
    projected = left.T @ (accuracy - accuracy.mean())
    states = []
    for penalty in penalties:
        gain = singular / (singular**2 + len(inputs) * max(penalty, 1e-9))
        weights = right.T @ (gain * projected) / scale
        states.append({"weights": weights, "intercept": np.asarray(accuracy.mean() - centre @ weights)})
    return states
