"""Decodes an image file as a viewer shows it, by what its header says about the pixels."""

import io
import os
import re
import struct
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image
from PIL.ExifTags import Base as Tag

from autoeval.core.errors import InputError
from autoeval.core.paths import is_remote
from autoeval.data.images import MOST_PIXELS
from autoeval.io.files import to_assume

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
        with Image.open(_local(file)) as opened:
            if opened.width * opened.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            return _decoded(opened)
    except Image.DecompressionBombError as error:
        raise InputError(f"{what} is past the limit of {MOST_PIXELS:,} pixels.") from error
    except Exception as error:  # Decoders raise many kinds of error on damaged files.
        cause = "" if isinstance(error, Image.UnidentifiedImageError) else f": {error}"
        raise InputError(f"{what} is damaged or cannot be read{cause}.") from error


def _local(file: Path | BinaryIO) -> Any:
    """A remote file is fetched in one request, and not in Pillow's many small reads."""
    return io.BytesIO(file.read_bytes()) if isinstance(file, os.PathLike) and is_remote(file) else file


def low_bytes(file: Path | BinaryIO) -> UInt8[np.ndarray, "h w 3"] | None:
    """Returns what Pillow drops from 16-bit RGB, by having it decode the file in the other byte order."""
    with Image.open(_local(file)) as opened:
        channels, _, order = _raw_mode(opened).partition(";16")
        if not channels.startswith("RGB") or not order:
            return None
        swapped = f"{channels};16{'L' if order.replace('N', sys.byteorder[0].upper()) == 'B' else 'B'}"
        opened.tile = [
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in opened.tile
        ]
        return np.asarray(upright(opened))[..., :3]


def turned(picture: Image.Image, orientation: int, back: bool = False) -> Image.Image:
    """Turns a picture as an EXIF orientation asks or, with `back`, undoes that."""
    turn = _TURNS.get(_UNDONE_BY.get(orientation, orientation) if back else orientation)
    return picture.copy() if turn is None else picture.transpose(turn)


def upright(opened: Any) -> Image.Image:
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
    orientation, picture = _orientation(opened), upright(opened)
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


_SIDEWAYS = (5, 6, 7, 8)
_DARK = 64

# This share of the pixels may be brighter than white, as a sensor's hot pixels are.
_HOT = 0.001


class Decoded(NamedTuple):
    """An upright picture.

    Attributes:
        orientation: The EXIF orientation that turned it.
        doubt: What had to be guessed, and how to settle it. It continues a sentence on the image.
        brightest: For a 16-bit file whose depth nothing states, its largest value apart from hot pixels.
    """

    picture: Image.Image
    orientation: int = 1
    doubt: str | None = None
    brightest: int | None = None

    def annotated_as_stored(self, size: tuple[int, ...], assume: Collection[str]) -> tuple[bool, str | None]:
        """Whether annotations for this (width, height) fit the unturned picture, and any doubt."""
        if self.orientation in _SIDEWAYS and size[0] != size[1]:
            return size == self.picture.size[::-1], None
        if self.orientation == 1 or "upright" in assume or "unturned" in assume:
            return "unturned" in assume, None
        return False, (
            "has an EXIF orientation, and its annotations fit it both upright and as it is stored. "
            + to_assume("upright", "unturned")
        )


def open_rgb(file: Path | BinaryIO, name: str | None = None) -> Image.Image:
    return decode(file, name).picture


def decode(
    file: Path | BinaryIO, name: str | None = None, bit_depth: int | None = None, assume: Collection[str] = ()
) -> Decoded:
    """`bit_depth` says how many bits are in use, if the file has more than eight."""
    what = f"The image {name or file}"
    stored = open_stored(file, what)
    decoded = Decoded(stored.picture, stored.orientation)
    if stored.picture.mode.startswith(("I", "F")) or (stored.is_deep_colour and stored.format != "PPM"):
        decoded = _in_8_bits(stored, file, bit_depth, what)
    picture, doubt = decoded.picture, decoded.doubt
    # Every library reads an animation by its first frame, but a stack's pages may each be an image.
    if stored.pages > 1 and stored.format == "TIFF" and "first-page" not in assume:
        doubt = f"has {stored.pages} pages. Save each as a file, or is one enough? {to_assume('first-page')}"
    if picture.has_transparency_data:
        picture, unclear = _on_a_background(picture.convert("RGBA"), assume)
        doubt = doubt or unclear
    return decoded._replace(picture=picture.convert("RGB"), doubt=doubt)


def _in_8_bits(stored: StoredImage, file: Path | BinaryIO, bit_depth: int | None, what: str) -> Decoded:
    """Scales a deep or float image, which Pillow would clip at 255."""
    picture, values = stored.picture, np.asarray(stored.picture)
    if picture.mode == "I" and stored.format == "TIFF":
        raise InputError(f"{what} has signed or 32-bit pixels, so its white is unknown.")
    if stored.is_deep_colour:
        values = values[..., :3].astype(np.uint16) * 257
        if (bit_depth or stored.stated_bits or 16) == 16 or (low := low_bytes(file)) is None:
            brightest = None if bit_depth or stored.stated_bits else _brightest(values) | 0xFF
            return Decoded(picture, stored.orientation, None, brightest)
        values = values & 0xFF00 | low
    white = _white(stored, values, bit_depth)
    shares, doubt = np.nan_to_num(values / np.float32(white), nan=2), None
    if np.mean((shares < -0.01) | (shares > 1.01)) > _HOT:
        remedy = "Scale them to that range." if white == 1 else "Give its `bit_depth` or --bit-depth."
        doubt = f"has values outside 0..{white}, so its white is unknown. {remedy}"
    shares = 1 - shares if stored.white_is_zero else shares
    scaled = Image.fromarray(np.rint(255 * shares.clip(0, 1)).astype(np.uint8))
    if picture.mode == "RGBA":
        scaled.putalpha(picture.getchannel("A"))
    is_unstated = white == stored.largest == 65535 and not bit_depth and not stored.stated_bits
    return Decoded(scaled, stored.orientation, doubt, _brightest(values) if is_unstated else None)


def _brightest(values: np.ndarray) -> int:
    return int(np.quantile(values.ravel()[:: 1 + values.size // 50_000], 1 - _HOT, method="higher"))


def _white(stored: StoredImage, values: np.ndarray, bit_depth: int | None) -> int:
    if stored.picture.mode == "F":
        return 1
    if stored.format == "PPM" and stored.largest < 65535:
        return 65535  # Pillow has scaled it already.
    stated = stored.stated_bits or 16
    # PNG wants values scaled up to 16 bits whatever depth is stated, but not all programs do that. In a dark
    # image, scaling leaves the low bits empty.
    if values.max() >= 2**stated or (stored.format == "PNG" and np.max(values % 2 ** (16 - stated)) <= 1):
        stated = 16
    return min(stored.largest, 2 ** (bit_depth or stated) - 1)


def _on_a_background(picture: Image.Image, assume: Collection[str]) -> tuple[Image.Image, str | None]:
    """Puts black ink on white and all else on black. It has a doubt if the black may hide an outline."""
    alpha = np.asarray(picture.getchannel("A"))
    if alpha.min() == 255:
        return picture, None
    dark = np.asarray(picture)[alpha > 0, :3].max(axis=1) < _DARK
    asked = next((colour for colour in ("black", "white") if f"on-{colour}" in assume), None)
    background = Image.new("RGBA", picture.size, asked or ("white" if dark.all() else "black"))
    doubt = None
    if not (asked or dark.all()) and dark.mean() > 0.1:
        doubt = f"is partly transparent, and has dark and light parts. {to_assume('on-black', 'on-white')}"
    return Image.alpha_composite(background, picture), doubt
