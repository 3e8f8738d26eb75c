"""`read_benchmark`: finds the labelled targets in the folders of public benchmarks of distribution shift."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Shaped

from autoeval.core.defaults import CROPPED
from autoeval.core.errors import InputError, listed
from autoeval.core.paths import as_path
from autoeval.core.storage import PathLike
from autoeval.data.imagenet import WORDNET_ID
from autoeval.data.images import shape_with_channels
from autoeval.data.labels import Labels, checked_labels
from autoeval.io.arrays import mapped_array
from autoeval.io.files import Files, is_image_name, subfolders_of
from autoeval.io.labelled import read_label_array
from autoeval.io.wilds import is_wilds, read_wilds

_SEVERITIES = ("1", "2", "3", "4", "5")
_CIFAR_CORRUPTIONS = """
    brightness contrast defocus_blur elastic_transform fog frost gaussian_blur gaussian_noise glass_blur
    impulse_noise jpeg_compression motion_blur pixelate saturate shot_noise snow spatter speckle_noise
    zoom_blur
"""

# ImageNet-R and -A are known by their folders' names, or by how many classes they have.
_RESTRICTED_NAME, _RESTRICTED_CLASSES = re.compile(r"imagenet[-_ ]?([ra])(?![a-z])", re.IGNORECASE), 200


@dataclass(frozen=True, eq=False)
class Benchmark:
    """The result of `read_benchmark`. Printing it says what was found.

    Attributes:
        folder: The folder that was read.
        layout: The name of its layout, such as "ImageNet-C", or of each if it holds several.
        targets: The labelled targets by name, as `compare` takes them. Each is a path with a subfolder for
            each class, or an `(images, labels)` pair. Arrays of images are memory-mapped.
        restricted: The names of the targets that are scored with predictions limited to their own classes.
        seed_set: The `(images, labels)` of a WILDS data set's in-distribution split, and otherwise None.
    """

    folder: Path
    layout: str
    targets: dict[str, Any] = field(repr=False)
    restricted: tuple[str, ...] = ()
    seed_set: tuple[Any, Any] | None = field(default=None, repr=False)

    def __str__(self) -> str:
        names = list(self.targets)
        counted = f"{len(names):,} target{'s' * (len(names) > 1)}"
        limited = f" Predictions are limited to the classes of {listed(self.restricted)}."
        found = f"Found {self.layout} in {self.folder}: {counted} ({listed(names)})."
        return found + limited * bool(self.restricted)


def read_benchmark(folder: PathLike) -> Benchmark:
    """Finds the labelled targets in a public benchmark's folder, as its publisher ships it.

    It reads ImageNet-V2, -R, -A, -Sketch and -C, CIFAR-10-C, CIFAR-10.1, the DataCV challenge's targets, and
    WILDS's camelyon17, fmow, iwildcam and rxrx1. No image is loaded.

    Args:
        folder: The unpacked data set, or a folder above it.

    Returns:
        The targets by name. A corruption's are named as "fog/3", and a WILDS data set's by their splits.
            Others are named by their path in `folder`, or else by its own name.
    """
    root = as_path(folder)
    parts = list(_search(root, root, set()))
    if not parts:
        raise InputError(
            f"There is no benchmark in {root}. It must hold folders named by WordNet ids or class numbers, "
            "the .npy files of CIFAR-10-C or CIFAR-10.1, data.npy with labels.npy, or a WILDS data set with "
            "its RELEASE file. Unpack any archives first."
        )
    owners: dict[str, _Part] = {}
    for part in parts:
        for name in part.targets:
            if (first := owners.setdefault(name, part)) is not part:
                raise InputError(
                    f"{first.folder} and {part.folder} both have a target {name}. Give each data set's own "
                    "folder."
                )
    return Benchmark(
        root,
        ", ".join(dict.fromkeys(part.layout for part in parts)),
        {name: part.targets[name] for name, part in owners.items()},
        tuple(name for name, part in owners.items() if part.is_restricted),
        next((part.seed_set for part in parts if part.seed_set), None),
    )


class _Part(NamedTuple):
    """What one folder holds."""

    folder: Path
    layout: str
    targets: dict[str, Any]
    is_restricted: bool = False
    seed_set: tuple[Any, Any] | None = None


def _search(folder: Path, root: Path, seen: set[Path]) -> Iterator[_Part]:
    """Yields the parts at any depth. A linked folder counts once, and class folders are not searched."""
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    subfolders = sorted(subfolders_of(folder), key=_with_numbers_in_order)
    name = own_name(root) if folder == root else folder.relative_to(root).as_posix()
    if is_wilds(folder):
        data_set, splits = read_wilds(folder)
        seed_set = splits.pop(next(iter(splits)))
        yield _Part(folder, f"WILDS {data_set}", splits, seed_set=seed_set)
    elif part := _of_class_folders(folder, subfolders, name):
        yield part
    else:
        yield from _of_arrays(folder, name)
        for subfolder in subfolders:
            yield from _search(folder / subfolder, root, seen)


def own_name(folder: Path) -> str:
    """Returns a folder's name, also if it is given as "." or ".."."""
    return folder.name if folder.name not in ("", "..") else folder.resolve().name


def _with_numbers_in_order(name: str) -> list[Any]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]


def _of_class_folders(folder: Path, classes: list[str], name: str) -> _Part | None:
    if not classes:
        return None
    if all(map(str.isdecimal, classes)):
        has_images = any(is_image_name(path.name) for path in (folder / classes[0]).iterdir())
        layout = "ImageNet-V2" if is_imagenet_v2(folder) else "numbered class folders"
        return _Part(folder, layout, {name: folder}) if has_images else None
    if not all(map(WORDNET_ID.fullmatch, classes)):
        return None
    if (severity := own_name(folder)) in _SEVERITIES:
        corruption = own_name(folder.absolute().parent)
        # Its images were resized and cropped before they were corrupted.
        return _Part(folder, "ImageNet-C", {f"{corruption}/{severity}": Files(folder, assume=CROPPED)})
    if named := _RESTRICTED_NAME.match(own_name(folder)):
        return _Part(folder, f"ImageNet-{named[1].upper()}", {name: folder}, is_restricted=True)
    layout = "ImageNet-Sketch" if "sketch" in _plain(folder) else f"{len(classes):,} WordNet folders"
    return _Part(folder, layout, {name: folder}, is_restricted=len(classes) == _RESTRICTED_CLASSES)


def is_imagenet_v2(folder: Path) -> bool:
    return "imagenetv2" in _plain(folder) and all(map(str.isdecimal, subfolders_of(folder)))


def _plain(folder: Path) -> str:
    return re.sub(r"[\W_]", "", own_name(folder).casefold())


def _of_arrays(folder: Path, name: str) -> Iterator[_Part]:
    for images in sorted(folder.glob("cifar10.1*_data.npy")):
        version = images.name.removesuffix("_data.npy")
        yield _Part(folder, "CIFAR-10.1", {version: _pair(images, folder / f"{version}_labels.npy")})
    if (images := folder / "data.npy").is_file():
        yield _Part(folder, "DataCV's layout", {name: _pair(images, folder / "labels.npy")})
    for corruption in _CIFAR_CORRUPTIONS.split():
        if (images := folder / f"{corruption}.npy").is_file():
            pixels, labels = _pair(images, folder / "labels.npy")
            if len(labels) % len(_SEVERITIES):
                raise InputError(f"{images} has {len(labels):,} images, which are not five equal severities.")
            levels = zip(*(np.split(array, len(_SEVERITIES)) for array in (pixels, labels)), strict=True)
            names = (f"{corruption}/{severity}" for severity in _SEVERITIES)
            yield _Part(folder, "CIFAR-10-C", dict(zip(names, levels, strict=True)))


def _pair(images: Path, labels: Path) -> tuple[Shaped[np.ndarray, "n h w *c"], Labels]:
    pixels, values = mapped_array(images), read_label_array(labels)
    count = shape_with_channels(pixels.shape, f"images in {images}")[0]
    try:
        return pixels, checked_labels(values, count)
    except InputError as error:
        raise InputError(f"{labels} does not fit {images.name}: {error}") from error
