"""Converts images to a model's size and channels, in the same way for training, seed and target images."""

from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any, get_args

import numpy as np
from jaxtyping import Float

from autoeval.core.defaults import Aspect
from autoeval.core.errors import InputError, whole_number
from autoeval.data.images import Images, Indices, Pixels, to_float
from autoeval.data.large_arrays import joined

# ITU-R 601-2, as in Pillow.
LUMA = np.array([0.299, 0.587, 0.114], np.float32)

# Converting in blocks bounds the size of the float32 intermediates.
_BLOCK_VALUES = 2**22


@dataclass(frozen=True)
class Preprocessing:
    """Antialiased bilinear resizing. `crop` keeps the centre, and `pad` adds black on both sides.

    `bit_depth` is for the readers of files: it says how many bits of a 16-bit file are in use.
    """

    height: int
    width: int
    channels: int
    aspect: Aspect = "stretch"
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "bit_depth", checked_bit_depth(self.bit_depth))
        if self.aspect not in get_args(Aspect):
            raise InputError(f"aspect must be stretch, crop or pad; got {self.aspect!r}.")

    def to_dict(self) -> dict[str, Any]:
        """The stored form. It has a bit depth only if one was given, so it equals that of older files."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """The shape of what `model_input` returns for one image."""
        return self.shape

    def model_input(self, images: Pixels) -> Pixels:
        """Returns the part of converted images that the model sees."""
        return images

    def sparse(self) -> "Preprocessing":
        """The same conversion up to rounding, and many times faster on photographs.

        A seed set does without it, since a stored meta-set has the hash of its exact pixels.
        """
        return _SparsePreprocessing(**asdict(self))

    def __call__(self, images: Images, rows: Indices | None = None) -> Images:
        """Converts all images, or those in `rows`. They become float32 if resized or turned grey."""
        count = len(images if rows is None else rows)
        if images.shape[1:3] != self.shape[:2] or images.shape[3] > self.channels:
            step = max(1, _BLOCK_VALUES // images[0].size)
            parts = (slice(start, start + step) for start in range(0, count, step))
            blocks = (self._convert(images[part if rows is None else rows[part]]) for part in parts)
            shape = count, self.height, self.width, min(images.shape[3], self.channels)
            images = joined(blocks, shape, np.float32)
        elif rows is not None:
            images = images[rows]
        return np.broadcast_to(images, (count, *self.shape))

    def _convert(self, images: Images) -> Float[np.ndarray, "n height width c"]:
        images = to_float(images)
        if images.shape[3] > self.channels:
            images = images @ LUMA[:, None]
        height, width = images.shape[1:3]
        down, across = self.height / height, self.width / width
        if self.aspect != "stretch":
            down = across = max(down, across) if self.aspect == "crop" else min(down, across)
        return self._resize(images, down, across).clip(0, 1)

    def _resize(self, images: Images, down: float, across: float) -> Float[np.ndarray, "n height width c"]:
        rows = _weights(images.shape[1], self.height, down)
        columns = _weights(images.shape[2], self.width, across)
        return np.einsum("ih,nhwc,jw->nijc", rows, images, columns, optimize=True)


class _SparsePreprocessing(Preprocessing):
    def _resize(self, images: Images, down: float, across: float) -> Float[np.ndarray, "n height width c"]:
        for axis, size, scale in ((1, self.height, down), (2, self.width, across)):
            lines = _move_axis(images, axis, 0)
            resized = _sparse_weights(len(lines), size, scale) @ lines.reshape(len(lines), -1)
            images = _move_axis(resized.reshape(size, *lines.shape[1:]), 0, axis)
        return images


def _move_axis(images: np.ndarray, source: int, destination: int) -> np.ndarray:
    """Copies each pixel as one value, which is twice as fast as copying its channels."""
    pixels = np.ascontiguousarray(images).view(f"V{images.shape[3] * images.itemsize}")
    return np.ascontiguousarray(np.moveaxis(pixels, source, destination)).view(images.dtype)


def checked_bit_depth(bit_depth: Any) -> int | None:
    return None if bit_depth is None else whole_number("bit_depth", bit_depth, 8, 16)


@lru_cache(maxsize=64)
def _weights(source: int, target: int, scale: float) -> Float[np.ndarray, "target source"]:
    """Returns the resizing matrix: a triangle filter, widened when shrinking so that every pixel counts."""
    centres = (np.arange(target) + 0.5 - target / 2) / scale + source / 2
    distances = np.abs(np.arange(source) + 0.5 - centres[:, None])
    inside = (centres >= 0) & (centres <= source)
    weights = np.maximum(0, 1 - distances * min(scale, 1)) * inside[:, None]
    return (weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)).astype(np.float32)


@lru_cache(maxsize=1024)
def _sparse_weights(source: int, target: int, scale: float) -> Any:
    from scipy.sparse import csr_array  # slow to import

    return csr_array(_weights(source, target, scale))
