"""Calls a user's function on the host, and reports its errors."""

import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from autoeval.core.errors import InputError, one_line
from autoeval.models.model import Answer, is_pair
from autoeval.models.tensors import from_tensor, is_tensor


def as_numpy(images: Any) -> Float[np.ndarray, "n h w c"]:
    return np.array(images, np.float32, order="C")


class HostFunction:
    """Wraps a function that is not traced. Calls never overlap, and each gets a copy that it may change.

    `as_input` makes that copy, as the kind of array that the function takes.
    """

    def __init__(self, function: Callable[[Any], Answer], as_input: Callable[[Any], Any] = as_numpy) -> None:
        self._function, self._copy, self._lock = function, as_input, threading.Lock()

    def __call__(self, images: Any) -> Answer:
        batch = self._copy(images)
        try:
            with self._lock:
                result = self._function(batch)
                return tuple(map(_as_array, result)) if is_pair(result) else _as_array(result)
        except InputError:
            raise
        except Exception as error:
            raise model_error(f"on images of shape {tuple(batch.shape)}", error) from error


def model_error(when: str, error: Exception) -> InputError:
    return user_error(f"The model fails {when}", error)


def user_error(what: str, error: Exception) -> InputError:
    """Makes an error that names the failing line of the user's code, since commands print no traceback."""
    library = str(Path(__file__).parents[1])
    user_frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if "site-packages" not in frame.filename and not frame.filename.startswith(library)
    ]
    where = f" ({Path(user_frames[-1].filename).name}, line {user_frames[-1].lineno})" if user_frames else ""
    return InputError(f"{what}{where}: {one_line(error)}")


def _as_array(output: Any) -> np.ndarray | jax.Array:
    """Copies an output, since a model may reuse the memory for its next result."""
    if is_tensor(output):
        return from_tensor(output)
    array = np.array(np.asarray(output))
    if array.dtype.kind not in "biuf":
        found = "class names" if array.dtype.kind in "US" else type(output).__name__
        raise InputError(f"The model must return logits, probabilities or (logits, features); got {found}.")
    return array
