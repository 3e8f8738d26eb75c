"""Reads images from an array or from files a block at a time, so that they need not all fit in memory."""

import math
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image

from autoeval.core.errors import InputError, Notice, listed
from autoeval.data.images import Indices, checked_pixels, shape_with_channels, to_float
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.array_files import StoredArray
from autoeval.io.image_files import open_rgb

_BLOCK_VALUES = 2**20
_FILES_IN_A_BLOCK = 16

# Limits memory use, since each thread may hold a full-size photograph.
_MOST_DECODERS = 8


class Block(NamedTuple):
    indices: Indices
    images: Float[np.ndarray, "n h w c"]


class ImageSource(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str: ...

    @abstractmethod
    def blocks(self, order: Indices, convert: Preprocessing) -> Iterator[Block]:
        """Yields the converted images in this order, and skips those that cannot be read."""

    @property
    def notices(self) -> tuple[Notice, ...]:
        """Warnings about the images read so far."""
        return ()

    def read(self, order: Indices, convert: Preprocessing) -> Block:
        images = np.empty((len(order), *convert.shape), np.float32)
        indices: list[int] = []
        for block in self.blocks(order, convert):
            images[len(indices) : len(indices) + len(block.indices)] = block.images
            indices += block.indices.tolist()
        return Block(np.array(indices, int), images[: len(indices)])

    def batches(self, order: Indices, convert: Preprocessing, size: int) -> Iterator[Block]:
        """Yields batches of one shape. The last is padded with repeats, which have no `indices`."""
        waiting = Block(order[:0], np.empty((0, *convert.shape), np.float32))
        for block in self.blocks(order, convert):
            indices, images = map(np.concatenate, zip(waiting, block, strict=True))
            whole = len(indices) // size * size
            for start in range(0, whole, size):
                yield Block(indices[start : start + size], images[start : start + size])
            waiting = Block(indices[whole:], images[whole:])
        if len(waiting.indices):
            yield Block(waiting.indices, np.resize(waiting.images, (size, *convert.shape)))


class ArrayImages(ImageSource):
    def __init__(self, array: np.ndarray | StoredArray, what: str = "images") -> None:
        self.array, self.what = array, what
        self.shape = shape_with_channels(array.shape, what)

    def __len__(self) -> int:
        return self.shape[0]

    def name(self, index: int) -> str:
        return f"image {index}"

    def blocks(self, order: Indices, convert: Preprocessing) -> Iterator[Block]:
        step = max(1, _BLOCK_VALUES // max(math.prod(self.shape[1:]), math.prod(convert.shape)))
        for start in range(0, len(order), step):
            indices = order[start : start + step]
            pixels = self.array[indices].reshape(-1, *self.shape[1:])
            yield Block(indices, to_float(convert(checked_pixels(pixels, self.what, indices))))


class FileImages(ImageSource):
    """Image files, whose `names` are relative to `folder`."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self.folder, self.names = folder, names
        self._unreadable: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self.names)

    def name(self, index: int) -> str:
        return self.names[index]

    def picture(self, index: int) -> Image.Image:
        return open_rgb(self.folder / self.names[index], self.names[index])

    def blocks(self, order: Indices, convert: Preprocessing) -> Iterator[Block]:
        threads = min(_MOST_DECODERS, os.cpu_count() or 1)
        pool, ahead = ThreadPoolExecutor(threads), deque[Future[Block]]()
        try:
            for start in range(0, len(order), _FILES_IN_A_BLOCK):
                ahead.append(pool.submit(self._decode, order[start : start + _FILES_IN_A_BLOCK], convert))
                if len(ahead) > 2 * threads:
                    yield ahead.popleft().result()
            yield from (each.result() for each in ahead)
        finally:
            pool.shutdown(cancel_futures=True)
        if len(self._unreadable) == len(self):
            raise InputError(f"No image in {self.folder} can be read. {self._unreadable[0]}")

    @property
    def notices(self) -> tuple[Notice, ...]:
        if not self._unreadable:
            return ()
        names = [self.names[index] for index in sorted(self._unreadable)]
        message = (
            f"{len(names):,} of {len(self):,} images cannot be read and are left out: {listed(names, 100)}. "
            f"{self._unreadable[min(self._unreadable)]}"
        )
        return (Notice("unreadable_images", message),)

    def _decode(self, indices: Indices, convert: Preprocessing) -> Block:
        images, readable = np.empty((len(indices), *convert.shape), np.float32), np.ones(len(indices), bool)
        for place, index in enumerate(indices.tolist()):
            try:
                picture = self.picture(index)
            except InputError as error:
                self._unreadable[index], readable[place] = str(error), False
            else:
                images[place] = to_float(convert(np.asarray(picture)[None]))[0]
        return Block(indices[readable], images[readable])
