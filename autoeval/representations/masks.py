"""A segmenter's representations: what its own probabilities say of each label."""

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

# Beyond these log-odds, a probability was zero.
_SUREST = 100.0

# Calibrated log-odds, between which pixels are counted.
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
    """In a large seed set, `labels` and `pixels` are a coarser grid, but `value` is from all pixels.

    Attributes:
        scored: The index of each class but the background.
    """

    scored: Int[np.ndarray, " labels"]

    @cached_property
    def temperatures(self) -> Float[np.ndarray, " labels"]:
        """For each label, the one at which the soft Dice is the true one."""
        odds, claimed = jax.device_get(jax.jit(_odds)(self.seed.pixels, self.scored))
        found = [_matching(odds[:, at], claimed[:, at], dice) for at, dice in enumerate(self.value)]
        return np.array(found, np.float32)


def _matching(odds: Float[np.ndarray, "n h w"], claimed: Bool[np.ndarray, "n h w"], dice: float) -> float:
    from scipy.optimize import minimize_scalar  # slow to import, and only `fit` needs them
    from scipy.special import expit

    def miss(log_temperature: float) -> float:
        chances = expit(odds / np.float32(np.exp(log_temperature)))
        sums = claimed.sum(), chances[claimed].sum(dtype=float), chances.sum(dtype=float)
        return float(soft_dice(np.array(sums)) - dice) ** 2

    if np.isnan(dice) or not claimed.any():
        return 1.0
    return float(np.exp(minimize_scalar(miss, bounds=_LOG_TEMPERATURES, method="bounded").x))


def soft_dice(sums: Float[np.ndarray, "*shape 3"]) -> Float[np.ndarray, "*shape"]:
    """From the predicted area, the probability within it and that everywhere. It is 0 with no prediction."""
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
    # The best class's probability may round to 1, so its rest is summed.
    rest = jnp.where(best, 0, jnp.exp(maps)).sum(axis=1, keepdims=True)
    own, claimed = maps[:, scored], best[:, scored]
    return jnp.clip(own - jnp.log(jnp.where(claimed, rest, 1 - jnp.exp(own))), -_SUREST, _SUREST), claimed


def _sums(outputs: Outputs, state: Any) -> Float[Array, "b labels 3"]:
    assert outputs.pixels is not None
    odds, claimed = _odds(outputs.pixels, state["scored"])
    chances = jax.nn.sigmoid(odds / state["temperatures"][:, None, None])
    return _shares(claimed, chances * claimed, chances)


def _shares(*layers: Array) -> Float[Array, "b labels layers"]:
    return jnp.stack([each.mean(axis=(2, 3), dtype=jnp.float32) for each in layers], axis=2)


def _signals(outputs: Outputs, state: Any) -> Float[Array, "b labels signals"]:
    """Shares of the image, so that a set's are its images' means."""
    assert outputs.pixels is not None
    odds, claimed = _odds(outputs.pixels, state["scored"])
    odds /= state["temperatures"][:, None, None]
    framed = jnp.pad(claimed, ((0, 0), (0, 0), (1, 1), (1, 1)), mode="edge").astype(jnp.int8)
    height, width = claimed.shape[2:]
    around = sum(framed[..., y : y + height, x : x + width] for y in range(3) for x in range(3))
    shape = (
        claimed & (around <= 2),
        claimed & (around <= 4),
        claimed & (around < 9),
        ~claimed & (around > 0),
    )
    chances = jax.nn.sigmoid(odds)
    far = chances * (around == 0)
    return _shares(claimed, chances * claimed, chances, *(odds > each for each in _LEVELS), *shape, far)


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
