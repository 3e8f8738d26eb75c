"""Annotations in COCO's format: the objects in a file, and their masks."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from autoeval.core.errors import InputError
from autoeval.data.images import MOST_PIXELS

# The longer side of a large object's box, in pixels.
LARGE = 80

# How far out a polygon's point may lie, in sides of the photograph.
_FARTHEST = 10


@dataclass(frozen=True)
class Photograph:
    number: int | str
    name: str
    width: int
    height: int


@dataclass(frozen=True)
class Annotation:
    """`box` is (left, top, right, bottom), inside the photograph. `outline` is COCO's `segmentation`."""

    number: int | str
    photograph: Photograph
    category: str | None
    box: tuple[float, float, float, float]
    area: float
    outline: Any
    crowd: bool
    large: bool

    @property
    def single(self) -> bool:
        return not self.crowd and min(self.sides) >= 1

    @property
    def sides(self) -> tuple[float, float]:
        return self.box[2] - self.box[0], self.box[3] - self.box[1]


def is_coco(path: Path) -> bool:
    return path.suffix.lower() == ".json"


@dataclass(frozen=True)
class PhotographAnnotations:
    """All of one photograph's annotations. `categories` are the file's, by their ids."""

    photograph: Photograph
    annotations: list[Annotation]
    categories: dict[int, str]

    def pixels(self, annotations: Sequence[Annotation]) -> Bool[np.ndarray, "h w"]:
        found = np.zeros((self.photograph.height, self.photograph.width), bool)
        for each in annotations:
            found |= mask_of(each)
        return found


def read_annotations(path: Path) -> list[Annotation]:
    return _read(path, with_boxes=True)[0]


def read_by_photograph(path: Path) -> dict[str, PhotographAnnotations]:
    """By the photographs' names, also for those without annotations."""
    annotations, photographs, categories = _read(path, with_boxes=False)
    # A category without a number gets one that no mask has.
    ids = {
        int(key) if key.isdecimal() else -(2**25) - at: name
        for at, (key, name) in enumerate(categories.items())
    }
    drawings = {each.name: PhotographAnnotations(each, [], ids) for each in photographs}
    if len(drawings) < len(photographs):
        raise InputError(f"Two of the images in {path} have the same file name.")
    if large := [each.name for each in photographs if each.width * each.height > MOST_PIXELS]:
        raise InputError(f"{large[0]} in {path} is past the limit of {MOST_PIXELS:,} pixels.")
    for each in annotations:
        if not each.outline or each.category is None:
            lacking = "category" if each.outline else "mask"
            raise InputError(
                f"Annotation {each.number} for {each.photograph.name} in {path} has no {lacking}."
            )
        drawings[each.photograph.name].annotations.append(each)
    return drawings


def _read(path: Path, with_boxes: bool) -> tuple[list[Annotation], list[Photograph], dict[str, str]]:
    """`with_boxes` takes only the annotations that have a box, and lists no photographs."""
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    where = ""
    try:
        # Ids are compared as text, since tools mix 1 and "1".
        categories = {str(each["id"]): str(each["name"]) for each in content.get("categories") or ()}
        records, found = {str(each["id"]): each for each in content["images"]}, []
        if len(records) < len(content["images"]):
            raise ValueError("two of its images have the same id")
        for place, each in enumerate(content["annotations"]):
            where = f" in annotation {each.get('id', place)} or its image"
            if str(each["image_id"]) not in records:
                raise ValueError(f"no image has the id {each['image_id']}")
            if not with_boxes:
                each = each | {"bbox": [0] * 4}
            if each.get("bbox"):
                photograph = _photograph(records[str(each["image_id"])])
                found.append(
                    _annotation(place, each, photograph, categories.get(str(each.get("category_id"))))
                )
        where = ""
        photographs = [] if with_boxes else list(map(_photograph, records.values()))
    except KeyError as error:
        raise InputError(f"{path} is not in COCO's format: the field {error} is missing{where}.") from error
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} is not in COCO's format{where}: {error}.") from error
    return found, photographs, categories


def mask_of(annotation: Annotation) -> Bool[np.ndarray, "h w"]:
    """From polygons, or from run lengths as numbers or as text."""
    try:
        from pycocotools import mask as coco
    except ImportError as error:
        raise InputError('Reading COCO\'s masks needs an extra: pip install "autoeval[coco]".') from error
    size = annotation.photograph.height, annotation.photograph.width

    def decoded(part: Any) -> Bool[np.ndarray, "h w"]:
        """pycocotools checks little: it would exhaust the memory, or leave a part of the mask unwritten."""
        if not isinstance(part, dict):
            points = np.array(part, float).reshape(-1, 2)
            if not np.all(np.abs(points) < _FARTHEST * max(size)):
                raise ValueError("a point is NaN, or far outside the photograph")
            if len(points) < 3:
                return np.zeros(size, bool)
            return coco.decode(coco.frPyObjects([points.ravel().tolist()], *size))[..., 0]
        if tuple(part["size"]) != size:
            raise ValueError(f"its size is {part['size']}, and the photograph's {list(size)}")
        if isinstance(part["counts"], list):
            if sum(part["counts"]) == size[0] * size[1]:
                return coco.decode(coco.frPyObjects(part, *size))
        elif coco.encode(mask := coco.decode(part))["counts"].decode() == part["counts"]:
            return mask
        raise ValueError("its run lengths do not add up to the photograph's pixels")

    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # its own, from NumPy 2
            parts = annotation.outline if isinstance(annotation.outline, list) else [annotation.outline]
            return np.logical_or.reduce([decoded(part) for part in parts])
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"The mask of annotation {annotation.number} in {annotation.photograph.name} is faulty: {error}."
        ) from error


def _photograph(record: dict[str, Any]) -> Photograph:
    # Tools on Windows write backslashes.
    name = str(record["file_name"]).replace("\\", "/")
    if not record["width"] or not record["height"]:
        raise ValueError(f"{name} has no size")
    return Photograph(record["id"], name, int(record["width"]), int(record["height"]))


def _annotation(
    place: int, record: dict[str, Any], photograph: Photograph, category: str | None
) -> Annotation:
    box = np.array(record["bbox"], float)
    if box.shape != (4,) or not np.isfinite(box).all():
        raise ValueError("a bbox must be four numbers")
    left, top, width, height = box.tolist()
    right, bottom = min(left + width, photograph.width), min(top + height, photograph.height)
    return Annotation(
        record.get("id", place),
        photograph,
        category,
        (max(left, 0), max(top, 0), right, bottom),
        float(record.get("area") or width * height),
        record.get("segmentation") if record.get("segmentation") != [[]] else None,
        bool(int(record.get("iscrowd") or 0)),
        max(width, height) >= LARGE if record.get("large") is None else bool(int(record["large"])),
    )
