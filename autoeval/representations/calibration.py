"""What confidence scores learn from the labelled seed set: a temperature and thresholds."""

import numpy as np
from jaxtyping import Float, Int

# Logarithms of the temperature over the logits' spread. Without errors, the likelihood has no maximum.
_LOG_TEMPERATURES = (-4.0, 5.0)


def fit_temperature(logits: Float[np.ndarray, "n k"], labels: Int[np.ndarray, " n"]) -> float:
    """The divisor of the logits that makes the labels most likely."""
    from scipy.optimize import minimize_scalar  # slow to import, and only `fit` needs it

    centred = logits - logits.max(axis=1, keepdims=True)
    spread = float(centred.std(axis=1).mean()) or 1.0
    true = float(centred[np.arange(len(labels)), labels].mean(dtype=np.float64))

    def loss(log_temperature: float) -> float:
        temperature = spread * float(np.exp(log_temperature))
        totals = np.exp(centred / temperature).sum(axis=1, dtype=np.float64)
        return float(np.log(totals).mean()) - true / temperature

    return spread * float(np.exp(minimize_scalar(loss, bounds=_LOG_TEMPERATURES, method="bounded").x))


def threshold_for(scores: Float[np.ndarray, " n"], share: float) -> np.float32:
    """The value that this share of the scores reaches: midway between two, so that rounding moves none."""
    ordered = np.sort(np.asarray(scores, np.float64))
    margin = 1e-4 * (1 + np.abs(ordered).max())
    padded = np.concatenate([[ordered[0] - margin], ordered, [ordered[-1] + margin]])
    below = round((1 - share) * len(ordered))
    return np.float32((padded[below] + padded[below + 1]) / 2)
