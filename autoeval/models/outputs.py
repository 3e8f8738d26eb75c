"""A model's outputs, in the one form that the rest of the library reads."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from autoeval.core.defaults import Layout, Returns
from autoeval.core.errors import InputError, listed
from autoeval.core.storage import Arrays, under
from autoeval.data.preprocessing import Preprocessing


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Outputs:
    """A model's float32 outputs for some images.

    Attributes:
        logits: The logits. For a segmenter, the logarithm of each class's mean probability over the image.
        features: The model's features. If it returns none, they are derived from its scores.
        others: The logits of each other model under its name, and its features under `NAME_features`.
        pixels: A segmenter's log-probabilities.
    """

    logits: Float[Array, "n k"]
    features: Float[Array, "n d"]
    others: dict[str, Float[Array, "n ..."]] = field(default_factory=dict)
    pixels: Float[Array, "n h w k"] | None = None


@dataclass(frozen=True)
class OutputFormat(ABC):
    """How to read what a model returns.

    Attributes:
        probabilities: Whether its scores are probabilities, and not logits.
        layout: Whether maps have their channels first or last. If None, their shape decides.
    """

    largest_batch: ClassVar[int | None] = None

    probabilities: bool = False
    layout: Layout | None = None

    @abstractmethod
    def read(self, scores: Any, features: Any | None, preprocessing: Preprocessing) -> Outputs:
        """Converts a batch's scores and features to `Outputs`. It runs under `jit`."""

    @abstractmethod
    def inferred_from(
        self, scores: np.ndarray, preprocessing: Preprocessing, returns: Returns | None
    ) -> Self:
        """Returns the format that a batch of real scores has. `returns` overrides what is inferred."""


def pack_outputs(outputs: Outputs) -> Arrays:
    arrays = {"logits": outputs.logits, "features": outputs.features, "pixels": outputs.pixels}
    arrays |= {f"others/{name}": each for name, each in outputs.others.items()}
    return {name: np.asarray(each) for name, each in arrays.items() if each is not None}


def unpack_outputs(arrays: Arrays) -> Outputs:
    parts: Any = arrays["logits"], arrays["features"], under("others", arrays), arrays.get("pixels")
    return Outputs(*parts)


def is_finite(outputs: Outputs) -> Bool[Array, " n"]:
    """Whether all of each image's outputs are finite. It works on NumPy and JAX arrays alike."""
    checks = [(abs(each) < np.inf).all(axis=tuple(range(1, each.ndim))) for each in jax.tree.leaves(outputs)]
    return reduce(and_, checks)


def require_finite(failures: int, what: str, names: Sequence[str] = ()) -> None:
    """`names` are those of the first images that failed, if they are known."""
    if failures:
        which = f"{':' if len(names) == failures else ', such as'} {listed(names)}" if names else ""
        raise InputError(
            f"The model gave NaN or infinite logits or features for {failures:,} of {what}{which}."
        )
