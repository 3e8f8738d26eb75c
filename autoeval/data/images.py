"""Checked image arrays: N x H x W x C with 1 or 3 channels, as uint8 or as float32 in [0, 1]."""

import math
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from autoeval.core.errors import InputError, Notice
from autoeval.core.storage import naming_errors

Images = Shaped[np.ndarray, "n h w c"]
Indices = Int[np.ndarray, " n"]
Pixels = TypeVar("Pixels", np.ndarray, Array)

MOST_PIXELS = 80_000_000

# Resampling in the user's own code can leave floats slightly outside [0, 1].
_ROUNDING = 1e-3


_NORMALISED = (
    "They seem to be normalised already, by a mean and a standard deviation or to -1..1, and cannot be "
    "shifted so. Normalise inside the model, not before it: take `Normalize` or the image processor out of "
    "the data's transform, and for a PyTorch module give its numbers as `mean` and `std`."
)


def as_array(values: Any, what: str) -> np.ndarray:
    is_loader = isinstance(values, Iterable) or hasattr(values, "__getitem__")
    if is_loader and not (isinstance(values, Sequence) or hasattr(values, "__array__")):
        raise InputError(f"{what} are a {type(values).__name__}, and must be an array, a list or a path.")
    try:
        return from_tensor(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"{what} must form one array, with items of one size.") from error


def from_tensor(values: Any) -> np.ndarray:
    """Is `np.asarray`, also for a PyTorch tensor that is on a GPU, has gradients or is in bfloat16."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if "bfloat" in str(values.dtype) else values
    return np.asarray(values)


def channels_last(images: np.ndarray) -> np.ndarray:
    """Turns N x C x H x W images, as PyTorch has them, to N x H x W x C."""
    is_first = images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] not in (1, 3)
    return np.moveaxis(images, 1, 3) if is_first else images


def checked_images(images: Any, what: str = "images") -> Images:
    array = as_array(images, f"The {what}")
    return checked_pixels(array.reshape(shape_with_channels(array.shape, what)), what, np.arange(len(array)))


def to_float(images: Pixels) -> Pixels:
    """Scales uint8 images to [0, 1]. NumPy and JAX arrays go through exactly the same arithmetic."""
    return images.astype(np.float32) * np.float32(1 / 255) if images.dtype == np.uint8 else images


def as_bytes(images: np.ndarray) -> np.ndarray:
    return images if images.dtype == np.uint8 else np.rint(255 * images).astype(np.uint8)


def with_type(images: Array, dtype: Any) -> Array:
    """Converts bytes or floats in [0, 1] to either. Bytes are rounded."""
    if images.dtype == dtype:
        return images
    return (255 * images + 0.5 if dtype == np.uint8 else to_float(images)).astype(dtype)


def shape_with_channels(shape: tuple[int, ...], what: str) -> tuple[int, ...]:
    if 0 in shape:
        raise InputError(f"There are no images: the {what} have shape {shape}.")
    if len(shape) in (3, 4) and shape[1] * shape[2] > MOST_PIXELS:
        raise InputError(f"The {what} have shape {shape}, past the limit of {MOST_PIXELS:,} pixels for each.")
    if len(shape) == 3 and shape[-1] not in (1, 3):
        return (*shape, 1)
    if len(shape) == 4 and shape[-1] in (1, 3):
        return shape
    hint = ""
    if len(shape) == 4 and shape[1] in (1, 3):
        hint = " That looks channels-first: use transpose(0, 2, 3, 1)."
    elif len(shape) == 3:
        hint = " That looks like a single image: add a first axis."
    raise InputError(
        f"The {what} must have shape N x H x W, or N x H x W x C with 1 or 3 channels; got {shape}.{hint}"
    )


def checked_pixels(array: np.ndarray, what: str, numbers: Int[np.ndarray, " n"]) -> Images:
    """Checks the pixels' type and range. `numbers` are the images' indices, for error messages."""
    if array.dtype == np.uint8:
        return array
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise InputError(f"The {what} must hold numbers; got the type {array.dtype}.")
    low, high = float(array.min()), float(array.max())
    if not np.isfinite([low, high]).all():
        faulty = numbers[np.argmin(np.isfinite(array).all(axis=(1, 2, 3)))]
        raise InputError(f"The {what} have NaN or infinite pixels, as in image {faulty}.")
    if array.dtype.kind in "iu":
        if low < 0 or high > 255:
            raise InputError(
                f"The {what} hold integers from {low:g} to {high:g}; expected 0..255, or floats in 0..1."
            )
        return array.astype(np.uint8)
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        hint = "Divide by 255." if low >= 0 and high > 16 else _NORMALISED
        raise InputError(f"The {what} hold floats from {low:.4g} to {high:.4g}; expected 0..1. {hint}")
    array = array.astype(np.float32, copy=False)
    return array.clip(0, 1) if low < 0 or high > 1 else array


MOST_BYTES_IN_MEMORY = 2**30

# Without room on the disk, an array of up to this many values stays in memory all the same.
_MOST_VALUES_IN_MEMORY = 2**31


def joined(
    blocks: Iterable[np.ndarray], shape: tuple[int, ...], dtype: Any, beside: np.ndarray | None = None
) -> np.ndarray:
    """Concatenates blocks that have `shape` together, or fewer rows.

    A large result goes to disk, as does one that belongs `beside` a large array.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if max(size, 0 if beside is None else beside.nbytes) > MOST_BYTES_IN_MEMORY:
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


_LOOKED_AT, _FEWEST = 100, 5
_NEARLY_ALL = 0.9

# A blank image varies by less than this, which is five grey levels. A saturated one has this mean or more.
_BLANK, _SATURATED = 0.02, 0.995


class PixelCheck:
    """Looks at some evenly spaced images of a set of `count`, as they are read."""

    def __init__(self, count: int) -> None:
        self._count, self._step = count, max(1, count // _LOOKED_AT)
        # For each image, a word for its fault, or else a hash of its pixels.
        self._found: dict[int, str | int] = {}

    @property
    def sample(self) -> Indices:
        return np.arange(0, self._count, self._step)

    def add(self, indices: Indices, images: Float[np.ndarray, "n h w c"]) -> None:
        for place in np.flatnonzero(indices % self._step == 0):
            if (index := int(indices[place])) not in self._found:
                self._found[index] = _fault_of(images[place]) or hash(images[place].tobytes())

    def notices(self) -> Iterator[Notice]:
        if not self._found or len(self._found) < min(self._count, _FEWEST):
            return
        counts = Counter(self._found.values())
        faults = {kind: count for kind, count in counts.items() if isinstance(kind, str)}
        copies = max((count for kind, count in counts.items() if not isinstance(kind, str)), default=0)
        faults |= {"identical": copies} if copies >= _FEWEST else {}
        if sum(faults.values()) >= _NEARLY_ALL * len(self._found):
            yield Notice(
                "blank_images",
                f"Nearly all of the images are {' or '.join(sorted(faults))} after conversion "
                f"({sum(faults.values())} of {len(self._found)} checked), so a result says little. Check "
                "their range of values, bit depth and transparency.",
            )


def _fault_of(image: Float[np.ndarray, "h w c"]) -> str | None:
    if image.mean() >= _SATURATED and image.min() > 0.5:  # A thin line on white is a drawing.
        return "saturated"
    first_colour = np.tile(image[0, 0], image.shape[1])
    return "blank" if np.ptp(image.reshape(len(image), -1) - first_colour) < _BLANK else None
