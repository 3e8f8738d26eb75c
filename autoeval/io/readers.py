"""Opens images and their labels from an array, an array file, a folder, a table of files or a COCO file.

To add a file format, write a module in this folder that opens it as `ArrayImages` or as a subclass of
`FileImages` (see `sources.py`; `coco.py` is an example), and add a branch to `open_images`. If the format
holds labels, add it to `_stored_labels` in `labelled.py`. A new image suffix goes in `image_files.py`, an
array format in `array_files.py`, and a mask format in `masks/files.py`.
"""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from autoeval.core.errors import InputError, Notice
from autoeval.data.images import Images, Indices, as_array, checked_images
from autoeval.data.labels import Labels
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.array_files import array_names, check_size, is_array_file, open_array
from autoeval.io.coco import CocoImages, open_coco
from autoeval.io.coco_file import is_coco
from autoeval.io.image_files import image_names
from autoeval.io.image_tables import listed_files, selected, tables_in
from autoeval.io.masks_beside import separate_masks
from autoeval.io.selection import require_one_split
from autoeval.io.sources import ArrayImages, FileImages, ImageSource
from autoeval.io.tables import is_table

_log = logging.getLogger("autoeval")


@dataclass(frozen=True)
class ImageSet:
    """Images in memory. `indices` are their positions in the `source` that they were read from."""

    images: Images
    labels: Labels | None = None
    masks: np.ndarray | None = None
    source: ImageSource | None = None
    indices: Indices | None = None

    @property
    def notices(self) -> tuple[Notice, ...]:
        return self.source.notices if self.source else ()

    def name_of(self, place: int) -> str:
        if self.source is None or self.indices is None:
            return f"image {place}"
        return self.source.name(int(self.indices[place]))


def is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def open_images(given: Any, what: str = "images") -> ImageSource:
    """Opens the images that are meant. Labels are not used, so a target's cannot affect an estimate."""
    if isinstance(given, ImageSource):
        return given
    if is_table(given):
        source, (table, _) = listed_files(given)
        require_one_split(source.files, table.splits(source.files))
        return source
    whole = open_whole(given, what)
    if not whole.files.where:
        return whole
    chosen = selected(whole, list(tables_in(whole)) if type(whole) is FileImages else [])
    assert isinstance(whole, FileImages)
    return FileImages(whole.folder, [whole.names[index] for index in chosen]).read_as(given)


def open_whole(given: Any, what: str = "images") -> ImageSource:
    """Opens all images of an array or a path, and leaves `where` to the caller."""
    if isinstance(given, ImageSource) or is_table(given):
        return given if isinstance(given, ImageSource) else listed_files(given, strict=False)[0]
    return _opened(given, what).read_as(given)


def _opened(given: Any, what: str) -> ImageSource:
    if isinstance(given, list | tuple) and any(map(is_path, given)):
        raise InputError(
            f"The {what} are a list of paths. Give their folder, or a CSV table that lists them."
        )
    if not is_path(given):
        return ArrayImages(as_array(given, f"The {what}"), what)
    path = Path(given)
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    if path.is_dir():
        return _open_folder(path)
    if is_coco(path):
        return open_coco(path)
    if is_array_file(path):
        return ArrayImages(open_array(path, "images"), f"images in {path}")
    raise InputError(
        f"{path} is not a folder of images, a CSV table, a COCO file, or an .npz, .npy or idx file."
    )


def _open_folder(folder: Path) -> FileImages:
    photographs, masks = separate_masks(folder, image_names(folder))
    if masks:
        _log.info(
            f"{len(masks):,} files in {folder}, such as {masks[0]}, are taken for masks, and not images."
        )
    return FileImages(folder, photographs)


def read_into_memory(
    given: Any,
    source: ImageSource,
    indices: Indices,
    labels: Labels | None,
    preprocessing: Preprocessing,
    with_masks: bool = False,
) -> ImageSet:
    """Reads the images at `indices`.

    Arrays keep their stored size. Files may differ in size, so they are converted as they are read.
    """
    if isinstance(source, ArrayImages):
        check_size(source.shape, f"The {source.what}")
        images = checked_images(source.array[...], source.what)
        has_masks = with_masks and is_path(given) and "masks" in array_names(Path(given))
        masks = open_array(Path(given), "masks").whole() if has_masks else None
        if len(indices) < len(source):
            images, masks = images[indices], None if masks is None else masks[indices]
        source.check_pixels(preprocessing)
        return ImageSet(images, labels, masks, source, indices)
    check_size((len(indices), *preprocessing.shape), str(given))
    read = source.read(indices, preprocessing)
    kept = None if labels is None else labels[np.isin(indices, read.indices)]
    masks = (
        source.masks(read.indices, preprocessing) if isinstance(source, CocoImages) and with_masks else None
    )
    return ImageSet(read.images, kept, masks, source, read.indices)
