"""The photographs that backgrounds are cut from."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from autoeval.core.errors import InputError
from autoeval.core.progress import track
from autoeval.core.storage import PathLike
from autoeval.data.images import checked_images, to_float
from autoeval.io.image_files import find_images
from autoeval.io.pictures import open_rgb

Backgrounds = PathLike | Sequence[np.ndarray] | np.ndarray | None

# All photographs stay on the device, so only this many are taken from a larger collection, evenly spaced.
MAX_PHOTOGRAPHS = 2000


def load_photographs(
    backgrounds: Backgrounds, height: int, width: int, channels: int
) -> UInt8[np.ndarray, "photographs height width channels"]:
    """Loads centre crops of the photographs at one size. Without `backgrounds`, uses the bundled ones."""
    sources: Sequence[Path] | Sequence[np.ndarray] | np.ndarray
    if backgrounds is None:
        sources = _bundled_tiles()
    elif isinstance(backgrounds, str | os.PathLike):
        sources = find_images(Path(backgrounds))
    else:
        sources = backgrounds
    if len(sources) == 0:
        raise InputError("There are no images among the backgrounds.")
    chosen = np.linspace(0, len(sources) - 1, min(len(sources), MAX_PHOTOGRAPHS)).round().astype(int)
    photographs = np.empty((len(chosen), height, width, channels), np.uint8)
    for slot, index in enumerate(track(chosen, "Reading backgrounds")):
        picture = ImageOps.fit(_as_picture(sources[index]), (width, height), Image.Resampling.BILINEAR)
        photographs[slot] = np.atleast_3d(np.asarray(picture.convert("L" if channels == 1 else "RGB")))
    return photographs


def _as_picture(source: Path | str | np.ndarray) -> Image.Image:
    if isinstance(source, str | Path):
        return open_rgb(Path(source))
    pixels = np.rint(to_float(checked_images([source], "backgrounds"))[0] * 255).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def _bundled_tiles() -> list[np.ndarray]:
    """Cuts scikit-learn's two photographs into 48 tiles, since two would give the sets too little variety."""
    from sklearn.datasets import load_sample_images  # slow to import, and rarely needed

    return [
        tile
        for photograph in load_sample_images().images
        for band in np.array_split(photograph, 4, axis=0)
        for tile in np.array_split(band, 6, axis=1)
    ]
