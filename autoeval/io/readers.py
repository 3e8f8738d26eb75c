"""Opens images from an array, an array file, a folder, a table or a COCO file, and holds them."""

import logging
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from autoeval.core.errors import InputError, Notice
from autoeval.data.images import Images, Indices, as_array, checked_images
from autoeval.data.labels import Labels
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.arrays import (
    MOST_STORED_BYTES,
    MOST_VALUES,
    array_names,
    check_size,
    is_array_file,
    open_array,
)
from autoeval.io.coco import CocoImages, is_coco, open_coco
from autoeval.io.decoding import open_stored
from autoeval.io.files import image_names, require_one_split
from autoeval.io.layouts import listed_files, selected, tables_in
from autoeval.io.sources import ArrayImages, FileImages, ImageSource
from autoeval.io.tables import is_table

_FOR_A_MASK = r"mask|seg|segmentation|gt|ground[-_ ]?truth|label|anno|annotation|manual|pred|prediction"
_FOR_A_PHOTOGRAPH = r"image|img|photo|sat|rgb"


def _as_a_word(words: str) -> re.Pattern[str]:
    """Finds one of the words as a folder, or at either end of a file's name. A number may follow it there."""
    return re.compile(rf"(?:^|(?<=/))(?:{words})s?[-_. /]|[-_. ](?:{words})s?(?:[-_ ]?\d)?$")


_MASK_WORD, _EITHER_WORD = _as_a_word(_FOR_A_MASK), _as_a_word(f"{_FOR_A_MASK}|{_FOR_A_PHOTOGRAPH}")
_SUFFIXES = re.compile(r"(\.jpe?g)?\.\w+$")
_MOST_COLOURS = 4096


def separate_masks(folder: Path, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the photographs and the masks among `names`.

    A mask has a photograph's name, with a word such as "mask" or as a PNG beside a JPEG. It also has far
    fewer colours, unlike a copy or a picture of a masked face.
    """
    stems = {name: _SUFFIXES.sub("", name.casefold()) for name in names}
    # Of the files with one key, a JPEG without a mask's word is the photograph.
    in_order = sorted(
        names, key=lambda name: (bool(_MASK_WORD.search(stems[name])), name[-4:].lower() == ".png")
    )
    first: dict[str, str] = {}
    partners = {name: first.setdefault(without_mask_words(stems[name]), name) for name in in_order}
    masks = {name: partner for name, partner in partners.items() if name != partner}
    if 10 * len(masks) < len(names) or not _looks_like_a_mask(folder, *next(iter(masks.items()))):
        return list(names), []
    return [name for name in names if name not in masks], [name for name in names if name in masks]


def without_mask_words(stem: str) -> str:
    """Gives a mask and its photograph the same path. `stem` is in lower case and has no suffix."""
    return _EITHER_WORD.sub("", stem)


def _looks_like_a_mask(folder: Path, mask: str, photograph: str) -> bool:
    def colours(name: str) -> int:
        try:
            picture = open_stored(folder / name, name).picture
        except InputError:  # as for an .npy file
            return 1
        plain = picture.convert("F" if len(picture.getbands()) == 1 else "RGB")
        return len(plain.getcolors(_MOST_COLOURS) or range(_MOST_COLOURS))

    return 4 * colours(mask) <= colours(photograph)


# Opens images and their labels from an array, an array file, a folder, a table of files or a COCO file.
# To add a file format, write a module in this folder that opens it as `ArrayImages` or as a subclass of
# `FileImages` (see `sources.py`; `coco.py` is an example), and add a branch to `open_images`. If the format
# holds labels, add it to `_stored_labels` in `labelled.py`. A new image suffix goes in `image_files.py`, an
# array format in `array_files.py`, and a mask format in `masks/files.py`.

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


def hold_images(
    given: Any,
    source: ImageSource,
    indices: Indices,
    labels: Labels | None,
    preprocessing: Preprocessing,
    with_masks: bool = False,
) -> ImageSet:
    """Does what `read_into_memory` does. Past its limit, images without masks are rounded to bytes."""
    shape = (len(indices), *preprocessing.shape)
    in_memory = source.shape if isinstance(source, ArrayImages) else shape
    if math.prod(in_memory) <= MOST_VALUES or (with_masks and _has_masks(given, source)):
        return read_into_memory(given, source, indices, labels, preprocessing, with_masks)
    if (ready := _ready_array(source, shape)) is not None:
        source.check_pixels(preprocessing)
        return ImageSet(ready, labels, None, source, indices)
    if math.prod(shape) > MOST_STORED_BYTES:
        raise InputError(
            f"At the model's size, the images make an array of shape {shape}, which is past the limit of "
            "32 GiB. Use a random part of them."
        )
    read = source.read(indices, preprocessing.sparse(), as_bytes=True)
    kept = None if labels is None else labels[np.isin(indices, read.indices)]
    return ImageSet(read.images, kept, None, source, read.indices)


def _has_masks(given: Any, source: ImageSource) -> bool:
    in_a_file = isinstance(source, ArrayImages) and is_path(given) and "masks" in array_names(Path(given))
    return in_a_file or isinstance(source, CocoImages)


def _ready_array(source: ImageSource, shape: tuple[int, ...]) -> Images | None:
    """Returns the user's own array if it needs no conversion, which spares a copy."""
    array = source.array if isinstance(source, ArrayImages) else None
    is_ready = isinstance(array, np.ndarray) and array.dtype == np.uint8 and array.shape == shape
    return np.asarray(array) if is_ready else None
