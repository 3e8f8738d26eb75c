"""Takes the items of any iterable apart into records: one image each, with what is known of it."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Shaped
from PIL import Image

from autoeval.core.errors import InputError, listed
from autoeval.core.paths import as_path, is_address, is_on_the_web, is_path
from autoeval.data.images import as_array, as_bytes, checked_pixels, from_tensor, shape_with_channels
from autoeval.io.decoding import upright
from autoeval.io.files import is_image_name
from autoeval.io.tables import header_key

# An image file's content, its path, or checked pixels.
Stored = bytes | Path | Shaped[np.ndarray, "h w c"]

LABEL = "label"

# An array with no two longer sides, such as one of boxes, is taken for an image only under a usual name.
_NARROWEST = 4

# The fields that hold the image, best first. A transform leaves the image beside its normalised pixel_values.
_IMAGE_FIELDS = ("image", "img", "images", "pixel values", "pixels", "x", "input", "inputs")
_ANNOTATIONS = {
    "mask",
    "masks",
    "seg",
    "segmentation",
    "annotation",
    "label",
    "labels",
    "target",
    "targets",
    "gt",
    "y",
}
_NAME_FIELDS = ("file name", "filename", "file", "path", "file path", "image path", "image id", "id")


class Record(NamedTuple):
    """`fields` has the image's other columns. A pair's second part is under `LABEL`, even a mask."""

    image: Stored
    name: str | None
    fields: dict[str, Any]


@dataclass
class Unpacker:
    """Takes items apart. An item is an image, a pair, a dict of fields, or a batch of any of those.

    Attributes:
        what: Names the images in messages.
        folder: What the paths of image files are relative to.
        grey_batches: Whether an array with three axes is a batch of grey images. None if that is not known.
    """

    what: str
    folder: Path = field(default_factory=Path)
    grey_batches: bool | None = None
    _count: int = 0
    _tuples_are_batches: bool = False
    _image_fields: dict[tuple[str, ...], str] = field(default_factory=dict)

    def records(self, items: Iterable[Any]) -> Iterator[Record]:
        """The records share no memory with the items, which their maker may close or overwrite."""
        for item in items:
            if _is_sequence(item) and self._is_batch(item):
                yield from self.records(item)
                continue
            images, fields = self._of_dict(item) if _is_dict(item) else _of_pair(item)
            if (batch := self._images_in(images, fields)) is None:
                yield self._record(images, fields)
                continue
            columns = {name: self._column(name, values, len(batch)) for name, values in fields.items()}
            for place, image in enumerate(batch):
                yield self._record(image, {name: values[place] for name, values in columns.items()})

    def file(self, name: Any) -> Path:
        return as_path(name) if is_address(str(name)) else self.folder / str(name)

    def _is_batch(self, items: Any) -> bool:
        """A batch's items are of one kind, unlike a pair's. An image and its mask may be too, in a tuple."""
        if isinstance(items, list) and all(isinstance(item, tuple) and len(item) == 2 for item in items):
            return True
        kinds = {_kind(item) for item in items}
        if len(kinds) > 1 or kinds & {4, _SEVERAL_IMAGES}:
            return False
        self._tuples_are_batches |= isinstance(items, tuple) and len(items) > 2
        return isinstance(items, list) or self._tuples_are_batches or kinds <= {_PAIR, _DICT}

    def _of_dict(self, item: Mapping[Any, Any]) -> tuple[Any, dict[str, Any]]:
        fields = {str(name): value for name, value in item.items()}
        if (names := tuple(fields)) not in self._image_fields:
            self._image_fields[names] = self._image_field(fields)
        image, key = fields.pop(image_field := self._image_fields[names]), fields.get("__key__")
        if isinstance(key, str) and is_image_name(f".{image_field}"):
            fields["__key__"] = f"{key}.{image_field}"
        return image, _flat(fields)

    def _image_field(self, fields: dict[str, Any]) -> str:
        usual = [name for key in _IMAGE_FIELDS for name in fields if header_key(name) == key]
        found = [name for name, value in fields.items() if is_image_name(f".{name}") or _is_picture(value)]
        files = [name for name, value in fields.items() if _is_image_path(value)]
        others, files = ([name for name in names if not is_annotation(name)] for names in (found, files))
        best = [
            name
            for name in usual
            if name in found or _kind(fields[name]) in (2, 3, 4) or fields[name] is None
        ][:1]
        if len(images := best or others or files) == 1:
            return images[0]
        if images:
            raise InputError(f"The {self.what} have several images each: {listed(images)}. Name one `image`.")
        raise InputError(
            f"The {self.what} have no image among their fields, which are: {listed(list(fields))}. Pickles "
            "and web addresses are never opened."
        )

    def _images_in(self, images: Any, fields: dict[str, Any]) -> Any:
        """Returns the images of a batch, or None for one image."""
        if _is_sequence(images):
            return images
        if not isinstance(kind := _kind(images), int) or kind not in (3, 4):
            return None
        array = as_array(images, f"The {self.what}")
        if kind == 3 and self.grey_batches is None:
            is_one = array.shape[2] in (1, 3, 4) or len(array) in (1, 3) or _kind(fields.get(LABEL, [0])) == 0
            if not is_one and len(array) == 4 and LABEL not in fields:
                raise InputError(
                    f"The first of the {self.what} has shape {array.shape}, which may be one RGBA image or "
                    "four grey ones. Put an image's channels last, or give a batch an axis of channels."
                )
            self.grey_batches = not is_one
        return array if kind == 4 or self.grey_batches else None

    def _column(self, name: str, values: Any, count: int) -> Any:
        values = values if isinstance(values, list | tuple) or not _kind(values) else _plain(values)
        if isinstance(values, list | tuple | np.ndarray) and len(values) == count:
            return values
        if name == LABEL:
            raise InputError(f"A batch of {count:,} {self.what} must have as many labels.")
        return [None] * count

    def _record(self, image: Any, fields: dict[str, Any]) -> Record:
        fields = {name: _plain(value) for name, value in fields.items()}
        path = image.get("path") if isinstance(image, Mapping) else image if is_path(image) else None
        named = {header_key(name): value for name, value in fields.items() if isinstance(value, str)}
        name = fields.get("__key__") or next(filter(None, map(named.get, _NAME_FIELDS)), path)
        fields = {name: value for name, value in fields.items() if not name.startswith("__")}
        record = Record(self._stored(_content(image)), name and str(name), fields)
        self._count += 1
        return record

    def _stored(self, image: Any) -> Stored:
        if image is None or isinstance(image, bytes):
            return image or b""
        if _is_image_path(image):
            return self.file(image)
        if isinstance(image, Image.Image):
            return _of_picture(image)
        if _kind(image) not in (2, 3):
            shape = f" of shape {tuple(image.shape)}" if hasattr(image, "shape") else ""
            raise InputError(
                f"Item {self._count:,} of the {self.what} is no image, but a {type(image).__name__}{shape}. "
                "Give PIL images, arrays or tensors, (image, label) pairs, dicts, or batches of those."
            )
        array = np.atleast_3d(as_array(image, f"The {self.what}"))
        if array.shape[2] not in (1, 3, 4) and len(array) in (1, 3, 4):
            array = np.stack(list(array), axis=2)  # This is three times as fast as a transposed copy.
        shape_with_channels((1, *array.shape[:2], 3 if array.shape[2] == 4 else array.shape[2]), self.what)
        pixels = checked_pixels(array[None], self.what, np.array([self._count]))[0]
        if pixels.shape[2] < 4:
            return np.array(pixels)
        return _of_picture(Image.fromarray(as_bytes(pixels)))


@cache
def is_annotation(name: str) -> bool:
    """Whether a field is named as labels or masks are."""
    return bool(_ANNOTATIONS.intersection(header_key(name).split()))


_PAIR, _DICT, _PICTURE, _SEVERAL_IMAGES = "pair", "dict", "picture", "several images"


def _kind(value: Any) -> int | str:
    """Sorts the parts of an item. An array's kind is its number of axes, and a number or text has none."""
    if isinstance(value, Image.Image) or _is_image_path(value) or _is_file_record(value):
        return _PICTURE
    if isinstance(value, bytes):
        return 0 if _text(value) is not None else _PICTURE
    if isinstance(value, Mapping):
        return _DICT
    if not isinstance(value, list | tuple):
        return len(getattr(value, "shape", ()))
    if not value or (isinstance(value[0], Number | str) and not _is_image_path(value[0])):
        return 1
    if all(isinstance(one, list) for one in (value, value[0], value[-1])) and isinstance(
        inner := _kind(value[0]), int
    ):
        return inner + 1
    kinds = set(map(_kind, value))
    return 1 if kinds == {0} else _SEVERAL_IMAGES if len(kinds) == 1 else _PAIR


def _is_sequence(value: Any) -> bool:
    """Nested lists of numbers are an array, and no sequence of items."""
    return isinstance(value, list | tuple) and (not value or not isinstance(_kind(value), int))


def _is_dict(value: Any) -> bool:
    return isinstance(value, Mapping) and not _is_file_record(value)


def _is_file_record(value: Any) -> bool:
    """Whether it is an image file as Hugging Face stores one."""
    return isinstance(value, Mapping) and "bytes" in value and set(value) <= {"bytes", "path"}


def _content(value: Any) -> Any:
    value = value["bytes"] or value.get("path") if _is_file_record(value) else value
    if isinstance(value, bytes) and value.startswith(np.lib.format.MAGIC_PREFIX):
        with suppress(ValueError, EOFError):
            return np.load(io.BytesIO(value), allow_pickle=False)
    return value


def _is_image_path(value: Any) -> bool:
    return is_path(value) and is_image_name(str(value)) and not is_on_the_web(value)


def _is_picture(value: Any) -> bool:
    """Whether a field holds an image or a batch of them, and not just a path or a list of boxes."""
    if _is_sequence(value):
        return bool(value) and _is_picture(value[0])
    if _is_file_record(value) or isinstance(value := _content(value), Image.Image):
        return True
    if not isinstance(value, bytes):
        return isinstance(kind := _kind(value), int) and kind > 1 and sorted(np.shape(value))[-2] > _NARROWEST
    with suppress(Exception), Image.open(io.BytesIO(value)):  # Decoders raise many kinds of error.
        return True
    return False


def _of_pair(item: Any) -> tuple[Any, dict[str, Any]]:
    """Of further parts, as WILDS has, only dicts are kept."""
    if not _is_sequence(item):
        return item, {}
    fields: dict[str, Any] = {}
    for place, part in enumerate(item[1:]):
        if isinstance(part := _parsed(part), Mapping) and _is_dict(part):
            fields |= _flat(part)
        elif not place:
            fields[LABEL] = part
    return item[0], fields


def _flat(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Parses a tar sample's `json` and `cls`, and lifts a dict's fields to the top."""
    parsed = {name: _parsed(value) if name in ("json", "cls") else value for name, value in fields.items()}
    inner = {str(name): value for part in parsed.values() if _is_dict(part) for name, value in part.items()}
    return inner | {name: value for name, value in parsed.items() if not _is_dict(value)}


def _parsed(value: Any) -> Any:
    if isinstance(value, bytes) and (text := _text(value)) is not None:
        with suppress(ValueError):
            return json.loads(text)
    return value


def _text(content: bytes) -> str | None:
    with suppress(UnicodeDecodeError):
        return None if b"\0" in content[:64] else content.decode().strip()
    return None


def _plain(value: Any) -> Any:
    """Returns a field as a number, text or an array of its own, if it is any of those."""
    if isinstance(value, bytes) and (text := _text(value)) is not None:
        return text
    if isinstance(value, Image.Image):
        return np.asarray(value)
    if hasattr(value, "shape"):
        return array.copy() if (array := from_tensor(value)).ndim else array.item()
    return _content(value)


def _of_picture(picture: Image.Image) -> Stored:
    """An unusual mode is stored as a file, so that its depth and transparency are read as a file's are."""
    try:
        turned = upright(picture)
    except OSError:  # Pillow decodes a file only now.
        return b""
    if turned.mode in ("RGB", "L") and not turned.has_transparency_data:
        return np.atleast_3d(np.asarray(turned))
    turned = turned.convert("RGBA") if turned.has_transparency_data else turned
    turned.info = {}
    turned.save(file := io.BytesIO(), "TIFF")
    return file.getvalue()
