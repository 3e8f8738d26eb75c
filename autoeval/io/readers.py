"""Opens images and their labels from an array, an array file, a folder, a table of files or a COCO file.

To add a file format, write a module in this folder that opens it as `ArrayImages` or as a subclass of
`FileImages` (see `sources.py`; `coco.py` is an example), and add a branch to `open_images`. If the format
holds labels, add it to `has_labels` and `_stored_labels` too. A new image suffix goes in `image_files.py`, an
array format in `array_files.py`, and a mask format in `masks/files.py`.
"""

import logging
import os
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from autoeval.core.errors import InputError, Notice
from autoeval.data.images import Images, Indices, as_array, checked_images
from autoeval.data.labels import Labels, checked_labels
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.array_files import array_names, check_size, is_array_file, is_idx, open_array
from autoeval.io.coco import CocoImages, open_coco
from autoeval.io.coco_file import is_coco
from autoeval.io.image_files import image_names, name_order
from autoeval.io.label_tables import FileFinder, LabelTable, image_number, read_label_table
from autoeval.io.sources import ArrayImages, FileImages, ImageSource
from autoeval.io.tables import is_table

_log = logging.getLogger("autoeval")


@dataclass(frozen=True)
class ImageSet:
    """Images in memory. `indices` are their positions in the source that they were read from."""

    images: Images
    labels: Labels | None = None
    masks: np.ndarray | None = None
    notices: tuple[Notice, ...] = ()
    indices: Indices | None = None


def is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def open_images(given: Any, what: str = "images") -> ImageSource:
    """Opens images from an array or a path. Labels are not read, so a target's cannot affect an estimate."""
    if isinstance(given, ImageSource):
        return given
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
        return FileImages(path, image_names(path))
    if is_table(path):
        return listed_files(read_label_table(path))[0]
    if is_coco(path):
        return open_coco(path)
    if is_array_file(path):
        return ArrayImages(open_array(path, "images"), f"images in {path}")
    raise InputError(
        f"{path} is not a folder of images, a CSV table, a COCO file, or an .npz, .npy or idx file."
    )


def open_labelled(given: Any, labels: Any = None, classes: Any = None) -> tuple[ImageSource, Indices, Labels]:
    """Returns the images, the indices of those that have a label, and their labels.

    Without `labels`, the labels come from the folder or file at `given`.
    """
    if labels is None and is_table(given):
        table = read_label_table(Path(given))
        files, images = listed_files(table)
        return files, *_in_image_order(table.labelled(images, classes, partly=False))
    source = open_images(given)
    if labels is None and is_path(given):
        labels = _stored_labels(Path(given), source)
    try:
        indices, image_labels = labels_for(source, labels, classes, partly=False)
    except InputError as error:
        if not is_path(given) or is_path(labels):
            raise
        raise InputError(f"{given}: {error}") from error
    if len(indices) < len(source):
        _log.warning(
            f"{len(source) - len(indices):,} of {len(source):,} images have no label and are left out."
        )
    return source, indices, image_labels


def has_labels(given: Any) -> bool:
    """Whether `given` is a path to images that come with labels."""
    if not is_path(given) or not Path(given).exists():
        return False
    path = Path(given)
    if path.is_dir():
        return any("/" in name for name in image_names(path, quiet=True))
    if is_table(path):
        return read_label_table(path).labels is not None
    return is_coco(path) or is_idx(path) or "labels" in array_names(path)


def labels_for(source: ImageSource, labels: Any, classes: Any, *, partly: bool) -> tuple[Indices, Labels]:
    """Returns the indices of the labelled images, and their labels.

    `labels` is a label for each image, a dict from file names or image numbers to labels, or a file of
    labels.
    """
    if is_table(labels):
        table = read_label_table(Path(labels))
        if table.names is not None or isinstance(source, FileImages):
            return _in_image_order(table.labelled(table.found_by(finder_for(source)), classes, partly=partly))
        labels = table.in_order(classes)
    elif is_path(labels):
        labels = read_label_array(Path(labels))
    elif isinstance(labels, Mapping):
        try:
            by_image = _by_image(labels, finder_for(source))
        except InputError as error:
            raise InputError(f"In the labels, {error}") from error
        return _in_image_order(by_image)
    return np.arange(len(source)), checked_labels(labels, len(source))


def _by_image(labels: Mapping[Any, Any], find: Callable[[str], int]) -> dict[int, Any]:
    by_image: dict[int, Any] = {}
    for name, label in labels.items():
        if label is None:
            raise InputError(f"{name!r} has None for a label.")
        if str(first := by_image.setdefault(find(str(name)), label)) != str(label):
            raise InputError(f"the image {name!r} has two labels, {first} and {label}.")
    return by_image


def read_label_array(path: Path) -> np.ndarray:
    if not path.is_file() or not is_array_file(path):
        raise InputError(f"There is no CSV table, .npy, .npz or idx file of labels at {path}.")
    return open_array(path, "labels").whole()


def read_images(given: Any, preprocessing: Preprocessing, *, labelled: bool = False) -> ImageSet:
    if labelled:
        return read_into_memory(given, *open_labelled(given), preprocessing, with_masks=True)
    source = open_images(given)
    return read_into_memory(given, source, np.arange(len(source)), None, preprocessing)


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
        return ImageSet(images, labels, masks, indices=indices)
    check_size((len(indices), *preprocessing.shape), str(given))
    read = source.read(indices, preprocessing)
    kept = None if labels is None else labels[np.isin(indices, read.indices)]
    masks = (
        source.masks(read.indices, preprocessing) if isinstance(source, CocoImages) and with_masks else None
    )
    return ImageSet(read.images, kept, masks, source.notices, read.indices)


def _stored_labels(path: Path, source: ImageSource) -> np.ndarray | None:
    if isinstance(source, CocoImages):
        return source.labels
    if isinstance(source, FileImages):
        return np.array([_class_of(name, path) for name in source.names])
    if is_idx(path):
        return read_label_array(_labels_beside(path))
    return read_label_array(path) if "labels" in array_names(path) else None


def _labels_beside(path: Path) -> Path:
    labels = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    if labels == path:
        raise InputError(f"{path} is not an idx images file, which is named like train-images-idx3-ubyte.")
    if not labels.is_file():
        raise InputError(f"{path} has no labels: expected the file {labels.name} beside it.")
    return labels


def _class_of(name: str, folder: Path) -> str:
    if "/" not in name:
        raise InputError(
            f"{folder / name} has no label: use one subfolder for each class, or a table of files and labels."
        )
    # macOS stores accents apart from their letters; other systems do not.
    return unicodedata.normalize("NFC", name.partition("/")[0])


def listed_files(table: LabelTable) -> tuple[FileImages, list[int]]:
    """Returns the table's files, sorted as a folder's would be, and each row's index among them."""
    folder = table.table.path.parent
    below = cache(partial(image_names, folder, quiet=True))
    finder = cache(lambda: FileFinder(below()))

    def file_of(name: str) -> str:
        return Path(name).as_posix() if os.path.isfile(folder / name) else below()[finder()(name)]  # noqa: PTH113

    files = table.found_by(file_of)
    places = {name: place for place, name in enumerate(sorted(set(files), key=name_order))}
    return FileImages(folder, list(places)), [places[name] for name in files]


def finder_for(source: ImageSource) -> Callable[[str], int]:
    return (
        FileFinder(source.names)
        if isinstance(source, FileImages)
        else partial(image_number, count=len(source))
    )


def _in_image_order(labels: dict[int, Any]) -> tuple[Indices, Labels]:
    if not labels:
        raise InputError("No image has a label.")
    indices = sorted(labels)
    return np.array(indices), checked_labels([labels[index] for index in indices], len(indices))
