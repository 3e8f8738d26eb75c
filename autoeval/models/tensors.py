"""Passes arrays between JAX and PyTorch through DLPack, so that they never leave the device.

PyTorch is no dependency. These functions use it only if the user's code has imported it.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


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
    if is_shared and not tensor.device.index:
        return jnp.from_dlpack(tensor.contiguous().clone())
    return np.array(tensor.cpu().numpy())


@contextmanager
def without_autocast() -> Iterator[None]:
    with ExitStack() as stack:
        for device in ("cpu", "cuda") if has_torch() else ():
            if sys.modules["torch"].is_autocast_enabled(device):
                stack.enter_context(sys.modules["torch"].autocast(device, enabled=False))
        yield
