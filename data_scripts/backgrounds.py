"""Background photographs from COCO."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from autoeval.core.loops import track
from autoeval.core.storage import atomic_path
from autoeval.io.decoding import open_rgb
from autoeval.io.files import find_images
from data_scripts.coco_photographs import BACKGROUNDS, OBJECTS, names_in, open_photographs
from data_scripts.sources import Sources

DEFAULT_COUNT = 1000
_LONG_SIDE = 256
_JPEG_QUALITY = 80


def build_backgrounds(sources: Sources, out: Path, count: int = DEFAULT_COUNT) -> None:
    """Writes the photographs. A larger count adds to a smaller one's, and existing files are kept."""
    folder, taken = out / BACKGROUNDS, names_in(out / OBJECTS)
    with open_photographs(sources, "train2017", "val2017") as readers:
        free = [name for name in np.random.RandomState(0).permutation(sorted(readers)) if name not in taken]
        for name in track(free[:count], "Backgrounds"):
            if not (folder / name).exists():
                photograph = open_rgb(io.BytesIO(readers[name]()), name)
                photograph.thumbnail((_LONG_SIDE, _LONG_SIDE), Image.Resampling.LANCZOS)
                with atomic_path(folder / name) as scratch:
                    photograph.save(scratch, quality=_JPEG_QUALITY)
    print(f"{folder} holds {len(find_images(folder)):,} photographs")
