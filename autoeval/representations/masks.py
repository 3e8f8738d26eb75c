"""A segmenter's representations: statistics of its predicted probabilities for each label."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from autoeval.core.storage import Arrays
from autoeval.models.outputs import Outputs
from autoeval.representations.base import Clean, Representation

_LOG_TEMPERATURES = (-4.0, 5.0)

# Log-odds are clipped to this, since a probability of zero makes them infinite.
_MAX_LOG_ODDS = 100.0

# One signal for each level: the share of pixels whose calibrated log-odds exceed it.
_LEVELS = (-4.0, -2.0, -1.0, 1.0, 2.0, 4.0)

_SUM_NAMES = ("predicted area", "probability in the prediction", "probability")
# Stored evaluators and meta-sets hold the signals in this order.
_SIGNAL_NAMES = (
    *_SUM_NAMES,
    *(f"log-odds above {level:g}" for level in _LEVELS),
    *("specks", "thin parts", "inner edge", "outer edge", "probability far from the prediction"),
)
PREDICTED_AREA, _PROBABILITY_INSIDE, _PROBABILITY = map(_SIGNAL_NAMES.index, _SUM_NAMES)


@dataclass(frozen=True, kw_only=True)
class CleanMasks(Clean):
    """A segmenter's outputs on unshifted data.

    For a large seed set, `labels` and `pixels` are subsampled to a coarser grid. `value` uses every pixel.

    Attributes:
        scored: The indices of all classes but the background.
    """

    scored: Int[np.ndarray, " labels"]

    @cached_property
    def temperatures(self) -> Float[np.ndarray, " labels"]:
        """For each label, the temperature at which the seed set's soft Dice equals its true Dice."""
        odds, predicted = jax.device_get(jax.jit(_odds)(self.seed.pixels, self.scored))
        temperatures = [
            _temperature_for_dice(odds[:, at], predicted[:, at], dice) for at, dice in enumerate(self.value)
        ]
        return np.array(temperatures, np.float32)


def _temperature_for_dice(
    odds: Float[np.ndarray, "n h w"], predicted: Bool[np.ndarray, "n h w"], dice: float
) -> float:
    from scipy.optimize import minimize_scalar  # slow to import, and only `fit` needs them
    from scipy.special import expit

    def miss(log_temperature: float) -> float:
        chances = expit(odds / np.float32(np.exp(log_temperature)))
        sums = predicted.sum(), chances[predicted].sum(dtype=float), chances.sum(dtype=float)
        return float(soft_dice(np.array(sums)) - dice) ** 2

    if np.isnan(dice) or not predicted.any():
        return 1.0
    return float(np.exp(minimize_scalar(miss, bounds=_LOG_TEMPERATURES, method="bounded").x))


def soft_dice(sums: Float[np.ndarray, "*shape 3"]) -> Float[np.ndarray, "*shape"]:
    """The Dice of the prediction, with the model's probabilities in place of the annotation.

    `sums` holds the predicted area, the probability summed over that area, and the probability summed over
    the whole image. The result is 0 if nothing is predicted.
    """
    return (
        2
        * sums[..., _PROBABILITY_INSIDE]
        / np.maximum(sums[..., PREDICTED_AREA] + sums[..., _PROBABILITY], 1e-30)
    )


def _odds(
    pixels: Float[Array, "b h w k"], scored: Int[Array, " labels"]
) -> tuple[Float[Array, "b labels h w"], Bool[Array, "b labels h w"]]:
    """Each label's log-odds against all other classes, and where it is predicted."""
    maps = pixels.transpose(0, 3, 1, 2)
    best = maps.argmax(axis=1, keepdims=True) == jnp.arange(maps.shape[1])[:, None, None]
    # The top class's probability may round to 1, so 1 - p is computed as the sum of the other classes.
    rest = jnp.where(best, 0, jnp.exp(maps)).sum(axis=1, keepdims=True)
    log_p, predicted = maps[:, scored], best[:, scored]
    return jnp.clip(
        log_p - jnp.log(jnp.where(predicted, rest, 1 - jnp.exp(log_p))), -_MAX_LOG_ODDS, _MAX_LOG_ODDS
    ), predicted


def _sums(outputs: Outputs, state: Any) -> Float[Array, "b labels 3"]:
    assert outputs.pixels is not None
    odds, predicted = _odds(outputs.pixels, state["scored"])
    chances = jax.nn.sigmoid(odds / state["temperatures"][:, None, None])
    return _shares(predicted, chances * predicted, chances)


def _shares(*layers: Array) -> Float[Array, "b labels layers"]:
    return jnp.stack([each.mean(axis=(2, 3), dtype=jnp.float32) for each in layers], axis=2)


def _signals(outputs: Outputs, state: Any) -> Float[Array, "b labels signals"]:
    """Computes the signals in `_SIGNAL_NAMES`. Each is a share of the image, so a set's is a plain mean."""
    assert outputs.pixels is not None
    odds, predicted = _odds(outputs.pixels, state["scored"])
    odds /= state["temperatures"][:, None, None]
    framed = jnp.pad(predicted, ((0, 0), (0, 0), (1, 1), (1, 1)), mode="edge").astype(jnp.int8)
    height, width = predicted.shape[2:]
    neighbours = sum(framed[..., y : y + height, x : x + width] for y in range(3) for x in range(3))
    shape = (
        predicted & (neighbours <= 2),
        predicted & (neighbours <= 4),
        predicted & (neighbours < 9),
        ~predicted & (neighbours > 0),
    )
    chances = jax.nn.sigmoid(odds)
    far = chances * (neighbours == 0)
    return _shares(predicted, chances * predicted, chances, *(odds > each for each in _LEVELS), *shape, far)


def _calibrated(clean: Any) -> Arrays:
    return {"scored": clean.scored, "temperatures": clean.temperatures}


def _uncalibrated(clean: Any) -> Arrays:
    return {"scored": clean.scored, "temperatures": np.ones(len(clean.scored), np.float32)}


SOFT_DICE, CALIBRATED_SOFT_DICE = (
    Representation(
        name, _sums, reduce="mean", fit=fit, finish=lambda sums, state: soft_dice(sums), label_axis=0
    )
    for name, fit in (("soft_dice", _uncalibrated), ("calibrated_soft_dice", _calibrated))
)
MASK_SIGNALS = Representation(
    "mask_signals",
    _signals,
    reduce="mean",
    fit=_calibrated,
    entries=_SIGNAL_NAMES,
    by_image=True,
    label_axis=1,
)
