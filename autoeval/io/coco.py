"""COCO annotations, and their objects as labelled images: a crop around each, with its mask."""

import json
import logging
import math
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, UInt8

from autoeval.core.errors import InputError, check_int, checked_seed, listed, logged
from autoeval.core.paths import as_path, is_file
from autoeval.core.storage import PathLike
from autoeval.data.images import MOST_PIXELS, Indices
from autoeval.data.labels import Labels
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.arrays import check_size
from autoeval.io.decoding import Decoded, decode, turned
from autoeval.io.sources import FileImages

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

    @property
    def least_share(self) -> float:
        """The shorter side of the box, as a share of the photograph's longer side."""
        return min(self.sides) / max(self.photograph.width, self.photograph.height)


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
        for annotation in annotations:
            union |= mask_of(annotation)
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
    by_name = {photograph.name: PhotographAnnotations(photograph, [], ids) for photograph in photographs}
    if len(by_name) < len(photographs):
        raise InputError(f"Two of the images in {path} have the same file name.")
    if too_large := [
        photograph.name for photograph in photographs if photograph.width * photograph.height > MOST_PIXELS
    ]:
        raise InputError(f"{too_large[0]} in {path} is past the limit of {MOST_PIXELS:,} pixels.")
    # A predicted mask may be empty.
    for each in (annotation for annotation in annotations if annotation.outline or annotation.score is None):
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
        records, annotations = {str(entry["id"]): entry for entry in content["images"]}, []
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
    names = {str(category["id"]): str(category["name"]) for category in content.get("categories") or ()}
    if not any(str(entry.get("category_id")) == "0" for entry in content.get("annotations", ())):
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


# A crop extends past its object's box on each side, by this share of the box's width or height.
_MARGIN = 0.15

_log = logging.getLogger("autoeval")


class CocoImages(FileImages):
    def __init__(self, folder: Path, objects: Sequence[Annotation]) -> None:
        super().__init__(
            folder, [f"{annotation.photograph.name}#{annotation.number}" for annotation in objects]
        )
        self.objects = objects

    @property
    def labels(self) -> Labels:
        require_categories(self.objects, self.folder)
        return np.array([annotation.category for annotation in self.objects])

    @property
    def groups(self) -> np.ndarray:
        return np.array([annotation.photograph.number for annotation in self.objects])

    def decode(self, index: int, bit_depth: int | None = None) -> Decoded:
        photograph = self.objects[index].photograph
        decoded = decode(self.folder / photograph.name, photograph.name, bit_depth, self.files.assume)
        whole, size = decoded.picture, (photograph.width, photograph.height)
        as_stored, doubt = decoded.annotated_as_stored(size, self.files.assume)
        if as_stored:
            whole = turned(whole, decoded.orientation, back=True)
        if whole.size != size:
            raise InputError(
                f"The image {photograph.name} is {whole.width} x {whole.height}, but its annotations are for "
                f"{photograph.width} x {photograph.height}."
            )
        crop = whole.crop(frame_of(self.objects[index]))
        return Decoded(crop, doubt=decoded.doubt or doubt, brightest=decoded.brightest)

    def masks(self, indices: Indices, convert: Preprocessing) -> Bool[np.ndarray, "n h w"] | None:
        """Returns the objects' masks, or None if none has one. An object without a mask gets its box."""
        chosen = [self.objects[index] for index in indices]
        if not any(candidate.outline for candidate in chosen):
            return None
        convert = replace(convert, channels=1)
        return np.stack(
            [convert(_cropped_mask(candidate)[None, ..., None])[0, ..., 0] > 0.5 for candidate in chosen]
        )


def open_coco(path: Path) -> CocoImages:
    """Opens the large single objects, or all single objects if none is large.

    The choice ignores categories, since a target's labels must not affect its estimate.
    """
    annotations = read_annotations(path)
    single = [annotation for annotation in annotations if annotation.single]
    return as_images(path, [candidate for candidate in single if candidate.large] or single, annotations)


def as_images(
    path: Path, objects: Sequence[Annotation], among: Sequence[Annotation], folder: PathLike | None = None
) -> CocoImages:
    """Finds the folder of the objects' photographs. `among` are all objects in the file."""
    if not objects:
        crowds = sum(candidate.crowd for candidate in among)
        why = f" {crowds:,} of its annotations are crowds, with an iscrowd of 1." if crowds else ""
        raise InputError(f"{path} has no single objects with a box.{why}")
    if len(objects) < len(among):
        _log.info(f"Using {len(objects):,} of the {len(among):,} objects in {path}.")
    # COCO itself has annotations/instances_val2017.json beside val2017.
    above, split = path.absolute().parent.parent, path.stem.rpartition("_")[2]
    usual = [path.parent / "images", path.parent, above / split, above / "images" / split, above / "images"]
    folders = usual if folder is None else [as_path(folder)]
    for named in (objects, _without_folders(objects)):
        for candidate in folders:
            if any(is_file(candidate / annotation.photograph.name) for annotation in named[:100]):
                return CocoImages(candidate, named)
    raise InputError(
        f"The photographs of {path}, such as {objects[0].photograph.name}, are not in any of: "
        f"{listed(list(map(str, folders)))}."
    )


def require_categories(objects: Sequence[Annotation], where: Path) -> None:
    if lacking := [str(annotation.number) for annotation in objects if annotation.category is None]:
        raise InputError(f"Some annotations for {where} have no listed category: {listed(lacking)}.")


def _without_folders(objects: Sequence[Annotation]) -> list[Annotation]:
    """Drops the folders from the photographs' names, since labelling tools write their server's paths.

    Returns an empty list if two photographs would then have the same name.
    """
    short = {
        annotation.photograph.name: annotation.photograph.name.rpartition("/")[2] for annotation in objects
    }
    if len(set(short.values())) < len(short):
        return []
    return [
        replace(annotation, photograph=replace(annotation.photograph, name=short[annotation.photograph.name]))
        for annotation in objects
    ]


def frame_of(annotation: Annotation) -> tuple[int, int, int, int]:
    """Returns the crop around an object as (left, top, right, bottom): its box plus a margin."""
    (left, top, right, bottom), (width, height) = annotation.box, annotation.sides
    return (
        max(0, math.floor(left - _MARGIN * width)),
        max(0, math.floor(top - _MARGIN * height)),
        min(annotation.photograph.width, math.ceil(right + _MARGIN * width)),
        min(annotation.photograph.height, math.ceil(bottom + _MARGIN * height)),
    )


def _cropped_mask(annotation: Annotation) -> np.ndarray:
    left, top, right, bottom = annotation.box
    box = [[left, top, right, top, right, bottom, left, bottom]]
    whole = mask_of(replace(annotation, outline=annotation.outline or box))
    left, top, right, bottom = frame_of(annotation)
    return whole[top:bottom, left:right].astype(np.float32)


# A class with fewer large objects than this is filled up with the largest of its small objects.
_FEWEST_FOR_A_CLASS = 20


@dataclass(frozen=True)
class Objects:
    """The objects of a COCO file, as `read_coco` returns them.

    Attributes:
        images: The crops, as N x size x size x 3 uint8.
        labels: Each object's class name.
        masks: The N x size x size foreground masks, or None if the objects have only boxes.
        groups: The id of each object's photograph. Pass these on as `groups`, since objects of one photograph
            look alike.
    """

    images: UInt8[np.ndarray, "n h w 3"]
    labels: Labels
    masks: Bool[np.ndarray, "n h w"] | None
    groups: np.ndarray


def read_coco(
    annotations: PathLike,
    *,
    images: PathLike | None = None,
    size: int = 224,
    classes: Sequence[str] | Mapping[str, str] | None = None,
    most: Mapping[str, int] | None = None,
    seed: int = 0,
    smallest: float | None = None,
) -> Objects:
    """Reads the objects of a COCO file as labelled crops with masks, for a training set or a seed set.

    It takes the large objects: those with a `large` field of 1 or, without that field, a side of 80 pixels or
    more. A class with fewer than 20 is filled up with the largest of its other objects. Crowds and objects
    without a box are left out. So is an object whose crop shows more of another kept class, like a rider on a
    horse.

    Args:
        annotations: The path of the COCO file.
        images: The photographs' folder. By default, it is looked for beside the file and in COCO's own
            layout.
        size: The side that each crop is stretched to, from 1 to 4,096 pixels.
        classes: A list of the categories to keep, or a dict from categories to the names that their labels
            get. By default, all are kept.
        most: The most objects to take of some classes, such as `{"person": 600}`. By default, there is no
            limit.
        seed: The random seed that picks the objects of a limited class.
        smallest: If given, an object is large if both sides of its box are over this share of the
            photograph's longer side. The code of the paper's authors has 120 pixels, which is 0.1875.

    Returns:
        The objects' `images`, `labels` and `masks`, and as `groups` the ids of their photographs.
    """
    side = check_int("size", size, 1, 4096)
    source = choose_objects(as_path(annotations), images, classes, most, seed, smallest).read_as(annotations)
    return read_objects(source, Preprocessing(side, side, 3))


def read_objects(source: CocoImages, convert: Preprocessing) -> Objects:
    check_size((len(source), *convert.shape), "The objects")
    blocks = [
        (block.indices, np.rint(255 * block.images).astype(np.uint8))
        for block in source.blocks(np.arange(len(source)), convert)
    ]
    read, pixels = map(np.concatenate, zip(*blocks, strict=True))
    logged(*source.notices)
    return Objects(pixels, source.labels[read], source.masks(read, convert), source.groups[read])


def choose_objects(
    path: Path,
    folder: PathLike | None = None,
    classes: Sequence[str] | Mapping[str, str] | None = None,
    most: Mapping[str, int] | None = None,
    seed: int = 0,
    smallest: float | None = None,
) -> CocoImages:
    if not (smallest is None or (isinstance(smallest, Real) and 0 <= float(smallest) < 1)):
        raise InputError(f"smallest must be a share of a photograph's side, from 0 to 1; got {smallest!r}.")
    annotations = read_annotations(path)
    require_categories(annotations, path)
    if smallest is not None:
        annotations = [replace(one, large=one.least_share > smallest) for one in annotations]
    objects = _chosen(_of_classes(annotations, classes, path), most or {}, checked_seed(seed))
    return as_images(path, objects, annotations, folder)


def _of_classes(
    annotations: list[Annotation], classes: Sequence[str] | Mapping[str, str] | None, path: Path
) -> list[Annotation]:
    if classes is None:
        return annotations
    if isinstance(classes, str):
        raise InputError(
            f"classes must be a list of categories, or a dict from them to names; got {classes!r}."
        )
    names = classes if isinstance(classes, Mapping) else {name: name for name in classes}
    present = {str(annotation.category) for annotation in annotations}
    if lacking := [str(name) for name in names if name not in present]:
        raise InputError(
            f"{path} has no objects of {listed(lacking)}. It has {listed(sorted(present), 100)}."
        )
    return [
        replace(annotation, category=names[str(annotation.category)])
        for annotation in annotations
        if annotation.category in names
    ]


def _chosen(annotations: list[Annotation], most: Mapping[str, int], seed: int) -> list[Annotation]:
    by_class, by_photograph = defaultdict(list), defaultdict(list)
    for annotation in annotations:
        by_photograph[annotation.photograph].append(annotation)
    for place, annotation in enumerate(annotations):
        if annotation.single and _is_main(annotation, by_photograph[annotation.photograph]):
            by_class[str(annotation.category)].append(place)
    if not isinstance(most, Mapping) or not set(most) <= set(by_class):
        raise InputError(
            f"most must be a dict from some of {listed(sorted(by_class), 100)} to limits; got {most!r}."
        )
    rng, kept = np.random.default_rng(seed), []
    for name, places in by_class.items():
        places.sort(key=lambda place: (not annotations[place].large, -max(annotations[place].sides)))
        wanted = max(_FEWEST_FOR_A_CLASS, sum(annotations[place].large for place in places))
        limit = check_int(f"The limit for {name}", most[name], 1, 10**9) if name in most else wanted
        kept += rng.permutation(places[:wanted])[:limit].tolist()
    return [annotations[place] for place in sorted(kept)]


def _is_main(annotation: Annotation, beside: Sequence[Annotation]) -> bool:
    """Whether no object of another class fills more of the crop. A rider's crop may show mostly horse."""
    left, top, right, bottom = frame_of(annotation)
    for other in beside:
        if other.category != annotation.category and min(other.sides) > 0:
            across = max(0, min(other.box[2], right) - max(other.box[0], left))
            down = max(0, min(other.box[3], bottom) - max(other.box[1], top))
            if other.area * across * down / math.prod(other.sides) > annotation.area:
                return False
    return True
