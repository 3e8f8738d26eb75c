"""What confidence scores learn from the labelled seed set: a temperature and thresholds."""

import numpy as np
from jaxtyping import Array, Float, Int

# Bounds on log(temperature / the logits' spread). If the model makes no errors, the likelihood has no
# maximum.
_LOG_TEMPERATURES = (-4.0, 5.0)

# Scores with a smaller relative difference count as tied, since they differ only by rounding.
_TIE = 1e-6


def fit_temperature(logits: Float[np.ndarray, "n k"], labels: Int[np.ndarray, " n"]) -> float:
    """Temperature scaling: finds the divisor of the logits that maximises the labels' likelihood."""
    from scipy.optimize import minimize_scalar  # slow to import, and only `fit` needs it

    centred = logits - logits.max(axis=1, keepdims=True)
    spread = float(centred.std(axis=1).mean()) or 1.0
    true = float(centred[np.arange(len(labels)), labels].mean(dtype=np.float64))

    def loss(log_temperature: float) -> float:
        temperature = spread * float(np.exp(log_temperature))
        totals = np.exp(centred / temperature).sum(axis=1, dtype=np.float64)
        return float(np.log(totals).mean()) - true / temperature

    return spread * float(np.exp(minimize_scalar(loss, bounds=_LOG_TEMPERATURES, method="bounded").x))


def threshold_for(scores: Float[np.ndarray, " n"], share: float) -> Float[np.ndarray, "3"]:
    """Finds the threshold that `share` of the scores pass, as (low, high, credit).

    A score above `high` passes fully, and one between `low` and `high` counts as `credit`. The two limits
    differ only around tied scores. Each lies midway between two scores, so rounding moves no score across.
    """
    ordered = np.sort(np.asarray(scores, np.float64))
    margin = 1e-4 * (1 + np.abs(ordered).max())
    padded = np.concatenate([[ordered[0] - margin], ordered, [ordered[-1] + margin]])
    gaps = np.flatnonzero(np.diff(padded) > _TIE * np.abs(padded[1:]))
    below = round((1 - share) * len(ordered))
    low, high = gaps[gaps <= below].max(), gaps[gaps >= below].min()
    credit = (high - below) / max(high - low, 1)
    return np.array([padded[low : low + 2].mean(), padded[high : high + 2].mean(), credit], np.float32)


def passes(scores: Float[Array, " n"], threshold: Float[Array, "3"]) -> Float[Array, " n"]:
    """Returns how far each score passes a threshold from `threshold_for`: 0, 1, or the credit for a tie."""
    return (scores >= threshold[1]) + threshold[2] * ((threshold[0] <= scores) & (scores < threshold[1]))
