"""What a representation is."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from jaxtyping import Array, Float, Int

from autoeval.core.errors import InputError, whole_number
from autoeval.core.storage import Arrays
from autoeval.models.classifier import Outputs
from autoeval.representations.calibration import fit_temperature

# The most images that a representation with reduce="sample" sees, unless it has a cap of its own.
SAMPLE_CAP = 2000


@dataclass(frozen=True)
class Clean:
    """The model's outputs on unshifted data. Without a training set, `train` is the seed set's.

    With a balanced recipe, the seed set's rows are drawn class by class. `copies` says how often each occurs.
    """

    seed: Outputs
    labels: Int[np.ndarray, " n"]
    train: Outputs
    copies: Int[np.ndarray, " n"] | int = 1

    @cached_property
    def accuracy(self) -> float:
        return float(np.mean(self.seed.logits.argmax(axis=1) == self.labels))

    @cached_property
    def class_mix(self) -> Float[np.ndarray, " k"]:
        return (np.bincount(self.labels, minlength=self.seed.logits.shape[1]) / len(self.labels)).astype(
            np.float32
        )

    @cached_property
    def temperature(self) -> np.float32:
        return np.float32(fit_temperature(np.asarray(self.seed.logits), self.labels))


@dataclass(frozen=True)
class Representation:
    """A label-free summary of a set, from `compute(outputs, state)`, which runs under `jit`.

    reduce: with "sample", `compute` sees up to `cap` random images at once and returns the summary.
        With "mean" or "moments", it returns a row for each image, and the rows of the whole set are reduced.
    fit: makes `state`, a dict of arrays, from the `Clean` outputs. With "sample", an entry named
        "class_prior" is replaced by the prior that the user gives for a target.
    finish: a last step `finish(value, state)` on the host; "moments" needs one, and passes it the rows'
        `count`, `mean` and `covariance`.
    version: raise it when the values change, so that a stored evaluator refuses the new form.
    """

    name: str
    compute: Callable[[Outputs, Any], Array]
    _: KW_ONLY
    reduce: Literal["sample", "mean", "moments"] = "sample"
    fit: Callable[[Clean], Any] | None = None
    finish: Callable[[Any, Arrays], Any] | None = None
    cap: int = SAMPLE_CAP
    version: int = 1

    def __post_init__(self) -> None:
        check_name(self.name)
        whole_number("cap", self.cap, 1, 1_000_000)
        if self.reduce not in ("sample", "mean", "moments"):
            raise InputError(f"reduce must be sample, mean or moments; got {self.reduce!r}.")
        if self.reduce == "moments" and self.finish is None:
            raise InputError(f"The representation {self.name} needs a finish step to turn moments to values.")


class ByImage(Representation):
    """Keeps the row of every image."""


def check_name(name: str) -> None:
    """Names become keys in files and cells in tables."""
    if not isinstance(name, str) or not re.fullmatch(r"[\w.@+ -]+", name):
        raise InputError(f"A name may hold letters, digits, spaces and _ . @ + - only; got {name!r}.")


def checked_state(state: Any, owner: str) -> Arrays:
    """Refuse at once what could not be stored later."""
    if isinstance(state, dict) and all(isinstance(name, str) for name in state):
        arrays = {name: np.asarray(value) for name, value in state.items()}
        if all(array.dtype.kind in "biuf" for array in arrays.values()):
            return arrays
    raise InputError(f"The fit step of {owner} must return a dict from names to numeric arrays.")
