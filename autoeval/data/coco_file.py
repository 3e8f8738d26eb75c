"""Annotations in COCO's format: the objects in a file, and their masks."""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from autoeval.errors import InputError

# The longer side of a large object's box, in pixels.
LARGE = 80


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
    category: str
    box: tuple[float, float, float, float]
    area: float
    outline: Any
    crowd: bool
    large: bool

    @property
    def sides(self) -> tuple[float, float]:
        return self.box[2] - self.box[0], self.box[3] - self.box[1]


def is_coco(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_annotations(path: Path) -> list[Annotation]:
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    try:
        categories = {each["id"]: str(each["name"]) for each in content["categories"]}
        photographs = {each["id"]: _photograph(each) for each in content["images"]}
        for each in content["annotations"]:
            for key, known in (("image_id", photographs), ("category_id", categories)):
                if each[key] not in known:
                    raise InputError(
                        f"In {path}, an annotation has the {key} {each[key]!r}, which is not listed."
                    )
        return [
            _annotation(place, each, photographs[each["image_id"]], categories[each["category_id"]])
            for place, each in enumerate(content["annotations"])
        ]
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{path} is not in COCO's format: the field {error} is missing.") from error
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} is not in COCO's format: {error}.") from error


def mask_of(annotation: Annotation) -> Bool[np.ndarray, "h w"]:
    """From polygons, or from run lengths as numbers or as text."""
    try:
        from pycocotools import mask as coco
    except ImportError as error:
        raise InputError('Reading COCO\'s masks needs an extra: pip install "autoeval[coco]".') from error
    outline, size = annotation.outline, (annotation.photograph.height, annotation.photograph.width)
    try:
        if isinstance(outline, list):
            outline = coco.merge(coco.frPyObjects(outline, *size))
        elif tuple(outline["size"]) != size:
            raise ValueError(f"its size is {outline['size']}, and the photograph's {list(size)}")
        elif isinstance(outline["counts"], list):
            if sum(outline["counts"]) != size[0] * size[1]:
                raise ValueError("its run lengths do not add up to the photograph's pixels")
            outline = coco.frPyObjects(outline, *size)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # its own, from NumPy 2
            return coco.decode(outline).astype(bool)
    except Exception as error:  # pycocotools raises the base class itself.
        raise InputError(
            f"The mask of annotation {annotation.number} in {annotation.photograph.name} is faulty: {error}."
        ) from error


def _photograph(record: dict[str, Any]) -> Photograph:
    # Tools on Windows write backslashes.
    name = str(record["file_name"]).replace("\\", "/")
    return Photograph(record["id"], name, int(record["width"]), int(record["height"]))


def _annotation(place: int, record: dict[str, Any], photograph: Photograph, category: str) -> Annotation:
    left, top, width, height = map(float, record["bbox"])
    right, bottom = min(left + width, photograph.width), min(top + height, photograph.height)
    outline = record.get("segmentation")
    if isinstance(outline, list):
        # pycocotools would take four numbers for a box.
        outline = [polygon for polygon in outline if len(polygon) >= 6]
    return Annotation(
        record.get("id", place),
        photograph,
        category,
        (max(left, 0), max(top, 0), right, bottom),
        float(record.get("area") or width * height),
        outline or None,
        bool(int(record.get("iscrowd", 0))),
        bool(int(record.get("large", max(width, height) >= LARGE))),
    )
