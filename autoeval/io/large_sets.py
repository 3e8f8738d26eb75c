"""Holds a seed set or a training set of any size. One that is too large for floats is held as bytes."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from autoeval.core.errors import InputError
from autoeval.data.images import Images, Indices
from autoeval.data.labels import Labels
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.array_files import MOST_STORED_BYTES, MOST_VALUES, array_names
from autoeval.io.coco import CocoImages
from autoeval.io.readers import ImageSet, is_path, read_into_memory
from autoeval.io.sources import ArrayImages, ImageSource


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
