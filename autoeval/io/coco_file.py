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

# An object is large if the longer side of its box has at least this many pixels.
LARGE = 80

# The limit on a polygon's coordinates, as a multiple of the photograph's longer side.
_FARTHEST = 10


@dataclass(frozen=True)
class Photograph:
    number: int | str
    name: str
    width: int
    height: int


@dataclass(frozen=True)
class Annotation:
    """One annotated object.

    `box` is (left, top, right, bottom), clipped to the photograph. `outline` is COCO's `segmentation`.
    Only a prediction has a `score`.
    """

    number: int | str
    photograph: Photograph
    category: str | None
    box: tuple[float, float, float, float]
    area: float
    outline: Any
    crowd: bool
    large: bool
    score: float | None = None

    @property
    def single(self) -> bool:
        """Whether this is one object, and not a crowd, with a box of at least a pixel."""
        return not self.crowd and min(self.sides) >= 1

    @property
    def sides(self) -> tuple[float, float]:
        return self.box[2] - self.box[0], self.box[3] - self.box[1]


def is_coco(path: Path) -> bool:
    return path.suffix.lower() == ".json"


@dataclass(frozen=True)
class PhotographAnnotations:
    """All of one photograph's annotations. `categories` has the whole file's category names by id."""

    photograph: Photograph
    annotations: list[Annotation]
    categories: dict[int, str]

    def pixels(self, annotations: Sequence[Annotation]) -> Bool[np.ndarray, "h w"]:
        union = np.zeros((self.photograph.height, self.photograph.width), bool)
        for each in annotations:
            union |= mask_of(each)
        return union


def read_annotations(path: Path) -> list[Annotation]:
    return _read(path, None, with_boxes=True)[0]


def read_by_photograph(path: Path, annotated: Path | None = None) -> dict[str, PhotographAnnotations]:
    """Returns the annotations by photograph name. Photographs without annotations are included.

    A bare list of results takes its photographs and categories from the file `annotated`.
    """
    annotations, photographs, categories = _read(path, annotated, with_boxes=False)
    # A category whose id is not a number gets a number that no mask value can have.
    ids = {
        int(key) if key.isdecimal() else -(2**25) - at: name
        for at, (key, name) in enumerate(categories.items())
    }
    by_name = {each.name: PhotographAnnotations(each, [], ids) for each in photographs}
    if len(by_name) < len(photographs):
        raise InputError(f"Two of the images in {path} have the same file name.")
    if too_large := [each.name for each in photographs if each.width * each.height > MOST_PIXELS]:
        raise InputError(f"{too_large[0]} in {path} is past the limit of {MOST_PIXELS:,} pixels.")
    # A predicted mask may be empty.
    for each in (each for each in annotations if each.outline or each.score is None):
        if not each.outline or each.category is None:
            lacking = "category" if each.outline else "mask"
            raise InputError(
                f"Annotation {each.number} for {each.photograph.name} in {path} has no {lacking}."
            )
        by_name[each.photograph.name].annotations.append(each)
    return by_name


def _load(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def _read(
    path: Path, annotated: Path | None, with_boxes: bool
) -> tuple[list[Annotation], list[Photograph], dict[str, str]]:
    """Returns a file's annotations, photographs and categories.

    With `with_boxes`, only annotations that have a box are returned, and no photographs.
    """
    content, where = _load(path), ""
    if isinstance(content, list) and annotated is None:
        raise InputError(
            f"{path} is not in COCO's format: it is a bare list. A list of results can only be scored "
            "against the annotation file whose ids it uses."
        )
    try:
        if isinstance(content, list) and annotated is not None:
            content = _load(annotated) | {"annotations": content}
        categories = _categories(content)
        records, annotations = {str(each["id"]): each for each in content["images"]}, []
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
                annotations.append(
                    _annotation(place, each, photograph, categories.get(str(each.get("category_id"))))
                )
        where = ""
        photographs = [] if with_boxes else list(map(_photograph, records.values()))
    except KeyError as error:
        raise InputError(f"{path} is not in COCO's format: the field {error} is missing{where}.") from error
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} is not in COCO's format{where}: {error}.") from error
    return annotations, photographs, categories


def _categories(content: dict[str, Any]) -> dict[str, str]:
    """Returns the names by id, as text, since tools mix 1 and "1".

    Roboflow adds a parent category with the id 0 and no objects. That is no label, and 0 is the background.
    """
    names = {str(each["id"]): str(each["name"]) for each in content.get("categories") or ()}
    if not any(str(each.get("category_id")) == "0" for each in content.get("annotations", ())):
        names.pop("0", None)
    return names


def _parts(outline: Any) -> list[Any]:
    """Returns an outline's polygons or run lengths. Some tools leave out the list around a single one."""
    is_bare = not isinstance(outline, list) or all(
        not isinstance(part, dict) and np.size(part) <= 2 for part in outline
    )
    return [outline] if is_bare else outline


def mask_of(annotation: Annotation) -> Bool[np.ndarray, "h w"]:
    """Decodes an annotation's mask, from polygons or from run lengths as numbers or as text."""
    try:
        from pycocotools import mask as coco
    except ImportError as error:
        raise InputError('Reading COCO\'s masks needs an extra: pip install "autoeval[coco]".') from error
    size = annotation.photograph.height, annotation.photograph.width

    def decoded(part: Any) -> Bool[np.ndarray, "h w"]:
        """Checks a part first: on bad input, pycocotools exhausts memory or leaves pixels unwritten."""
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
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # pycocotools on NumPy 2
            return np.logical_or.reduce([decoded(part) for part in _parts(annotation.outline)])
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
        record["score"] if isinstance(record.get("score"), int | float) else None,
    )
