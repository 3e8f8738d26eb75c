"""Opens images from an array, an array file, a folder, a CSV table, a COCO file or records."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from autoeval.core.errors import InputError
from autoeval.core.paths import as_path, is_path
from autoeval.data.images import as_array, channels_last
from autoeval.io.arrays import (
    is_array_file,
    open_array,
)
from autoeval.io.coco import is_coco, open_coco
from autoeval.io.decoding import open_stored
from autoeval.io.files import image_names, require_one_split
from autoeval.io.layouts import listed_files, selected, tables_in
from autoeval.io.loaders import open_loader
from autoeval.io.sources import ArrayImages, FileImages, ImageSource
from autoeval.io.streams import collect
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
# `FileImages` (see `sources.py`; `coco.py` is an example), and add a branch to `_opened`. If the format holds
# labels, add it to `_stored_labels` in `labelled.py`. A new image suffix goes in `files.py`, an array format
# in `arrays.py`, and a mask format in `masks/files.py`. A format that is read row by row goes in
# `shards.py`, and another library's data set in `loaders.py`.

_log = logging.getLogger("autoeval")


def collected(given: Any, what: str = "images") -> Any:
    """Reads images that come as records, so that they can be opened many times. Others stay as they are."""
    return collect(loader) if (loader := open_loader(given, what)) else given


def with_images_collected(options: Mapping[str, Any]) -> dict[str, Any]:
    """Collects the keywords of `fit` that hold images."""
    kinds = {"train": "training images", "backgrounds": "backgrounds"}
    return {
        name: collected(value, kinds[name]) if name in kinds else value for name, value in options.items()
    }


def open_images(given: Any, what: str = "images") -> ImageSource:
    """Opens the images that are meant. Labels are not used, so a target's cannot affect an estimate."""
    whole = listed_files(given)[0] if is_table(given) else open_whole(given, what)
    if whole.listing:
        require_one_split(whole.files, whole.listing[0].splits(whole.files))
    if whole is given or whole.listing or not whole.files.where:
        return whole
    chosen = selected(whole, list(tables_in(whole)) if type(whole) is FileImages else [])
    assert isinstance(whole, FileImages)
    return FileImages(whole.folder, [whole.names[index] for index in chosen]).read_as(given)


def open_whole(given: Any, what: str = "images") -> ImageSource:
    """Opens all images of an array or a path, and leaves `where` to the caller. Records obey it at once."""
    if isinstance(given := collected(given, what), ImageSource):
        return given
    return listed_files(given, strict=False)[0] if is_table(given) else _opened(given, what).read_as(given)


def _opened(given: Any, what: str) -> ImageSource:
    if not is_path(given):
        return ArrayImages(channels_last(as_array(given, f"The {what}")), what)
    path = as_path(given)
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    if path.is_dir():
        return _open_folder(path)
    if is_coco(path):
        return open_coco(path)
    if is_array_file(path):
        return ArrayImages(open_array(path, "images"), f"images in {path}")
    raise InputError(
        f"{path} is not a folder of images, a CSV table, a COCO file, or an .npz, .npy, idx, Parquet or "
        "tar file."
    )


def _open_folder(folder: Path) -> FileImages:
    photographs, masks = separate_masks(folder, image_names(folder))
    if masks:
        _log.info(
            f"{len(masks):,} files in {folder}, such as {masks[0]}, are taken for masks, and not images."
        )
    return FileImages(folder, photographs)
