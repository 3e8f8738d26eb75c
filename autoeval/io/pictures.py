"""Decodes an image file to 8-bit RGB, as a viewer shows it."""

from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from autoeval.core.errors import InputError, Notice
from autoeval.io.stored_image import StoredImage, low_bytes, open_stored

# Each message continues "3 of 50 images ...".
_SEVERAL_PAGES = Notice(
    "several_pages", "have several pages or frames, of which only the first is read. Save each as a file"
)
_DARK_ON_TRANSPARENT = Notice(
    "transparent_images",
    "are partly transparent, and their dark parts may vanish on the black that is put behind them. Save them "
    "on the background that the model expects",
)
_FITS_EITHER_WAY = Notice(
    "turned_images",
    "have an EXIF orientation, and their annotations are taken to fit them upright. If the annotation tool "
    "ignored it, remove it from the files",
)

_SIDEWAYS = (5, 6, 7, 8)
_DARK = 64


class Decoded(NamedTuple):
    """An upright picture.

    Attributes:
        orientation: The EXIF orientation that turned it.
        remarks: Choices that had to be made, and that the user should hear of.
        brightest: For a 16-bit file whose depth nothing states, its largest value.
    """

    picture: Image.Image
    orientation: int = 1
    remarks: tuple[Notice, ...] = ()
    brightest: int | None = None

    def fits_only_as_stored(self, size: tuple[int, ...]) -> bool:
        """Whether annotations for this (width, height) were drawn before the picture was turned upright."""
        return self.orientation in _SIDEWAYS and self.picture.size != size == self.picture.size[::-1]

    def remarks_for(self, size: tuple[int, ...]) -> tuple[Notice, ...]:
        """The remarks, with one more if annotations for this size fit both before and after the turn."""
        keeps_size = self.orientation not in _SIDEWAYS or size[0] == size[1]
        return (*self.remarks, _FITS_EITHER_WAY) if self.orientation != 1 and keeps_size else self.remarks


def open_rgb(file: Path | BinaryIO, name: str | None = None) -> Image.Image:
    return decode(file, name).picture


def decode(file: Path | BinaryIO, name: str | None = None, bit_depth: int | None = None) -> Decoded:
    """`bit_depth` says how many bits are in use, if the file has more than eight."""
    what = f"The image {name or file}"
    stored = open_stored(file, what)
    picture, brightest = stored.picture, None
    remarks: tuple[Notice, ...] = (_SEVERAL_PAGES,) if stored.pages > 1 else ()
    if picture.mode.startswith(("I", "F")) or (stored.is_deep_colour and stored.format != "PPM"):
        picture, brightest = _in_8_bits(stored, file, bit_depth, what)
    if picture.has_transparency_data:
        picture, hides_parts = _on_a_background(picture.convert("RGBA"))
        remarks += (_DARK_ON_TRANSPARENT,) if hides_parts else ()
    return Decoded(picture.convert("RGB"), stored.orientation, remarks, brightest)


def _in_8_bits(
    stored: StoredImage, file: Path | BinaryIO, bit_depth: int | None, what: str
) -> tuple[Image.Image, int | None]:
    """Scales a deep or float image, which Pillow would clip at 255. Also returns `Decoded.brightest`."""
    picture, values = stored.picture, np.asarray(stored.picture)
    if picture.mode == "I" and stored.format == "TIFF":
        raise InputError(f"{what} has signed or 32-bit pixels, so its white is unknown.")
    if stored.is_deep_colour:
        values = values[..., :3].astype(np.uint16) * 257
        if (bit_depth or stored.stated_bits or 16) == 16 or (low := low_bytes(file)) is None:
            return picture, None if bit_depth or stored.stated_bits else int(values.max()) | 0xFF
        values = values & 0xFF00 | low
    white = _white(stored, values, bit_depth)
    shares = values / np.float32(white)
    if not np.all((shares > -0.01) & (shares < 1.01)):
        raise InputError(f"{what} has values outside 0..{white}, so its white is unknown.")
    shares = 1 - shares if stored.white_is_zero else shares
    scaled = Image.fromarray(np.rint(255 * shares.clip(0, 1)).astype(np.uint8))
    if picture.mode == "RGBA":
        scaled.putalpha(picture.getchannel("A"))
    is_unstated = white == stored.largest == 65535 and not bit_depth and not stored.stated_bits
    return scaled, int(values.max()) if is_unstated else None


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


def _on_a_background(picture: Image.Image) -> tuple[Image.Image, bool]:
    """Puts black ink on white and all else on black. Also says whether the black may hide an outline."""
    alpha = np.asarray(picture.getchannel("A"))
    if alpha.min() == 255:
        return picture, False
    visible = np.asarray(picture)[alpha > 0, :3].max(axis=1)
    is_ink = visible.max(initial=0) < _DARK
    background = Image.new("RGBA", picture.size, "white" if is_ink else "black")
    return Image.alpha_composite(background, picture), not is_ink and bool(np.mean(visible < _DARK) > 0.1)
