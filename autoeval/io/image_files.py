"""Finding and decoding image files."""

import logging
import os
import unicodedata
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from autoeval.core.errors import InputError, listed
from autoeval.data.images import MOST_PIXELS

SUFFIXES = {
    *(".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
    # Pillow may not support these. Such files are then reported as unreadable, and not skipped silently.
    *(".avif", ".heic", ".heif", ".jp2", ".jxl"),
}

_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}

_log = logging.getLogger("autoeval")


def find_images(folder: Path) -> list[Path]:
    return [folder / name for name in image_names(folder)]


def image_names(folder: Path, *, quiet: bool = False, also: tuple[str, ...] = ()) -> list[str]:
    """Lists the image files at any depth, relative to `folder` and in a fixed order.

    Hidden files and system files are skipped. `also` has further suffixes to accept.
    """
    if not folder.is_dir():
        raise InputError(f"There is no folder at {folder}.")
    images: list[str] = []
    others: list[str] = []
    for parent, subfolders, names in os.walk(folder, onerror=_raise, followlinks=True):
        subfolders[:] = [n for n in subfolders if _is_visible(n) and not _leads_back(Path(parent, n))]
        inside = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        for name in filter(_is_visible, names):
            (images if is_image_name(name) or name.lower().endswith(also) else others).append(inside + name)
    if not images:
        raise InputError(f"There are no images in the folder {folder} (PNG, JPEG, WebP, BMP or TIFF).")
    if others and not quiet:
        _log.info(f"Not read from {folder}, since they are not named as images: {listed(sorted(others))}.")
    return sorted(images, key=name_order)


def is_image_name(name: str) -> bool:
    return f".{name.rpartition('.')[2].lower()}" in SUFFIXES


def name_order(name: str) -> str:
    """Returns a key that sorts paths folder by folder, even on macOS, which stores accents separately."""
    return unicodedata.normalize("NFC", name).replace("/", "\0")


def open_rgb(file: Path | BinaryIO, name: str | None = None) -> Image.Image:
    """Opens an image as a viewer shows it: upright, in 8-bit RGB, and black where it is transparent."""
    try:
        with Image.open(file) as stored:
            if stored.width * stored.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(stored)
    except Image.DecompressionBombError as error:
        raise InputError(f"The image {name or file} is past the limit of {MOST_PIXELS:,} pixels.") from error
    except Exception as error:  # Decoders raise many kinds of error on damaged files.
        cause = "" if isinstance(error, Image.UnidentifiedImageError) else f": {error}"
        raise InputError(f"The image {name or file} is damaged or cannot be read{cause}.") from error
    if image.mode == "I" and stored.format == "TIFF":
        raise InputError(f"The image {name or file} has signed or 32-bit pixels, so its white is unknown.")
    if image.mode.startswith(("I", "F")):
        image = _in_8_bits(image, name or str(file))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image.convert("RGB")


def _in_8_bits(image: Image.Image, name: str) -> Image.Image:
    """Scales a 16-bit or float image to 8 bits. Pillow's own conversion would clip it at 255."""
    white = 1 if image.mode == "F" else 65535
    shares = np.asarray(image) / np.float32(white)
    if not np.all((shares > -0.01) & (shares < 1.01)):
        raise InputError(f"The image {name} has values outside 0..{white}, so its white is unknown.")
    return Image.fromarray(np.rint(255 * shares.clip(0, 1)).astype(np.uint8))


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FILES


def _leads_back(folder: Path) -> bool:
    """Whether `folder` links to a folder above it, which would list the same images endlessly."""
    return folder.is_symlink() and any(folder.samefile(above) for above in folder.absolute().parents)


def _raise(error: OSError) -> None:
    raise InputError(f"The folder {error.filename} cannot be read: {error.strerror}.") from error
