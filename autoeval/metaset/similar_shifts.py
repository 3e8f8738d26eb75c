"""Names the shifts that explain how a target's appearance differs from that of the clean images."""

import numpy as np
from jaxtyping import Float

_MOST_SHIFTS = 3

# A shift is named if it explains this share of the target's squared change.
_SMALLEST_SHARE = 0.2

# Ridge terms. They damp the effects of rare shifts, and the weight of measures with almost no residual.
_EFFECT_RIDGE, _SCATTER_RIDGE = 3.0, 0.5


def explaining_shifts(
    change: Float[np.ndarray, " measures"],
    changes: Float[np.ndarray, "sets measures"],
    shifts: list[list[str]],
) -> list[str]:
    """Returns up to three shifts whose effects add up to the target's `change` in appearance.

    Each set mixes several shifts, so a regression on the sets' `changes` first separates the effects. The
    shifts are then chosen greedily.
    """
    from scipy.optimize import nnls  # slow to import, and only reports need it

    names = sorted({shift for each in shifts for shift in each})
    if not names:
        return []
    has_shift = np.array([[name in each for name in names] for each in shifts], float)
    effects = np.linalg.solve(
        has_shift.T @ has_shift + _EFFECT_RIDGE * np.eye(len(names)), has_shift.T @ changes
    )
    scatter = np.cov((changes - has_shift @ effects).T) + _SCATTER_RIDGE * np.eye(len(change))
    whitening = np.linalg.inv(np.linalg.cholesky(scatter))
    effects, change = effects @ whitening.T, whitening @ change

    chosen: list[int] = []
    residual = total = change @ change
    for _ in range(_MOST_SHIFTS):
        residual_with = [nnls(effects[[*chosen, index]].T, change)[1] ** 2 for index in range(len(names))]
        best = int(np.argmin(residual_with))
        if residual - residual_with[best] <= _SMALLEST_SHARE * total:
            break
        chosen, residual = [*chosen, best], residual_with[best]
    return [names[index] for index in chosen]
