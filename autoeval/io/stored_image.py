"""Opens an image file, and keeps what its header says about the pixels. Pictures and masks share this."""

import re
import struct
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from jaxtyping import UInt8
from PIL import Image
from PIL.ExifTags import Base as Tag

from autoeval.core.errors import InputError
from autoeval.data.images import MOST_PIXELS

_HEADER_BYTES = 4096

# The EXIF orientation that undoes each. The others undo themselves.
_UNDONE_BY = {6: 8, 8: 6}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class StoredImage:
    """A file's first page.

    Attributes:
        picture: The page as Pillow decodes it, turned upright.
        orientation: The EXIF orientation that turned it. 1 is none.
        pages: How many pages or frames the file has, not counting previews.
        largest: The largest value that a sample can have in the file, such as 15 for four bits.
        stated_bits: How many of those bits are in use, if the file says so.
        white_is_zero: Whether a larger value is darker, as a TIFF may say.
        lossy_format: The name of its compression, if that changes values.
    """

    picture: Image.Image
    orientation: int
    pages: int
    format: str | None
    largest: int
    stated_bits: int | None
    white_is_zero: bool
    lossy_format: str | None

    @property
    def is_deep_colour(self) -> bool:
        """Whether there are several 16-bit channels, of which Pillow keeps only the high bytes."""
        return self.largest > 255 and len(self.picture.getbands()) > 1


def open_stored(file: Path | BinaryIO, what: str) -> StoredImage:
    """`what` names the file in errors, as in "The image a.png"."""
    try:
        with Image.open(file) as opened:
            if opened.width * opened.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            return _decoded(opened)
    except Image.DecompressionBombError as error:
        raise InputError(f"{what} is past the limit of {MOST_PIXELS:,} pixels.") from error
    except Exception as error:  # Decoders raise many kinds of error on damaged files.
        cause = "" if isinstance(error, Image.UnidentifiedImageError) else f": {error}"
        raise InputError(f"{what} is damaged or cannot be read{cause}.") from error


def low_bytes(file: Path | BinaryIO) -> UInt8[np.ndarray, "h w 3"] | None:
    """Returns what Pillow drops from 16-bit RGB, by having it decode the file in the other byte order."""
    with Image.open(file) as opened:
        channels, _, order = _raw_mode(opened).partition(";16")
        if not channels.startswith("RGB") or not order:
            return None
        swapped = f"{channels};16{'L' if order.replace('N', sys.byteorder[0].upper()) == 'B' else 'B'}"
        opened.tile = [
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in opened.tile
        ]
        return np.asarray(_upright(opened))[..., :3]


def turned(picture: Image.Image, orientation: int, back: bool = False) -> Image.Image:
    """Turns a picture as an EXIF orientation asks or, with `back`, undoes that."""
    turn = _TURNS.get(_UNDONE_BY.get(orientation, orientation) if back else orientation)
    return picture.copy() if turn is None else picture.transpose(turn)


def _upright(opened: Any) -> Image.Image:
    """Pillow's `exif_transpose` also rewrites the tags, and fails on one of an unusual type."""
    opened.load()  # This turns a TIFF, and drops its tag.
    return turned(opened, _orientation(opened))


def _orientation(opened: Any) -> int:
    with suppress(SyntaxError, ValueError, struct.error):  # A viewer ignores damaged tags.
        if (orientation := opened.getexif().get(Tag.Orientation)) in range(2, 9):
            return orientation
    return 1


def _decoded(opened: Any) -> StoredImage:
    # Decoding discards much of this, so it comes first.
    tags, largest = dict(getattr(opened, "tag_v2", {})), _largest_value(opened)
    opened.fp.seek(0)
    header = opened.fp.read(_HEADER_BYTES)
    orientation, picture = _orientation(opened), _upright(opened)
    return StoredImage(
        picture,
        orientation,
        _pages(opened),
        opened.format,
        largest,
        _stated_bits(opened.format, header, tags),
        tags.get(Tag.PhotometricInterpretation) == 0,
        _lossy_format(opened.format, header, picture),
    )


def _raw_mode(opened: Any) -> str:
    """Pillow's name for the layout of the file's bytes, such as "L;4" or "RGB;16B"."""
    arguments = opened.tile[0].args if opened.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _largest_value(opened: Any) -> int:
    if opened.mode == "1":
        return 1
    if opened.format == "PPM" and opened.tile[0].codec_name != "raw":
        return int(opened.tile[0].args[1])
    # In a BMP file, the number is of a whole pixel's bits.
    bits = opened.format != "BMP" and re.search(r";(\d+)", _raw_mode(opened) + opened.mode)
    return 2 ** int(bits[1]) - 1 if bits else 255


def _stated_bits(kind: str | None, header: bytes, tags: dict[int, Any]) -> int | None:
    if kind == "PNG" and (significant := re.search(rb"\0\0\0[\1-\4]sBIT([\1-\x10])", header)):
        return significant[1][0]
    # Some programs store the brightest pixel's value in this tag. Only 4095 and its like state a depth.
    brightest = int(np.max(tags.get(Tag.MaxSampleValue, 0)))
    return brightest.bit_length() if brightest >= 255 and not brightest & (brightest + 1) else None


def _pages(opened: Any) -> int:
    # A phone's JPEG may carry a preview or a depth map, and a TIFF smaller copies of its first page.
    count = 1 if opened.format == "MPO" else getattr(opened, "n_frames", 1)
    if count > 1 and opened.format == "TIFF":
        opened.seek(count - 1)
        return 1 if opened.tag_v2.get(Tag.NewSubfileType, 0) & 1 else count
    return count


def _lossy_format(kind: str | None, header: bytes, picture: Image.Image) -> str | None:
    if kind in ("JPEG", "MPO") or "jpeg" in str(picture.info.get("compression")):
        return "JPEG"
    return kind if kind == "AVIF" or (kind == "WEBP" and b"VP8L" not in header) else None
