"""One mask as it is stored: numbers, palette indices or colours."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from PIL import Image, ImageOps

from autoeval.core.errors import InputError
from autoeval.data.images import MOST_PIXELS, as_array
from autoeval.io.array_files import open_array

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
    picture = _open(given)
    if picture.mode == "P":
        colours = np.zeros((256, 3), int)
        stored = np.reshape(picture.getpalette() or [], (-1, 3))
        colours[: len(stored)] = stored
        return StoredMask(np.asarray(picture), code_of(colours))
    if picture.mode in ("1", "L", "I", "F") or picture.mode.startswith("I;16"):
        return StoredMask(_from_array(np.asarray(picture), name))
    return StoredMask(_from_array(np.asarray(picture.convert("RGBA")), name))


def _open(path: Path) -> Image.Image:
    try:
        with Image.open(path) as stored:
            if stored.width * stored.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            lossy, frames, deep = (
                _is_lossy(stored, path),
                getattr(stored, "n_frames", 1),
                _is_deep_colour(stored),
            )
            picture = ImageOps.exif_transpose(stored)
    except Image.DecompressionBombError as error:
        raise InputError(f"The mask {path} is past the limit of {MOST_PIXELS:,} pixels.") from error
    except Exception as error:  # Decoders raise many kinds of error on damaged files.
        raise InputError(f"The mask {path} is damaged or cannot be read.") from error
    if lossy:
        raise InputError(
            f"The mask {path} is stored as {lossy}, which is lossy and changes the labels along every edge. "
            "Export it again as PNG."
        )
    if frames > 1:
        raise InputError(f"The mask {path} has {frames} pages or frames. Save each as a file of its own.")
    if deep:
        raise InputError(
            f"The mask {path} has several 16-bit channels. Save it with one, or in 8-bit colour."
        )
    return picture


def _is_lossy(stored: Image.Image, path: Path) -> str | None:
    if stored.format in ("JPEG", "MPO") or "jpeg" in str(stored.info.get("compression")):
        return "JPEG"
    if stored.format == "AVIF" or (stored.format == "WEBP" and b"VP8L" not in path.read_bytes()[:4096]):
        return stored.format
    return None


def _is_deep_colour(stored: Any) -> bool:
    """Whether there are several 16-bit channels. Pillow drops their low bytes, and so loses small labels."""
    return (
        len(stored.getbands()) > 1
        and any(";16" in str(tile[3]) for tile in stored.tile[:1])
        and stored.format != "BMP"
    )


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
