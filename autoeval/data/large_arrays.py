"""Builds an array from blocks: in memory or, if it is large, in a temporary file that is mapped."""

import math
import shutil
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np

from autoeval.core.errors import InputError
from autoeval.core.storage import naming_errors

MOST_BYTES_IN_MEMORY = 2**30

# Without room on the disk, an array of up to this many values stays in memory all the same.
_MOST_VALUES_IN_MEMORY = 2**31


def joined(blocks: Iterable[np.ndarray], shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Concatenates blocks that have `shape` together, or fewer rows."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > MOST_BYTES_IN_MEMORY:
        folder = tempfile.gettempdir()
        if size <= (free := shutil.disk_usage(folder).free):
            return _on_disk(blocks, shape[1:], dtype, folder)
        if math.prod(shape) > _MOST_VALUES_IN_MEMORY:
            raise InputError(
                f"The images need {size / 1e9:.1f} GB in {folder}, which has {free / 1e9:.1f} GB free. "
                "Set TMPDIR to a folder on a larger disk, or use a random part of them."
            )
    array, count = np.empty(shape, dtype), 0
    for block in blocks:
        array[count : count + len(block)] = block
        count += len(block)
    return array[:count]


def _on_disk(blocks: Iterable[np.ndarray], row_shape: tuple[int, ...], dtype: Any, folder: str) -> np.ndarray:
    # The file has no name, so it goes with the array, even if the process is killed.
    with tempfile.TemporaryFile() as file:
        count = 0
        for block in blocks:
            with naming_errors(f"{folder}, where the images are held"):
                file.write(np.ascontiguousarray(block, dtype).data)
                file.flush()
            count += len(block)
        if not count:
            return np.empty((0, *row_shape), dtype)
        return np.asarray(np.memmap(file, dtype, "r+", shape=(count, *row_shape)))
