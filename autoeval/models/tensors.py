"""Passes arrays between JAX and PyTorch through DLPack, so that they never leave the device.

PyTorch is no dependency. These functions use it only if the user's code has imported it.
"""

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from autoeval.core.errors import InputError

Result = TypeVar("Result")


def has_torch() -> bool:
    return "torch" in sys.modules


def is_tensor(value: Any) -> bool:
    return has_torch() and isinstance(value, sys.modules["torch"].Tensor)


def as_tensor(images: Any) -> Any:
    """Returns a tensor on JAX's device. It is a copy, so the model may change it."""
    return sys.modules["torch"].from_dlpack(jnp.array(images, jnp.float32))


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
