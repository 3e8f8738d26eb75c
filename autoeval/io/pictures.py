"""Decodes an image file to 8-bit RGB, as a viewer shows it."""

from collections.abc import Collection
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from autoeval.core.errors import InputError
from autoeval.io.selection import to_assume
from autoeval.io.stored_image import StoredImage, low_bytes, open_stored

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
    asked = next((each for each in ("black", "white") if f"on-{each}" in assume), None)
    background = Image.new("RGBA", picture.size, asked or ("white" if dark.all() else "black"))
    doubt = None
    if not (asked or dark.all()) and dark.mean() > 0.1:
        doubt = f"is partly transparent, and has dark and light parts. {to_assume('on-black', 'on-white')}"
    return Image.alpha_composite(background, picture), doubt
