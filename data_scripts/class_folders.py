"""Writes a natural-image domain as a folder for each class."""

from collections.abc import Iterable
from pathlib import Path

from PIL import Image, ImageOps

from autoeval.core.errors import InputError, listed
from autoeval.core.loops import track
from autoeval.core.storage import atomic_path
from data_scripts.conversion import atomic_folder
from experiments.datasets import CLASSES

# The class, the file's name without a suffix, and the picture.
Labelled = tuple[str, str, Image.Image]

_SHORT_SIDE = 256
_JPEG_QUALITY = 90


def write_domain(out: Path, domain: str, pictures: Iterable[Labelled]) -> None:
    folder = out / "imageclef" / domain
    with atomic_folder(folder) as new:
        for label, stem, picture in track(pictures, domain):
            with atomic_path(new / label / f"{stem}.jpg") as scratch:
                _reduced(picture).save(scratch, quality=_JPEG_QUALITY)
        if lacking := [label for label in CLASSES.values() if not (new / label).exists()]:
            raise InputError(f"{folder} was not written: the files have no images of {listed(lacking, 12)}.")
    print(f"Wrote {len(list(folder.glob('*/*.jpg'))):,} images to {folder}")


def _reduced(picture: Image.Image) -> Image.Image:
    if min(picture.size) <= _SHORT_SIDE:
        return picture
    return ImageOps.cover(picture, (_SHORT_SIDE, _SHORT_SIDE), Image.Resampling.LANCZOS)
