"""Calls a user's function on the host, with NumPy arrays or, through DLPack, with PyTorch tensors.

PyTorch is no dependency. These functions use it only if the user's code has imported it.
"""

import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from autoeval.core.errors import InputError, one_line
from autoeval.models.model import Answer, is_pair

Result = TypeVar("Result")


def has_torch() -> bool:
    return "torch" in sys.modules


def is_tensor(value: Any) -> bool:
    return has_torch() and isinstance(value, sys.modules["torch"].Tensor)


def as_tensor(images: Any) -> Any:
    """Returns a copy as a tensor, which the model may change. It is on JAX's GPU if PyTorch has that too."""
    torch = sys.modules["torch"]
    if jax.default_backend() != "gpu" or not torch.cuda.is_available():
        return torch.from_numpy(as_numpy(images))
    shared = torch.from_dlpack(jnp.asarray(images, jnp.float32))
    tensor = shared.clone()
    # JAX does not see PyTorch's queue, and may reuse the memory as soon as it gets it back.
    torch.cuda.current_stream(tensor.device).synchronize()
    return tensor


def from_tensor(tensor: Any) -> jax.Array | np.ndarray:
    """Copies a tensor, since a model may reuse its memory. It stays on its device if JAX works there too."""
    tensor = tensor.detach().float() if tensor.is_floating_point() else tensor
    is_shared = {"cuda": "gpu"}.get(tensor.device.type, tensor.device.type) == jax.default_backend()
    if is_shared and tensor.device.index in (None, jax.local_devices()[0].local_hardware_id):
        return jnp.from_dlpack(tensor.contiguous().clone())
    return np.array(tensor.cpu().numpy())


def without_autocast(work: Callable[[], Result]) -> Result:
    """Does the work with autocast off, unless a model needs it, as one with weights in bfloat16 does."""
    if has_torch():
        torch = sys.modules["torch"]
        with suppress(InputError), ExitStack() as stack:
            for device in ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",):
                stack.enter_context(torch.autocast(device, enabled=False))
            return work()
    return work()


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
    if array.dtype.kind == "V" and jnp.issubdtype(array.dtype, jnp.floating):  # such as bfloat16
        array = array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        found = "class names" if array.dtype.kind in "US" else type(output).__name__
        raise InputError(f"The model must return logits, probabilities or (logits, features); got {found}.")
    return array
