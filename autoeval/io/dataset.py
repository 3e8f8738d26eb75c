"""The `Dataset` type: images with what is known of them, in their files or held in memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from autoeval.core.errors import InputError, Notice
from autoeval.core.paths import as_path
from autoeval.data.images import Images, Indices, checked_images
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.subjects import Subjects
from autoeval.io.arrays import (
    MOST_STORED_BYTES,
    MOST_VALUES,
    array_names,
    check_size,
    is_array_file,
    open_array,
)
from autoeval.io.coco import CocoImages
from autoeval.io.label_tables import MatchedTable
from autoeval.io.sources import ArrayImages, Block, ImageSource


@dataclass(frozen=True, eq=False)
class Dataset:
    """Some images of a source. The labels, subjects and masks line up with the `indices`, which are sorted.

    Attributes:
        labels: An array, or a function that reads the labels of some indices, or None.
        origin: Where the labels were read from, in words.
        tables: The tables that say something of the images.
        splits: The name of a column or of the folders that divide the images into splits, and its values.
        masks: The images' foreground masks, once they are held.
        class_names: The names of the classes, if the labels number them and the data set has any.
        summary: A line for the user on what was found.
    """

    source: ImageSource
    indices: Indices
    labels: Any = None
    origin: str = ""
    tables: Sequence[MatchedTable] = ()
    splits: tuple[str, list[str]] | None = None
    subjects: Subjects | None = None
    masks: np.ndarray | None = None
    class_names: Sequence[str] | None = None
    summary: str = ""

    @staticmethod
    def of(source: ImageSource, labels: Any = None, **known: Any) -> "Dataset":
        """Makes a data set of all the source's images."""
        return Dataset(source, np.arange(len(source)), labels, **known)

    def only(self, rows: Any) -> Self:
        """Keeps some images, by their places in `indices` or by a mask."""
        lined_up = {
            "indices": self.indices,
            "labels": self.labels,
            "subjects": self.subjects,
            "masks": self.masks,
        }
        return replace(self, **{name: array[rows] for name, array in lined_up.items() if array is not None})

    def with_named_labels(self) -> Self:
        if self.class_names is None:
            return self
        return replace(self, labels=np.array(self.class_names)[self.labels])

    def labels_of(self, indices: Indices) -> np.ndarray:
        return (
            self.labels(indices)
            if callable(self.labels)
            else self.labels[np.searchsorted(self.indices, indices)]
        )

    @property
    def subject_ids(self) -> Indices | None:
        return self.subjects.subject_ids if self.subjects else None

    @property
    def images(self) -> Images:
        """The images of a data set that `hold` returned."""
        assert isinstance(self.source, HeldImages)
        return self.source.images


class HeldImages(ArrayImages):
    """Images in memory, which keep the names and the warnings of the source that they were read from."""

    def __init__(self, images: Images, original: ImageSource, original_indices: Indices) -> None:
        super().__init__(images)
        self.images, self._original, self.original_indices = images, original, original_indices

    def name(self, index: int) -> str:
        return self._original.name(int(self.original_indices[index]))

    @property
    def notices(self) -> tuple[Notice, ...]:
        return self._original.notices


def hold(data: Dataset, convert: Preprocessing, with_masks: bool = False, may_round: bool = True) -> Dataset:
    """Reads a data set's images into memory, and leaves out those that cannot be read.

    Arrays keep their stored size. Files may differ in size, so they are converted as they are read. A set
    that is too large for floats is held as bytes, if it `may_round` and has no masks. `with_masks` also reads
    any masks that its files hold.
    """
    source, indices, shape = data.source, data.indices, (len(data.indices), *convert.shape)
    path = as_path(source.files)
    in_its_file = isinstance(source, ArrayImages) and is_array_file(path) and "masks" in array_names(path)
    has_masks = with_masks and (in_its_file or isinstance(source, CocoImages))
    is_large = math.prod(source.shape if isinstance(source, ArrayImages) else shape) > MOST_VALUES
    masks = None
    if is_large and may_round and not has_masks:
        indices, images = _as_bytes(source, indices, convert)
    elif isinstance(source, ArrayImages):
        check_size(source.shape, f"The {source.what}")
        rows = indices if len(indices) < len(source) else slice(None)
        images = checked_images(source.array[...], source.what)[rows]
        masks = open_array(path, "masks").whole()[rows] if has_masks else None
        source.check_pixels(convert)
    else:
        check_size(shape, str(source.files))
        indices, images = source.read(indices, convert)
        masks = source.masks(indices, convert) if has_masks and isinstance(source, CocoImages) else None
    read = data.only(np.isin(data.indices, indices))
    return replace(
        read, source=HeldImages(images, source, indices), indices=np.arange(len(indices)), masks=masks
    )


def _as_bytes(source: ImageSource, indices: Indices, convert: Preprocessing) -> Block:
    """The user's own array serves if it needs no conversion, which spares a copy."""
    shape, array = (len(indices), *convert.shape), source.array if isinstance(source, ArrayImages) else None
    if isinstance(array, np.ndarray) and array.dtype == np.uint8 and array.shape == shape:
        source.check_pixels(convert)
        return Block(indices, np.asarray(array))
    if math.prod(shape) > MOST_STORED_BYTES:
        raise InputError(
            f"At the model's size, the images make an array of shape {shape}, which is past the limit of "
            "32 GiB. Use a random part of them."
        )
    return source.read(indices, convert.sparse(), rounded=True)
