"""The objects of a COCO file as labelled images: a crop around each, with its mask."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image

from autoeval.data.array_files import check_size
from autoeval.data.coco_file import Annotation, mask_of, read_annotations
from autoeval.data.image_files import open_rgb
from autoeval.data.labels import Labels
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.sources import FileImages, Indices
from autoeval.errors import InputError, announced, checked_seed, listed, whole_number
from autoeval.storage import PathLike

# On each side, as a share of the box's.
_MARGIN = 0.15

# A class with fewer large objects is filled up with the largest of its others.
_FEWEST_FOR_A_CLASS = 20

_log = logging.getLogger("autoeval")


@dataclass(frozen=True)
class Objects:
    """`groups` are the photographs' ids. `masks` is None where the objects have only boxes."""

    images: UInt8[np.ndarray, "n h w 3"]
    labels: Labels
    masks: Bool[np.ndarray, "n h w"] | None
    groups: np.ndarray


class CocoImages(FileImages):
    def __init__(self, folder: Path, objects: Sequence[Annotation]) -> None:
        super().__init__(folder, [f"{each.photograph.name}#{each.number}" for each in objects])
        self.objects = objects

    @property
    def labels(self) -> Labels:
        return np.array([each.category for each in self.objects])

    @property
    def groups(self) -> np.ndarray:
        return np.array([each.photograph.number for each in self.objects])

    def picture(self, index: int) -> Image.Image:
        listed_as = self.objects[index].photograph
        whole = open_rgb(self.folder / listed_as.name, listed_as.name)
        if whole.size != (listed_as.width, listed_as.height):
            raise InputError(
                f"The image {listed_as.name} is {whole.width} x {whole.height}, but its annotations are for "
                f"{listed_as.width} x {listed_as.height}."
            )
        return whole.crop(_frame(self.objects[index]))

    def masks(self, indices: Indices, convert: Preprocessing) -> Bool[np.ndarray, "n h w"] | None:
        """Among objects with masks, one that has only a box gets that as its mask."""
        chosen = [self.objects[index] for index in indices]
        if not any(each.outline for each in chosen):
            return None
        convert = replace(convert, channels=1)
        return np.stack([convert(_cropped_mask(each)[None, ..., None])[0, ..., 0] > 0.5 for each in chosen])


def read_coco(
    annotations: PathLike,
    *,
    images: PathLike | None = None,
    size: int = 224,
    classes: Sequence[str] | Mapping[str, str] | None = None,
    most: Mapping[str, int] | None = None,
    seed: int = 0,
) -> Objects:
    """A `size` x `size` crop of each large object in a COCO file, with its mask.

    Crowds are left out, and so are objects whose crop shows more of another class.

    images: the photographs' folder. By default it is looked for beside the file, and where COCO has it.
    classes: the categories to keep, or a dict from those to the names that their labels get.
    most: a limit on the objects of some classes, as in {"person": 600}. `seed` fixes which ones stay.
    """
    side = whole_number("size", size, 1, 4096)
    return read_objects(
        open_coco(Path(annotations), images, classes, most, seed), Preprocessing(side, side, 3)
    )


def read_objects(source: CocoImages, convert: Preprocessing) -> Objects:
    check_size((len(source), *convert.shape), "The objects")
    blocks = [
        (block.indices, np.rint(255 * block.images).astype(np.uint8))
        for block in source.blocks(np.arange(len(source)), convert)
    ]
    read, pixels = map(np.concatenate, zip(*blocks, strict=True))
    announced(*source.notices)
    return Objects(pixels, source.labels[read], source.masks(read, convert), source.groups[read])


def open_coco(
    path: Path,
    folder: PathLike | None = None,
    classes: Sequence[str] | Mapping[str, str] | None = None,
    most: Mapping[str, int] | None = None,
    seed: int = 0,
) -> CocoImages:
    found = _of_classes(read_annotations(path), classes, path)
    objects = _chosen(found, most or {}, checked_seed(seed))
    if not objects:
        raise InputError(f"{path} has no single objects with a box.")
    if len(objects) < len(found):
        _log.info(f"Using {len(objects):,} of the {len(found):,} objects in {path}.")
    return CocoImages(_folder_for(path, objects) if folder is None else Path(folder), objects)


def _of_classes(
    found: list[Annotation], classes: Sequence[str] | Mapping[str, str] | None, path: Path
) -> list[Annotation]:
    if classes is None:
        return found
    if isinstance(classes, str):
        raise InputError(
            f"classes must be a list of categories, or a dict from them to names; got {classes!r}."
        )
    names = classes if isinstance(classes, Mapping) else {name: name for name in classes}
    present = {each.category for each in found}
    if lacking := [str(name) for name in names if name not in present]:
        raise InputError(
            f"{path} has no objects of {listed(lacking)}. It has {listed(sorted(present), 100)}."
        )
    return [replace(each, category=names[each.category]) for each in found if each.category in names]


def _chosen(found: list[Annotation], most: Mapping[str, int], seed: int) -> list[Annotation]:
    by_class, by_photograph = defaultdict(list), defaultdict(list)
    for each in found:
        by_photograph[each.photograph].append(each)
    for place, each in enumerate(found):
        if not each.crowd and min(each.sides) >= 1 and _is_main(each, by_photograph[each.photograph]):
            by_class[each.category].append(place)
    if not isinstance(most, Mapping) or not set(most) <= set(by_class):
        raise InputError(
            f"most must be a dict from some of {listed(sorted(by_class), 100)} to limits; got {most!r}."
        )
    rng, kept = np.random.default_rng(seed), []
    for name, places in by_class.items():
        places.sort(key=lambda place: (not found[place].large, -max(found[place].sides)))
        wanted = max(_FEWEST_FOR_A_CLASS, sum(found[place].large for place in places))
        limit = whole_number(f"The limit for {name}", most[name], 1, 10**9) if name in most else wanted
        kept += rng.permutation(places[:wanted])[:limit].tolist()
    return [found[place] for place in sorted(kept)]


def _is_main(annotation: Annotation, beside: Sequence[Annotation]) -> bool:
    """A rider's crop that shows more horse than rider would have a misleading label."""
    left, top, right, bottom = _frame(annotation)
    for other in beside:
        if other.category != annotation.category and min(other.sides) > 0:
            across = max(0, min(other.box[2], right) - max(other.box[0], left))
            down = max(0, min(other.box[3], bottom) - max(other.box[1], top))
            if other.area * across * down / math.prod(other.sides) > annotation.area:
                return False
    return True


def _folder_for(path: Path, objects: Sequence[Annotation]) -> Path:
    """COCO itself has annotations/instances_val2017.json beside val2017."""
    above, split = path.absolute().parent.parent, path.stem.rpartition("_")[2]
    folders = [path.parent / "images", path.parent, above / split, above / "images" / split, above / "images"]
    for folder in folders:
        if any((folder / each.photograph.name).is_file() for each in objects[:100]):
            return folder
    raise InputError(
        f"The photographs of {path}, such as {objects[0].photograph.name}, are not in any of: "
        f"{listed(list(map(str, folders)))}."
    )


def _frame(annotation: Annotation) -> tuple[int, int, int, int]:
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
    left, top, right, bottom = _frame(annotation)
    return whole[top:bottom, left:right].astype(np.float32)
