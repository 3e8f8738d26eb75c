"""Names the shifts that explain how a target's appearance differs from that of the clean images."""

import numpy as np
from jaxtyping import Float

_MOST_SHIFTS = 3

# A shift is named if it explains this share of the target's squared change.
_SMALLEST_SHARE = 0.2

# A match is clear if one shift, or several, explain this share of the change, and none is much stronger than
# it is in the sample sets. Unless it is nearly exact, no other shift may come within the margin.
_CLEAR_FOR_ONE, _CLEAR_FOR_SEVERAL, _STRONGEST = 0.7, 0.85, 3.5
_NEARLY_EXACT, _MARGIN = 0.9, 0.08

# Ridge terms. They damp the effects of rare shifts, and the weight of measures with almost no residual.
_EFFECT_RIDGE, _SCATTER_RIDGE = 3.0, 0.5


def explaining_shifts(
    change: Float[np.ndarray, " measures"],
    changes: Float[np.ndarray, "sets measures"],
    shifts: list[list[str]],
) -> list[str]:
    """Returns up to three shifts whose effects add up to the target's `change` in appearance.

    Each set mixes several shifts, so a regression on the sets' `changes` first separates the effects. The
    shifts are then chosen greedily, and none is returned unless the match is clear.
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

    def explained(indices: list[int]) -> float:
        return 1 - nnls(effects[indices].T, change)[1] ** 2 / (change @ change + 1e-12)

    chosen, share = list[int](), 0.0
    for _ in range(_MOST_SHIFTS):
        share_with = [explained([*chosen, index]) for index in range(len(names))]
        best = int(np.argmax(share_with))
        if share_with[best] - share <= _SMALLEST_SHARE:
            break
        chosen, share = [*chosen, best], share_with[best]
    if share < (_CLEAR_FOR_SEVERAL if len(chosen) > 1 else _CLEAR_FOR_ONE):
        return []
    rivals = (
        explained([other if each == replaced else each for each in chosen])
        for replaced in chosen
        for other in range(len(names))
        if other not in chosen
    )
    stands_out = share >= _NEARLY_EXACT or max(rivals, default=0) < share - _MARGIN
    is_plausible = nnls(effects[chosen].T, change)[0].max() <= _STRONGEST
    return [names[index] for index in chosen] if stands_out and is_plausible else []
