"""One mask as it is stored: numbers, palette indices or colours."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from autoeval.core.errors import InputError
from autoeval.data.images import as_array
from autoeval.io.array_files import open_array
from autoeval.io.stored_image import StoredImage, open_stored

# A colour's code is this plus 0xRRGGBB. A grey's code is its level, since tools save grey masks in RGB too.
COLOUR = 2**24
_GREY = 0x010101


class StoredMask(NamedTuple):
    """A mask's stored values. If they are palette indices, `palette` has the code of each index's colour."""

    values: Int[np.ndarray, "h w"]
    palette: Int[np.ndarray, " 256"] | None = None


def code_of(colours: Int[np.ndarray, "*shape 3"]) -> Int[np.ndarray, "*shape"]:
    red, green, blue = (colours[..., at].astype(np.int32) for at in range(3))
    packed = red << 16 | green << 8 | blue
    return np.where(packed == red * _GREY, red, COLOUR + packed)


def code_name(code: int) -> str:
    return f"#{code - COLOUR:06x}" if code >= COLOUR else str(code)


def read_mask(given: Any, name: str) -> StoredMask:
    if not isinstance(given, Path):
        return StoredMask(_from_array(as_array(given, f"The mask {name}"), name))
    if given.suffix.lower() == ".npy":
        return StoredMask(_from_array(open_array(given).whole(), name))
    stored = _open(given)
    picture = stored.picture
    if picture.mode == "P":
        colours = np.zeros((256, 3), int)
        palette = np.reshape(picture.getpalette() or [], (-1, 3))
        colours[: len(palette)] = palette
        return StoredMask(np.asarray(picture), code_of(colours))
    if len(picture.getbands()) == 1:
        return StoredMask(_from_array(_stored_values(stored, given), name))
    return StoredMask(_from_array(np.asarray(picture.convert("RGBA")), name))


def _open(path: Path) -> StoredImage:
    stored = open_stored(path, what := f"The mask {path}")
    if stored.lossy_format:
        raise InputError(
            f"{what} is stored as {stored.lossy_format}, which is lossy and changes the labels along every "
            "edge. Export it again as PNG."
        )
    if stored.pages > 1:
        raise InputError(f"{what} has {stored.pages} pages or frames. Save each as a file of its own.")
    if stored.is_deep_colour:
        raise InputError(f"{what} has several 16-bit channels. Save it with one, or in 8-bit colour.")
    return stored


def _stored_values(stored: StoredImage, path: Path) -> np.ndarray:
    """Undoes what Pillow does to show a grey file: it stretches few bits to 8 or 16, and inverts some."""
    values, largest, mode = np.asarray(stored.picture), stored.largest, stored.picture.mode
    shown_white = 255 if mode == "L" else 65535 if stored.format == "PPM" and mode == "I" else largest
    if shown_white != largest:
        values = np.rint(values * (largest / shown_white))
    if not stored.white_is_zero or mode not in ("1", "L"):
        return values

    # Some programs invert the values as they save them so, and others do not. The background tells.
    def likelihood(reading: np.ndarray) -> tuple[int, float]:
        return np.sum(reading[[0, -1]] == 0) + np.sum(reading[:, [0, -1]] == 0), -reading.mean()

    chosen = max(values, largest - values, key=likelihood)
    if np.mean(chosen == largest) > 0.5:
        raise InputError(f"The mask {path} is marked WhiteIsZero, and may be inverted. Save it as PNG.")
    return chosen


def _from_array(array: np.ndarray, name: str) -> Int[np.ndarray, "h w"]:
    if array.ndim > 2 and 1 in (array.shape[0], array.shape[-1]) and array.shape[-1] not in (3, 4):
        array = array[..., 0] if array.shape[-1] == 1 else array[0]
        return _from_array(array, name)
    coloured = array.ndim == 3 and array.shape[2] in (3, 4)
    if (array.ndim != 2 and not coloured) or not array.size or array.dtype.kind not in "biuf":
        raise InputError(
            f"The mask {name} must be H x W labels or H x W x 3 colours; got {array.dtype} of shape "
            f"{array.shape}. For scores by class, take the argmax."
        )
    if array.dtype.kind == "f" and not np.array_equal(array, np.rint(array)):
        raise InputError(f"The mask {name} has fractions or NaN. Turn probabilities into labels first.")
    low, high = array.min(), array.max()
    if low < (0 if coloured else -COLOUR) or high >= (256 if coloured else COLOUR):
        raise InputError(f"The mask {name} has values from {low} to {high}, which are no labels or colours.")
    if not coloured:
        return array.astype(np.uint8 if low >= 0 and high < 256 else np.int32, copy=False)
    codes = code_of(array)
    if array.shape[2] == 3 or array[..., 3].min() == 255:
        return codes
    # Transparent pixels are background. If all the others are black, their alpha serves as their code.
    return np.where(array[..., 3] == 0, 0, codes if codes[array[..., 3] > 0].any() else array[..., 3])
