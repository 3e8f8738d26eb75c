"""Finding and decoding image files."""

import os
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from autoeval.errors import InputError

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


def find_images(folder: Path) -> list[Path]:
    """Image files at any depth, in a fixed order, without the hidden files that systems leave."""
    if not folder.is_dir():
        raise InputError(f"There is no folder at {folder}.")
    found: list[Path] = []
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__MACOSX"))]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        found.extend(path for path in paths if path.suffix.lower() in SUFFIXES)
    if not found:
        raise InputError(f"There are no images in the folder {folder} (PNG, JPEG, WebP, BMP or TIFF).")
    return sorted(found)


def open_rgb(file: Path | BinaryIO, name: str | None = None) -> Image.Image:
    """The picture as a viewer shows it: upright, in 8-bit RGB, and black where it is transparent."""
    try:
        with Image.open(file) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"The image {name or file} is damaged or cannot be read: {error}") from error
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips deep images at 255 and does not scale them.
        white = 1 if image.mode == "F" else 65535
        image = Image.fromarray(np.rint(np.asarray(image) / white * 255).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image.convert("RGB")
