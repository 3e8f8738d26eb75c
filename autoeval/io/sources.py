"""Reads images from an array or from files a block at a time, so that they need not all fit in memory."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Shaped, UInt8
from PIL import Image, ImageOps

from autoeval.core.defaults import CROPPED
from autoeval.core.errors import InputError, Notice, listed
from autoeval.core.loops import in_parts, prefetched, track
from autoeval.core.paths import as_path, is_address, is_path
from autoeval.core.storage import PathLike
from autoeval.data.images import (
    Indices,
    PixelCheck,
    as_bytes,
    checked_images,
    checked_pixels,
    joined,
    shape_with_channels,
    to_float,
)
from autoeval.data.preprocessing import Preprocessing, checked_bit_depth
from autoeval.data.sampling import sample_order
from autoeval.io.arrays import StoredArray
from autoeval.io.decoding import Decoded, decode, open_rgb
from autoeval.io.files import as_files, find_images
from autoeval.io.label_tables import MatchedTable
from autoeval.io.manifest import Manifest

_BLOCK_VALUES = 2**20
FILES_IN_A_BLOCK = 16

# Limits memory use, since each thread may hold a full-size photograph.
_MOST_DECODERS = 8

# Cameras fill 8 to 14 bits of a 16-bit file.
_CAMERA_BITS = (8, 10, 12, 14)
_SAMPLE_FOR_DEPTH = 200


class Block(NamedTuple):
    indices: Indices
    images: Float[np.ndarray, "n h w c"]


class ImageSource(ABC):
    """Images by index.

    Attributes:
        files: The user's instructions for reading them.
        is_named: Whether tables call them by names, and not by numbers.
        listing: The table that lists them, if they come from one or from records.
        manifest: What else those records say.
    """

    is_named: bool = False
    listing: MatchedTable | None = None
    manifest: Manifest | None = None

    def __init__(self, count: int) -> None:
        self._count, self._pixel_check, self.files = count, PixelCheck(count), as_files(None)

    def read_as(self, given: Any) -> Self:
        self.files = as_files(given)
        return self

    def __len__(self) -> int:
        return self._count

    def described_by(self, manifest: Manifest) -> Self:
        self.manifest, self.listing, self.is_named = manifest, manifest.listing, manifest.is_named
        return self.read_as(manifest.loader.files)

    def name(self, index: int) -> str:
        return self.manifest.names[index] if self.manifest and self.is_named else f"image {index}"

    def in_turn(self) -> Indices:
        """The order in which to read all images once."""
        return np.arange(len(self))

    def at_random(self) -> Indices:
        """The order in which all images are sampled."""
        return sample_order(len(self))

    def has_pixels(self, indices: Indices) -> Bool[np.ndarray, " n"]:
        """Whether each image can be read again. Of a long stream, only a sample can."""
        return np.ones(len(indices), bool)

    @property
    def unreadable(self) -> int:
        """How many of the images that were tried could not be read."""
        return 0

    @abstractmethod
    def _blocks(self, order: Indices, convert: Preprocessing) -> Iterator[Block]: ...

    def blocks(self, order: Indices, convert: Preprocessing) -> Iterator[Block]:
        """Yields the converted images in this order, and skips those that cannot be read."""
        for block in self._blocks(order, convert):
            self._pixel_check.add(*block)
            yield block

    def check_pixels(self, convert: Preprocessing) -> None:
        """Reads enough images for `notices` to tell whether they are blank."""
        self.read(self._pixel_check.sample, convert)

    @property
    def notices(self) -> tuple[Notice, ...]:
        """Warnings about the images read so far."""
        return tuple(self._pixel_check.notices())

    def read(self, order: Indices, convert: Preprocessing, rounded: bool = False) -> Block:
        indices: list[int] = []

        def pixels() -> Iterator[np.ndarray]:
            for block in self.blocks(order, convert):
                indices.extend(block.indices.tolist())
                yield as_bytes(block.images) if rounded else block.images

        images = joined(pixels(), (len(order), *convert.shape), np.uint8 if rounded else np.float32)
        return Block(np.array(indices, int), images)

    def batches(self, order: Indices, convert: Preprocessing, size: int) -> Iterator[Block]:
        """Yields batches of one shape. The last is padded with repeats, which have no `indices`."""
        waiting, count = list[Block](), 0
        for block in self.blocks(order, convert.sparse()):
            waiting, count = [*waiting, block], count + len(block.indices)
            if count >= size:
                indices, images = _concatenated(waiting)
                whole, count = count - count % size, count % size
                for start in range(0, whole, size):
                    yield Block(indices[start : start + size], images[start : start + size])
                waiting = [Block(indices[whole:], images[whole:])] if count else []
        if count:
            indices, images = _concatenated(waiting)
            yield Block(indices, np.resize(images, (size, *convert.shape)))


def _concatenated(blocks: Sequence[Block]) -> Block:
    return Block(*map(np.concatenate, zip(*blocks, strict=True)))


class ArrayImages(ImageSource):
    def __init__(self, array: np.ndarray | StoredArray, what: str = "images") -> None:
        self.array, self.what = array, what
        self.shape = shape_with_channels(array.shape, what)
        super().__init__(self.shape[0])

    def _blocks(self, order: Indices, convert: Preprocessing) -> Iterator[Block]:
        step = max(1, _BLOCK_VALUES // max(math.prod(self.shape[1:]), math.prod(convert.shape)))
        for indices in in_parts(order, step):
            pixels = self.array[indices].reshape(-1, *self.shape[1:])
            yield Block(indices, to_float(convert(checked_pixels(pixels, self.what, indices))))


class FileImages(ImageSource):
    """Image files, whose `names` are relative to `folder`.

    Attributes:
        bit_depth: These files' own, where it differs from that of the model's preprocessing.
    """

    is_named = True

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        super().__init__(len(names))
        self.folder, self.names = folder, names
        self.bit_depth: int | None = None
        self._unreadable: dict[int, str] = {}

    def name(self, index: int) -> str:
        return self.names[index] if self.is_named else super().name(index)

    def file(self, index: int) -> Path:
        return as_path(name) if is_address(name := self.names[index]) else self.folder / name

    def decode(self, index: int, bit_depth: int | None = None) -> Decoded:
        return decode(self.file(index), self.names[index], bit_depth, self.files.assume)

    def _blocks(self, order: Indices, convert: Preprocessing) -> Iterator[Block]:
        return self._decoded(in_parts(order, FILES_IN_A_BLOCK), convert)

    def _decoded(self, parts: Iterable[Indices], convert: Preprocessing) -> Iterator[Block]:
        threads = min(_MOST_DECODERS, os.cpu_count() or 1)
        yield from prefetched(partial(self._decode, convert=convert), parts, threads)
        if len(self._unreadable) == len(self):
            raise InputError(f"No image in {self.folder} can be read. {self._unreadable[0]}")

    @property
    def unreadable(self) -> int:
        return len(self._unreadable)

    @property
    def notices(self) -> tuple[Notice, ...]:
        if not self._unreadable:
            return super().notices
        names = [self.names[index] for index in sorted(self._unreadable)]
        message = (
            f"{len(names):,} of {len(self):,} images cannot be read and are left out: {listed(names, 100)}."
        )
        return Notice(
            "unreadable_images", f"{message} {self._unreadable[min(self._unreadable)]}"
        ), *super().notices

    @cached_property
    def _brightest(self) -> int:
        """The largest value in a sample of the 16-bit files, or the first that needs all of their bits."""
        brightest = 0
        for index in self._sampled_for_depth():
            with suppress(InputError):
                brightest = max(brightest, self.decode(index).brightest or 0)
            if brightest >= 2 ** _CAMERA_BITS[-1]:
                break
        return brightest

    def _sampled_for_depth(self) -> Iterable[int]:
        return np.unique(np.linspace(0, len(self) - 1, _SAMPLE_FOR_DEPTH).astype(int)).tolist()

    def _require_clear(self, index: int, decoded: Decoded) -> None:
        if decoded.doubt:
            raise InputError(f"The image {self.folder / self.names[index]} {decoded.doubt}")
        if decoded.brightest and decoded.brightest < 2 ** _CAMERA_BITS[-1]:
            brightest = max(decoded.brightest, self._brightest)
            if bits := next((bit for bit in _CAMERA_BITS if brightest < 2**bit), None):
                raise InputError(
                    f"The 16-bit images in {self.folder} hardly exceed {brightest:,} of 65,535, and would be "
                    f"read as nearly black. If they have {bits} bits, give bit_depth={bits} or --bit-depth "
                    f"{bits}. If they are really so dark, give 16."
                )

    def _decode(self, indices: Indices, convert: Preprocessing) -> Block:
        images, readable = np.empty((len(indices), *convert.shape), np.float32), np.ones(len(indices), bool)
        converted = convert.of_crops if CROPPED in self.files.assume else convert
        for place, index in enumerate(indices.tolist()):
            if (pixels := self._pixels(index, self.bit_depth or convert.bit_depth)) is None:
                readable[place] = False
            else:
                images[place] = to_float(converted(pixels[None]))[0]
        return Block(indices[readable], images[readable])

    def _pixels(self, index: int, bit_depth: int | None) -> Shaped[np.ndarray, "h w c"] | None:
        """Returns None for an image that cannot be read."""
        try:
            decoded = self.decode(index, bit_depth)
        except InputError as error:
            self._unreadable[index] = str(error)
            return None
        self._require_clear(index, decoded)
        return np.asarray(decoded.picture)


def with_bit_depth(source: ImageSource, bit_depth: int | None) -> ImageSource:
    if checked_bit_depth(bit_depth) and isinstance(source, FileImages):
        source.bit_depth = bit_depth
    return source


Backgrounds = PathLike | Iterable[Any] | ImageSource | None

# All photographs stay on the device, so only this many are taken from a larger collection, evenly spaced.
MAX_PHOTOGRAPHS = 2000


def load_photographs(
    backgrounds: Backgrounds, height: int, width: int, channels: int
) -> UInt8[np.ndarray, "photographs height width channels"]:
    """Loads centre crops of the photographs at one size. Without `backgrounds`, uses the bundled ones."""
    sources: Any = backgrounds
    if backgrounds is None:
        sources = _bundled_tiles()
    elif is_path(backgrounds):
        sources = find_images(as_path(backgrounds))
    if len(sources) == 0:
        raise InputError("There are no images among the backgrounds.")
    chosen = np.linspace(0, len(sources) - 1, min(len(sources), MAX_PHOTOGRAPHS)).round().astype(int)
    photographs = np.empty((len(chosen), height, width, channels), np.uint8)
    for slot, index in enumerate(track(chosen, "Reading backgrounds")):
        picture = ImageOps.fit(_picture(sources, index), (width, height), Image.Resampling.BILINEAR)
        photographs[slot] = np.atleast_3d(np.asarray(picture.convert("L" if channels == 1 else "RGB")))
    return photographs


def _picture(sources: Any, index: int) -> Image.Image:
    if isinstance(sources, FileImages):
        return sources.decode(index).picture
    source = sources.array[index] if isinstance(sources, ArrayImages) else sources[index]
    if is_path(source):
        return open_rgb(as_path(source))
    pixels = as_bytes(checked_images([source], "backgrounds")[0])
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def _bundled_tiles() -> list[np.ndarray]:
    """Cuts scikit-learn's two photographs into 48 tiles, since two would give the sets too little variety."""
    # Importing scikit-learn, only to have it open these files, would take a second.
    folder = Path(str(distribution("scikit-learn").locate_file("sklearn/datasets/images")))
    return [
        tile
        for photograph in (np.asarray(open_rgb(folder / f"{name}.jpg")) for name in ("china", "flower"))
        for band in np.array_split(photograph, 4, axis=0)
        for tile in np.array_split(band, 6, axis=1)
    ]
