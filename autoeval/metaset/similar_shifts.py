"""Names the shifts that explain how a target's look differs from the clean one."""

import numpy as np
from jaxtyping import Float

_MOST_SHIFTS = 3

# A shift is named if it explains this share of the target's squared change.
_SMALLEST_SHARE = 0.2

# They temper the effects of rare shifts, and the weight of measures that the shifts explain almost wholly.
_EFFECT_RIDGE, _SCATTER_RIDGE = 3.0, 0.5


def explaining_shifts(
    change: Float[np.ndarray, " measures"],
    changes: Float[np.ndarray, "sets measures"],
    shifts: list[list[str]],
) -> list[str]:
    """Sets mix several shifts, so a regression parts their effects. The target's are then chosen greedily."""
    from scipy.optimize import nnls  # slow to import, and only reports need it

    names = sorted({shift for each in shifts for shift in each})
    if not names:
        return []
    has = np.array([[name in each for name in names] for each in shifts], float)
    effects = np.linalg.solve(has.T @ has + _EFFECT_RIDGE * np.eye(len(names)), has.T @ changes)
    scatter = np.cov((changes - has @ effects).T) + _SCATTER_RIDGE * np.eye(len(change))
    whitening = np.linalg.inv(np.linalg.cholesky(scatter))
    effects, change = effects @ whitening.T, whitening @ change

    chosen: list[int] = []
    left = whole = change @ change
    for _ in range(_MOST_SHIFTS):
        left_with = [nnls(effects[[*chosen, index]].T, change)[1] ** 2 for index in range(len(names))]
        best = int(np.argmin(left_with))
        if left - left_with[best] <= _SMALLEST_SHARE * whole:
            break
        chosen, left = [*chosen, best], left_with[best]
    return [names[index] for index in chosen]
