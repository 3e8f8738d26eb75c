"""Chooses a COCO file's objects for a training set or a seed set. This reads their labels."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Bool, UInt8

from autoeval.core.errors import InputError, checked_seed, listed, logged, whole_number
from autoeval.core.storage import PathLike
from autoeval.data.labels import Labels
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.array_files import check_size
from autoeval.io.coco import CocoImages, as_images, frame_of, require_categories
from autoeval.io.coco_file import Annotation, read_annotations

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

    Returns:
        The objects' `images`, `labels` and `masks`, and as `groups` the ids of their photographs.
    """
    side = whole_number("size", size, 1, 4096)
    source = choose_objects(Path(annotations), images, classes, most, seed).read_as(annotations)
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
) -> CocoImages:
    annotations = read_annotations(path)
    require_categories(annotations, path)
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
    present = {str(each.category) for each in annotations}
    if lacking := [str(name) for name in names if name not in present]:
        raise InputError(
            f"{path} has no objects of {listed(lacking)}. It has {listed(sorted(present), 100)}."
        )
    return [
        replace(each, category=names[str(each.category)]) for each in annotations if each.category in names
    ]


def _chosen(annotations: list[Annotation], most: Mapping[str, int], seed: int) -> list[Annotation]:
    by_class, by_photograph = defaultdict(list), defaultdict(list)
    for each in annotations:
        by_photograph[each.photograph].append(each)
    for place, each in enumerate(annotations):
        if each.single and _is_main(each, by_photograph[each.photograph]):
            by_class[str(each.category)].append(place)
    if not isinstance(most, Mapping) or not set(most) <= set(by_class):
        raise InputError(
            f"most must be a dict from some of {listed(sorted(by_class), 100)} to limits; got {most!r}."
        )
    rng, kept = np.random.default_rng(seed), []
    for name, places in by_class.items():
        places.sort(key=lambda place: (not annotations[place].large, -max(annotations[place].sides)))
        wanted = max(_FEWEST_FOR_A_CLASS, sum(annotations[place].large for place in places))
        limit = whole_number(f"The limit for {name}", most[name], 1, 10**9) if name in most else wanted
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
