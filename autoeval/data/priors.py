"""A target's class prior, as users give it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from autoeval.core.defaults import ESTIMATE
from autoeval.core.errors import InputError
from autoeval.data.labels import checked_labels, class_indices


def asks_to_estimate(prior: Any) -> bool:
    return isinstance(prior, str) and prior == ESTIMATE


def given_prior(
    prior: Any, seed_mix: Float[np.ndarray, " k"], names: Sequence[str] | None
) -> Float[np.ndarray, " k"]:
    """Returns the user's class shares if `prior` holds any, and otherwise the seed set's."""
    if prior is None or asks_to_estimate(prior):
        return seed_mix
    return checked_prior(prior, len(seed_mix), names)


def named_shares(shares: Float[np.ndarray, " k"], names: Sequence[str] | None) -> dict[str, float]:
    return dict(zip(names or map(str, range(len(shares))), shares.tolist(), strict=True))


def checked_prior(prior: Any, classes: int, names: Sequence[str] | None) -> Float[np.ndarray, " k"]:
    """Returns class shares that sum to 1.

    `prior` is a weight for each logit, or a dict from classes to weights. A class that the dict lacks gets 0.
    """
    try:
        weights = np.array(list(prior.values()) if isinstance(prior, Mapping) else prior, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f'The class prior must be "{ESTIMATE}", a list of numbers, or a dict from classes to numbers.'
        ) from error
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise InputError("The class prior's weights must be finite, not negative, and not all zero.")
    if isinstance(prior, Mapping) and weights.ndim == 1:
        indices = class_indices(checked_labels(list(prior), len(prior)), classes, names)
        weights = np.bincount(indices, weights, classes).astype(np.float64)
    if weights.shape != (classes,):
        raise InputError(
            f"The class prior must have a weight for each of {classes} classes; got {weights.size}."
        )
    return (weights / weights.sum()).astype(np.float32)
