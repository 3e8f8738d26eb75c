"""Lets compiled code read rows of an array that is too large for the device."""

import weakref
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int

from autoeval.core.devices import accelerator_memory
from autoeval.data import large_arrays

# The models need the rest.
_SHARE_OF_THE_DEVICE = 1 / 4


@jax.tree_util.register_static
class HostArray:
    """Stands in for an array on the device. Indexing it fetches those rows from the host.

    The caller must keep the array alive. JAX's caches outlive a fit, and would otherwise hold on to it.
    """

    def __init__(self, array: np.ndarray) -> None:
        self.shape, self.dtype, self._array = array.shape, array.dtype, weakref.ref(array)

    def __getitem__(self, index: Int[Array, "*b"]) -> Array:
        rows = jax.ShapeDtypeStruct((*index.shape, *self.shape[1:]), self.dtype)
        return jax.pure_callback(self._fetch, rows, index, vmap_method="expand_dims")

    def _fetch(self, index: Any) -> np.ndarray:
        array = self._array()
        assert array is not None
        return array[np.asarray(index)]


def placed(array: np.ndarray | None) -> np.ndarray | HostArray | None:
    """Wraps an array that must stay on the host, so that `jax.device_put` leaves it there."""
    memory = accelerator_memory()
    most = large_arrays.MOST_BYTES_IN_MEMORY if memory is None else memory * _SHARE_OF_THE_DEVICE
    return array if array is None or array.nbytes <= most else HostArray(array)
