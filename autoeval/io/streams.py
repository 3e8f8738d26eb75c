"""Sources of images that come as records: collected for random access, or streamed in one pass."""

import io
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, cast

import numpy as np
from jaxtyping import Bool
from PIL import Image

from autoeval.core.errors import InputError
from autoeval.core.loops import in_parts, track
from autoeval.core.paths import as_path
from autoeval.core.storage import naming_errors
from autoeval.data.images import Indices, PixelCheck, as_bytes, joined, to_float
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.sampling import Reservoir, sample_order
from autoeval.io.arrays import MOST_STORED_BYTES
from autoeval.io.decoding import Decoded
from autoeval.io.files import is_image_name, require_one_split
from autoeval.io.loaders import Loader
from autoeval.io.manifest import Manifest
from autoeval.io.records import Stored
from autoeval.io.sources import FILES_IN_A_BLOCK, ArrayImages, Block, FileImages, ImageSource

_HELD_IN_MEMORY = 2**26


class RecordImages(FileImages):
    """Images of any sizes that came as records. `stored` has them by index."""

    def __init__(self, manifest: Manifest, stored: "Spool | dict[int, Stored]") -> None:
        super().__init__(as_path(manifest.loader.files), manifest.names)
        self.stored, self.files = stored, manifest.loader.files

    def file(self, index: int) -> Any:
        return io.BytesIO(image) if isinstance(image := self.stored[index], bytes) else image

    def decode(self, index: int, bit_depth: int | None = None) -> Decoded:
        if not isinstance(image := self.stored[index], np.ndarray):
            return super().decode(index, bit_depth)
        return Decoded(Image.fromarray(as_bytes(np.broadcast_to(image, (*image.shape[:2], 3)))))

    def _pixels(self, index: int, bit_depth: int | None) -> np.ndarray | None:
        image = self.stored[index]
        return image if isinstance(image, np.ndarray) else super()._pixels(index, bit_depth)


class Spool:
    """A list of images, in a temporary file once they are many."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.SpooledTemporaryFile(_HELD_IN_MEMORY), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        # Each image's path, or else its place in the file, its length and any array's shape and type.
        self._entries: list[Any] = []
        self.formats: set[tuple[tuple[int, ...], np.dtype] | None] = set()

    def append(self, image: Stored) -> None:
        self.formats.add(form := (image.shape, image.dtype) if isinstance(image, np.ndarray) else None)
        if isinstance(image, os.PathLike):
            return self._entries.append(image)
        if (start := self._file.tell()) > MOST_STORED_BYTES:
            raise InputError("The images are past the limit of 32 GiB. Use a random part, or smaller images.")
        with naming_errors(f"{tempfile.gettempdir()}, where the images are held"):
            length = self._file.write(image if isinstance(image, bytes) else image.tobytes())
        self._entries.append((start, length, form))

    def __getitem__(self, index: int) -> Stored:
        if not isinstance(entry := self._entries[index], tuple):
            return entry
        start, length, form = entry
        with self._lock:
            self._file.seek(start)
            content = self._file.read(length)
        return content if form is None else np.frombuffer(content, form[1]).reshape(form[0])


def collect(loader: Loader) -> ImageSource:
    """Reads all records, and keeps their images as they came. Arrays of one shape become one array."""
    manifest, spool = Manifest(loader, keeps_annotations=True), Spool()
    for record in track(loader.records(), "Reading the images"):
        manifest.add(record)
        spool.append(record.image)
    source: ImageSource = RecordImages(manifest, spool)
    if len(spool.formats) == 1 and (form := next(iter(spool.formats))):
        images = (cast(np.ndarray, spool[index])[None] for index in range(len(source)))
        source = ArrayImages(joined(images, (len(source), *form[0]), form[1]), loader.unpacker.what)
    return source.described_by(manifest)


class StreamImages(RecordImages):
    """Images that are read once, in the order in which they come, however many they are.

    Until then its length is 0. Afterwards it has every image's name and columns. Of the pixels, it has those
    of a uniform random sample of `most_kept` images, as they were converted and rounded to bytes.
    """

    def __init__(self, loader: Loader, most_kept: int) -> None:
        self._manifest, self._waiting = Manifest(loader, keeps_annotations=False), dict[int, Stored]()
        super().__init__(self._manifest, self._waiting)
        self.sample, self._is_started = Reservoir(most_kept), False
        self._forgetting = threading.Lock()

    def in_turn(self) -> Indices:
        return cast(Indices, _AS_THEY_COME)

    def at_random(self) -> Indices:
        """The kept images come first. If those are all, this is an array's order."""
        order = sample_order(len(self))
        return order[np.argsort(~self.has_pixels(order), kind="stable")]

    def has_pixels(self, indices: Indices) -> Bool[np.ndarray, " n"]:
        return self.sample.has(indices)

    def blocks(self, order: Indices, convert: Preprocessing) -> Iterator[Block]:
        if order is cast(Indices, _AS_THEY_COME):
            yield from self._pass(convert)
            return
        for part in in_parts(order[self.has_pixels(order)], FILES_IN_A_BLOCK):
            yield Block(part, to_float(convert(self.sample[part])))

    def _pass(self, convert: Preprocessing) -> Iterator[Block]:
        if self._is_started:
            raise InputError("The images stream, and cannot be read again. Start anew, with a new stream.")
        self._is_started = True
        for block in self._decoded(self._arrivals(), convert):
            self.sample.add(*block, packed=as_bytes)
            yield block
        self.described_by(self._manifest)
        require_one_split(self.files, self._manifest.listing[0].splits(self.files))
        kept = self.sample.indices
        self._pixel_check = PixelCheck(len(kept))
        for places in in_parts(self._pixel_check.sample, FILES_IN_A_BLOCK):
            self._pixel_check.add(places, to_float(self.sample[kept[places]]))

    def _arrivals(self) -> Iterator[Indices]:
        records = self._manifest.loader.records()
        while part := {self._manifest.add(one): one.image for one in islice(records, FILES_IN_A_BLOCK)}:
            self._waiting |= part
            self._count += len(part)
            yield np.array(list(part))

    def _decode(self, indices: Indices, convert: Preprocessing) -> Block:
        block = super()._decode(indices, convert)
        with self._forgetting:
            for index in indices.tolist():
                del self._waiting[index]
        return block

    def _sampled_for_depth(self) -> Iterator[int]:
        with self._forgetting:
            yield from list(self._waiting)


# More images than any stream has.
_AS_THEY_COME = range(2**40)


def sample_of(source: ImageSource, index: int) -> dict[str, bytes]:
    """Returns a collected image and any mask as the files of a tar sample, by their suffixes."""
    image = (
        source.array[index] if isinstance(source, ArrayImages) else cast(RecordImages, source).stored[index]
    )
    masks = source.manifest and source.manifest.masks
    return dict([_as_file("", image), *([_as_file("mask.", masks[index])] if masks else [])])


def _as_file(prefix: str, image: Stored) -> tuple[str, bytes]:
    """Encoded images are copied, and pixels are stored without loss."""
    file = io.BytesIO()
    if not isinstance(image, np.ndarray):
        content = image if isinstance(image, bytes) else image.read_bytes()
        with suppress(OSError), Image.open(io.BytesIO(content)) as opened:
            if is_image_name(suffix := f".{opened.format}".lower().replace("jpeg", "jpg")):
                return f"{prefix}{suffix[1:]}", content
        return f"{prefix}jpg", content
    if image.dtype != np.uint8:
        np.save(file, image)
        return f"{prefix}npy", file.getvalue()
    Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image).save(file, "PNG")
    return f"{prefix}png", file.getvalue()
