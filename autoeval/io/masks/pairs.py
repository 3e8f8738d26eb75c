"""Reads annotated masks in pairs: with a model's predicted masks, or with their images."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from PIL import Image

from autoeval.core.errors import InputError, listed, report_guess
from autoeval.core.paths import as_path, is_path
from autoeval.data.images import Indices
from autoeval.data.labels import background_of, label_key
from autoeval.data.preprocessing import Annotations, Preprocessing
from autoeval.io.arrays import array_names, is_array_file, open_array
from autoeval.io.coco import is_coco
from autoeval.io.decoding import turned
from autoeval.io.files import as_files, image_names
from autoeval.io.masks.files import MaskSource, open_mask_source, partners, read_mask
from autoeval.io.masks.legend import (
    Legend,
    ValueNumbering,
    find_legend,
    output_classes,
    read_ignored,
    read_names,
)
from autoeval.io.readers import open_images, separate_masks
from autoeval.io.sources import ArrayImages, FileImages, ImageSource

_USUAL_SCORE = 0.5

Numbers = Int[np.ndarray, "h w"]

# A label number for each pixel. COCO's labels may overlap, so its masks have a layer for each label instead.
Mask = Numbers | dict[int, Bool[np.ndarray, "h w"]]


class Pair(NamedTuple):
    predicted: Mask
    annotated: Mask
    shape: tuple[int, ...]
    labels: int

    def of_label(self, number: int) -> tuple[Numbers, Numbers]:
        """Returns both masks for one label: 1 for the label, 2 for ignored pixels, and 0 elsewhere."""

        def pixels(mask: Mask, wanted: int) -> Numbers:
            layer = mask.get(wanted, np.zeros(self.shape, bool)) if isinstance(mask, dict) else mask == wanted
            return layer.astype(np.uint8)

        return pixels(self.predicted, number), pixels(self.annotated, number) + 2 * pixels(
            self.annotated, self.labels + 1
        )


@dataclass(frozen=True)
class Pairs:
    """Paired masks. `partner` maps each annotated mask's name to its predicted mask's name."""

    predicted: MaskSource
    annotated: MaskSource
    partner: dict[str, str]
    legend: Legend

    def __getitem__(self, name: str) -> Pair:
        labels, of_predicted, of_annotated = self.legend
        predicted, size = read_numbered(self.predicted, self.partner[name], of_predicted, labels)
        annotated, shape = read_numbered(self.annotated, name, of_annotated, labels)
        if size != shape:
            raise InputError(
                f"The sizes differ: {self.predicted.where(self.partner[name])} is {size[1]} x {size[0]}, and "
                f"{self.annotated.where(name)} is {shape[1]} x {shape[0]}. Resize the prediction."
            )
        return Pair(predicted, annotated, shape, len(self.legend.labels))

    def __iter__(self) -> Iterator[str]:
        return iter(self.partner)


def read_numbered(
    source: MaskSource, name: str, numbering: ValueNumbering | None, labels: list[str]
) -> tuple[Mask, tuple[int, ...]]:
    """Returns a mask, in which the `labels` are numbered from 1, and its shape."""
    item = source.items[name]
    if numbering is not None:
        numbers = numbering(read_mask(item, source.where(name)))
        return numbers, numbers.shape
    layers = {
        number: item.pixels(drawn)
        for number, label in enumerate(map(label_key, labels), 1)
        if (
            drawn := [
                annotation for annotation in item.annotations if label_key(annotation.category) == label
            ]
        )
    }
    return layers, (item.photograph.height, item.photograph.width)


def open_pairs(
    predicted: Any, annotated: Any, labels: Any, ignore: Any, min_score: float | None = None
) -> Pairs:
    names, ignored = read_names(labels), read_ignored(ignore)
    truth = open_mask_source(annotated, "annotated masks")
    coco_file = as_path(annotated) if truth.is_coco else None
    sources = (
        _confident(open_mask_source(predicted, "predicted masks", annotated=coco_file), min_score),
        truth,
    )
    partner = partners(*sources)
    return Pairs(*sources, partner, find_legend(*sources, names, ignored))


def _confident(predicted: MaskSource, min_score: float | None) -> MaskSource:
    """Drops COCO predictions with a low score. Detectors list many, for the sake of average precision."""
    if min_score is not None and not (
        predicted.is_coco and isinstance(min_score, Real) and 0 <= min_score <= 1
    ):
        raise InputError(
            f"min_score must be from 0 to 1, and needs a COCO file of predictions; got {min_score!r}."
        )
    if not predicted.is_coco:
        return predicted
    lowest, kept, doubtful = _USUAL_SCORE if min_score is None else min_score, {}, 0
    for name, photograph in predicted.items.items():
        confident = [
            annotation
            for annotation in photograph.annotations
            if annotation.score is None or annotation.score >= lowest
        ]
        doubtful += len(photograph.annotations) - len(confident)
        kept[name] = replace(photograph, annotations=confident)
    if min_score is None and doubtful:
        raise InputError(
            f"{doubtful:,} predicted masks have a score under {_USUAL_SCORE}. Give the lowest score that "
            "counts as `min_score` or --min-score. With 0, all count."
        )
    return replace(predicted, items=kept)


_MASK_FOLDERS = ("masks", "labels", "annotations")


def images_in(given: Any, quiet: bool = False) -> Any:
    """Returns the subfolder `images` if `given` also has a subfolder of masks, and otherwise `given`."""
    folders = _images_and_masks(given)
    if folders and not quiet:
        report_guess(
            f"The images are read from {folders[0]}, since {folders[1].name} is taken to hold masks. "
            "To override that, name the folders themselves."
        )
    return replace(as_files(given), path=folders[0]) if folders else given


def masks_for(images: Any, labels: Any, masks: Any) -> Any:
    """Returns the argument or path that may hold a segmenter's masks, or None."""
    if masks is not None or labels is not None:
        return labels if _are_masks(labels) else masks
    if isinstance(images, ImageSource):
        return images.manifest and images.manifest.masks
    if folders := _images_and_masks(images):
        return folders[1]
    if is_path(images) and as_path(images).is_dir():
        return (
            images if separate_masks(as_path(images), image_names(as_path(images), quiet=True))[1] else None
        )
    return (
        images
        if is_path(images) and as_path(images).suffix.lower() == ".npz" and _are_masks(images)
        else None
    )


def _images_and_masks(given: Any) -> tuple[Path, Path] | None:
    inside = as_path(given).iterdir() if is_path(given) and as_path(given).is_dir() else ()
    subfolders = {entry.name.lower(): entry for entry in inside if entry.is_dir()}
    masks = [subfolders[name] for name in _MASK_FOLDERS if name in subfolders]
    return (subfolders["images"], masks[0]) if masks and "images" in subfolders else None


def _are_masks(labels: Any) -> bool:
    if is_path(labels):
        path = as_path(labels)
        if not path.is_file() or not is_array_file(path):
            return path.is_dir() or (path.is_file() and is_coco(path))
        names = array_names(path)
        return "masks" in names or (
            ("labels" in names or not names) and len(open_array(path, "labels").shape) > 2
        )
    if isinstance(labels, Mapping | list | tuple):
        first = next(iter(labels.values() if isinstance(labels, Mapping) else labels), None)
        return isinstance(first, os.PathLike) or np.ndim(np.asarray(first, object)) > 1
    return len(getattr(labels, "shape", ())) > 2


@dataclass(frozen=True)
class Annotated:
    """Images with their masks. `names` has the name of each image's mask in the mask source, `side`."""

    source: ImageSource
    side: MaskSource
    names: list[str]

    def reader(
        self, convert: Preprocessing, outputs: int | None, classes: Any, ignore: Any
    ) -> tuple[Callable[[Indices], Annotations], tuple[str, ...]]:
        """Returns a function that reads the masks of some images, and the model's class names.

        Each pixel of a mask holds the index of one of the model's `outputs`. An ignored pixel holds the
        number of outputs.
        """
        legend, names, places = output_classes(self.side, outputs, classes, read_ignored(ignore))
        table = np.array([background_of(names), *places, len(names)], np.min_scalar_type(len(names)))

        def read_one(index: int) -> Int[np.ndarray, "h w"]:
            numbers = self._numbers(index, legend)
            if table[0] == len(names) and not numbers.all():
                raise InputError(
                    f"The masks have a background, but the model's outputs are {listed(names)}. If each is "
                    "one label's own logit, put a map of zeros in front of them, for the background."
                )
            return table[_resized(numbers, convert)]

        return lambda indices: np.stack([read_one(index) for index in indices.tolist()]), names

    def _numbers(self, index: int, legend: Legend) -> Int[np.ndarray, "h w"]:
        mask, shape = read_numbered(self.side, self.names[index], legend.annotated, legend.labels)
        numbers = _flattened(mask, shape) if isinstance(mask, dict) else mask
        if isinstance(self.source, FileImages):
            decoded = self.source.decode(index)
            width, height = decoded.picture.size
            as_stored, doubt = decoded.annotated_as_stored(shape[::-1], self.source.files.assume)
            if doubt:
                raise InputError(f"The image {self.source.name(index)} {doubt}")
            if as_stored:
                numbers = np.asarray(turned(Image.fromarray(numbers.astype(np.int32)), decoded.orientation))
        else:
            assert isinstance(self.source, ArrayImages)
            height, width = self.source.shape[1:3]
        if numbers.shape != (height, width):
            raise InputError(
                f"The sizes differ: {self.source.name(index)} is {width} x {height}, and its mask "
                f"{self.side.where(self.names[index])} is {shape[1]} x {shape[0]}."
            )
        return numbers


def _flattened(layers: dict[int, np.ndarray], shape: tuple[int, ...]) -> Int[np.ndarray, "h w"]:
    """Where COCO's objects overlap, the smaller label is usually in front."""
    numbers = np.zeros(shape, int)
    for number, pixels in sorted(layers.items(), key=lambda entry: -entry[1].sum()):
        numbers[pixels] = number
    return numbers


def open_annotated(images: Any, masks: Any) -> Annotated:
    """Pairs images with masks. Files are paired by name, and an array of masks by position."""
    if masks is None:
        raise InputError("A segmenter's labels must be masks: an N x H x W array, a folder or a COCO file.")
    source = open_images(images_in(images))
    if is_path(masks) and as_path(masks).is_file() and is_array_file(as_path(masks)):
        masks = open_array(as_path(masks), "masks", "labels").whole()
    mask_source = open_mask_source(masks, "masks")
    if not is_path(masks) and not isinstance(masks, Mapping):
        if len(mask_source.items) != len(source):
            raise InputError(f"There are {len(source):,} images but {len(mask_source.items):,} masks.")
        return Annotated(source, mask_source, list(mask_source.items))
    by_name: dict[str, Any] = dict.fromkeys(map(str, range(len(source))))
    if source.is_named:
        by_name = dict.fromkeys(map(source.name, range(len(source))))
    if isinstance(source, FileImages) and not source.manifest:
        by_name = {name: source.file(index) for index, name in enumerate(source.names)}
    partner = partners(mask_source, MaskSource("images", by_name), spare=True)
    return Annotated(source, mask_source, [partner[name] for name in by_name])


def _resized(numbers: Int[np.ndarray, "h w"], convert: Preprocessing) -> Int[np.ndarray, "height width"]:
    """Resizes a mask like its image. A pixel takes the label that covers most of it, and padding takes 0."""
    if numbers.shape == convert.shape[:2]:
        return numbers
    grey = Preprocessing(convert.height, convert.width, 1, convert.aspect)
    present = np.union1d(numbers, [0])
    cover = np.stack(
        [grey((numbers == label)[None, ..., None].astype(np.float32))[0, ..., 0] for label in present]
    )
    return present[cover.argmax(axis=0)]
