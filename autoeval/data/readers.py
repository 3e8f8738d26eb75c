"""Image sets from an .npz or .npy file, an idx file or a folder."""

import gzip
import math
import os
import re
import unicodedata
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from autoeval.data.image_files import find_images, open_rgb
from autoeval.data.images import Images, checked_images, to_float
from autoeval.data.labels import Labels, checked_labels
from autoeval.data.preprocessing import Preprocessing
from autoeval.errors import InputError
from autoeval.progress import track
from autoeval.storage import PathLike

_DECODING_ERRORS = (OSError, EOFError, ValueError, NotImplementedError, zipfile.BadZipFile, zlib.error)
_UNSIGNED_BYTES = b"\0\0\x08"


@dataclass(frozen=True)
class ImageSet:
    images: Images
    labels: Labels | None = None
    masks: np.ndarray | None = None


def read_images(path: PathLike, preprocessing: Preprocessing, *, labelled: bool = False) -> ImageSet:
    """Labels and masks are opened only if `labelled`, so a target's labels cannot reach an estimate.

    Arrays keep their stored size. A folder's files differ in size, so they are converted as they are read.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    if path.is_dir():
        return _read_folder(path, preprocessing, labelled)
    if path.suffix.lower() in (".npz", ".npy"):
        arrays = _read_numpy(path, ["images", "labels", "masks"] if labelled else ["images"])
    elif re.search(r"idx\d|ubyte|\.idx", path.name):
        arrays = {"images": _read_idx(path)}
        if labelled:
            arrays["labels"] = _read_idx(_labels_beside(path))
    else:
        raise InputError(f"{path} is not an .npz or .npy file, an idx images file or a folder of images.")
    try:
        images = checked_images(arrays["images"])
        labels = checked_labels(arrays.get("labels"), len(images)) if labelled else None
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return ImageSet(images, labels, arrays.get("masks"))


def as_images(source: Any, preprocessing: Preprocessing, what: str = "images") -> Images:
    """Checked images from an array or a path."""
    if isinstance(source, str | os.PathLike):
        return read_images(source, preprocessing).images
    return checked_images(source, what)


def _read_numpy(path: Path, wanted: list[str]) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            if isinstance(stored, np.ndarray):
                return {"images": stored}
            names, arrays = stored.files, {name: stored[name] for name in wanted if name in stored}
    except _DECODING_ERRORS as error:
        raise InputError(f"{path} is damaged, or holds something other than plain NumPy arrays.") from error
    if "images" not in arrays:
        raise InputError(f"{path} has no array named 'images'; it has: {', '.join(names) or 'nothing'}.")
    return arrays


def _read_idx(path: Path) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except _DECODING_ERRORS as error:
        raise InputError(f"{path} is damaged: {error}.") from error
    if not content.startswith(_UNSIGNED_BYTES) or len(content) < 4:
        raise InputError(f"{path} is damaged, or is not an idx file of unsigned bytes.")
    header = 4 + 4 * content[3]
    shape = [int.from_bytes(content[start : start + 4]) for start in range(4, header, 4)]
    if len(content) != header + math.prod(shape):
        raise InputError(f"{path} is damaged: its length does not fit the shape in its header, {shape}.")
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)


def _labels_beside(path: Path) -> Path:
    labels = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    if labels == path:
        raise InputError(f"{path} is not an idx images file, which is named like train-images-idx3-ubyte.")
    if not labels.is_file():
        raise InputError(f"{path} has no labels: expected the file {labels.name} beside it.")
    return labels


def _read_folder(folder: Path, preprocessing: Preprocessing, labelled: bool) -> ImageSet:
    files = find_images(folder)
    labels = np.array([_class_of(file, folder) for file in files]) if labelled else None
    images = np.empty((len(files), *preprocessing.shape), np.float32)
    for index, file in enumerate(track(files, "Reading images")):
        images[index] = to_float(preprocessing(np.asarray(open_rgb(file))[None]))[0]
    return ImageSet(images, labels)


def _class_of(file: Path, folder: Path) -> str:
    if file.parent == folder:
        raise InputError(f"{file} has no label: a labelled folder holds one subfolder for each class.")
    # macOS stores accents apart from their letters; other systems do not.
    return unicodedata.normalize("NFC", file.relative_to(folder).parts[0])
