"""Calls a user's function on the host, and reports its errors."""

import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from autoeval.core.errors import InputError, one_line
from autoeval.models.model import Answer, is_pair


class HostFunction:
    """Wraps a function on NumPy arrays. Calls never overlap, and each gets a copy that it may change."""

    def __init__(self, function: Callable[[Any], Answer]) -> None:
        self._function, self._lock = function, threading.Lock()

    def __call__(self, images: Float[np.ndarray, "n h w c"]) -> Answer:
        batch = np.array(images, np.float32, order="C")
        try:
            with self._lock:
                result = self._function(batch)
                return tuple(map(_as_array, result)) if is_pair(result) else _as_array(result)
        except InputError:
            raise
        except Exception as error:
            raise model_error(f"on images of shape {batch.shape}", error) from error


def model_error(when: str, error: Exception) -> InputError:
    """Makes an error that names the failing line of the user's code, since commands print no traceback."""
    library = str(Path(__file__).parents[1])
    user_frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if "site-packages" not in frame.filename and not frame.filename.startswith(library)
    ]
    where = f" ({Path(user_frames[-1].filename).name}, line {user_frames[-1].lineno})" if user_frames else ""
    return InputError(f"The model fails {when}{where}: {one_line(error)}")


def _as_array(output: Any) -> np.ndarray:
    """Copies an output to a NumPy array, since a model may reuse the memory for its next result."""
    array = np.array(
        output.detach().cpu().float().numpy() if _is_float_tensor(output) else np.asarray(output)
    )
    if array.dtype.kind not in "biuf":
        found = "class names" if array.dtype.kind in "US" else type(output).__name__
        raise InputError(f"The model must return logits, probabilities or (logits, features); got {found}.")
    return array


def _is_float_tensor(output: Any) -> bool:
    return hasattr(output, "detach") and output.is_floating_point()
