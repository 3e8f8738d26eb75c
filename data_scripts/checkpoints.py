"""Reads the tensors of a checkpoint in PyTorch's format before 1.6, without running its pickles."""

import pickletools
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from jaxtyping import Float32

# DataParallel puts this before every tensor's name.
_PREFIX = "module."
_LITERALS = {"BINUNICODE", "BININT", "BININT1", "BININT2"}


def read_tensors(path: Path) -> dict[str, Float32[np.ndarray, "..."]]:
    """Reads the tensors by their names. Each must be float32, and fill its own storage in row order.

    That is not checked, so this is only for files that a checksum pins.
    """
    with path.open("rb") as file:
        # Three pickles on the format come first. Each storage is its length, and then its values.
        *_, checkpoint, keys = [_literals(file) for _ in range(5)]
        storages = {key: np.fromfile(file, "<f4", int.from_bytes(file.read(8), "little")) for key in keys}
    starts = [index for index, value in enumerate(checkpoint) if str(value).startswith(_PREFIX)]
    tensors = {}
    for start, end in zip(starts, [*starts[1:], len(checkpoint)], strict=True):
        name, *values = checkpoint[start:end]
        (key,) = (value for value in values if value in storages)
        _length, _offset, *shape_and_strides = (value for value in values if isinstance(value, int))
        shape = shape_and_strides[: len(shape_and_strides) // 2]
        tensors[name.removeprefix(_PREFIX)] = storages[key].reshape(shape)
    return tensors


def _literals(file: BinaryIO) -> list[Any]:
    """Lists the strings and integers that the next pickle spells out."""
    return [value for opcode, value, _ in pickletools.genops(file) if opcode.name in _LITERALS]
