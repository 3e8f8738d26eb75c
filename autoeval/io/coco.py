"""The objects of a COCO file as labelled images: a crop around each, with its mask."""

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from autoeval.core.errors import InputError, listed
from autoeval.core.storage import PathLike
from autoeval.data.images import Indices
from autoeval.data.labels import Labels
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.coco_file import Annotation, mask_of, read_annotations
from autoeval.io.pictures import Decoded, decode
from autoeval.io.sources import FileImages
from autoeval.io.stored_image import turned

# A crop extends past its object's box on each side, by this share of the box's width or height.
_MARGIN = 0.15

_log = logging.getLogger("autoeval")


class CocoImages(FileImages):
    def __init__(self, folder: Path, objects: Sequence[Annotation]) -> None:
        super().__init__(folder, [f"{each.photograph.name}#{each.number}" for each in objects])
        self.objects = objects

    @property
    def labels(self) -> Labels:
        require_categories(self.objects, self.folder)
        return np.array([each.category for each in self.objects])

    @property
    def groups(self) -> np.ndarray:
        return np.array([each.photograph.number for each in self.objects])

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
        if not any(each.outline for each in chosen):
            return None
        convert = replace(convert, channels=1)
        return np.stack([convert(_cropped_mask(each)[None, ..., None])[0, ..., 0] > 0.5 for each in chosen])


def open_coco(path: Path) -> CocoImages:
    """Opens the large single objects, or all single objects if none is large.

    The choice ignores categories, since a target's labels must not affect its estimate.
    """
    annotations = read_annotations(path)
    single = [each for each in annotations if each.single]
    return as_images(path, [each for each in single if each.large] or single, annotations)


def as_images(
    path: Path, objects: Sequence[Annotation], among: Sequence[Annotation], folder: PathLike | None = None
) -> CocoImages:
    """Finds the folder of the objects' photographs. `among` are all objects in the file."""
    if not objects:
        crowds = sum(each.crowd for each in among)
        why = f" {crowds:,} of its annotations are crowds, with an iscrowd of 1." if crowds else ""
        raise InputError(f"{path} has no single objects with a box.{why}")
    if len(objects) < len(among):
        _log.info(f"Using {len(objects):,} of the {len(among):,} objects in {path}.")
    # COCO itself has annotations/instances_val2017.json beside val2017.
    above, split = path.absolute().parent.parent, path.stem.rpartition("_")[2]
    usual = [path.parent / "images", path.parent, above / split, above / "images" / split, above / "images"]
    folders = usual if folder is None else [Path(folder)]
    for named in (objects, _without_folders(objects)):
        for candidate in folders:
            if any(os.path.isfile(candidate / annotation.photograph.name) for annotation in named[:100]):  # noqa: PTH113
                return CocoImages(candidate, named)
    raise InputError(
        f"The photographs of {path}, such as {objects[0].photograph.name}, are not in any of: "
        f"{listed(list(map(str, folders)))}."
    )


def require_categories(objects: Sequence[Annotation], where: Path) -> None:
    if lacking := [str(each.number) for each in objects if each.category is None]:
        raise InputError(f"Some annotations for {where} have no listed category: {listed(lacking)}.")


def _without_folders(objects: Sequence[Annotation]) -> list[Annotation]:
    """Drops the folders from the photographs' names, since labelling tools write their server's paths.

    Returns an empty list if two photographs would then have the same name.
    """
    short = {each.photograph.name: each.photograph.name.rpartition("/")[2] for each in objects}
    if len(set(short.values())) < len(short):
        return []
    return [
        replace(each, photograph=replace(each.photograph, name=short[each.photograph.name]))
        for each in objects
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
