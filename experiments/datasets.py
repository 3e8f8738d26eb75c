"""Reads the data folder: digits, natural images, collections of photographs and retinal images."""

import gzip
import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from PIL import Image, ImageOps

import autoeval
from autoeval import InputError

# Bytes, or floats from 0 to 1.
Images = Shaped[np.ndarray, "n h w c"]
Rows = Int[np.ndarray, " chosen"] | Bool[np.ndarray, " n"] | slice


class Labelled(NamedTuple):
    """Images with their classes or masks, and perhaps their subjects."""

    images: Images
    labels: Shaped[np.ndarray, " n *pixels"]
    groups: Shaped[np.ndarray, " n *parts"] | None = None

    def take(self, rows: Rows) -> "Labelled":
        return Labelled(
            self.images[rows], self.labels[rows], None if self.groups is None else self.groups[rows]
        )


def to_float(images: Images) -> Float[np.ndarray, "n h w c"]:
    return images.astype(np.float32) / 255 if images.dtype == np.uint8 else images


def converted(images: Images, side: int) -> Images:
    """Gives images three channels and stretches them to a square, as autoeval does for a model."""

    def resized(channel: Float[np.ndarray, "h w"]) -> Float[np.ndarray, "side side"]:
        return np.asarray(Image.fromarray(channel).resize((side, side), Image.Resampling.BILINEAR))

    if images.shape[1:3] != (side, side):
        images = np.stack(
            [np.dstack([*map(resized, image.transpose(2, 0, 1))]) for image in to_float(images)]
        ).clip(0, 1)
    return np.broadcast_to(images, (len(images), side, side, 3))


def image_files(folder: Path) -> list[Path]:
    files = (path for path in folder.rglob("*") if path.suffix.lower() in Image.registered_extensions())
    return sorted(path for path in files if "/." not in f"/{path.relative_to(folder).as_posix()}")


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.is_dir())


def open_rgb(path: Path) -> Image.Image:
    with Image.open(path) as picture:
        return ImageOps.exif_transpose(picture).convert("RGB")


def read_class_folders(folder: Path, side: int) -> Labelled:
    """Reads CLASS/IMAGE."""
    if not (files := image_files(folder)):
        raise InputError(f"{folder} has no images.")
    images = [converted(to_float(np.asarray(open_rgb(path))[None]), side) for path in files]
    return Labelled(np.concatenate(images), np.array([path.relative_to(folder).parts[0] for path in files]))


def existing(paths: dict[str, Path]) -> tuple[dict[str, Path], list[str]]:
    """Returns the paths that exist, and the names of the others."""
    missing = [name for name, path in paths.items() if not path.exists()]
    for name in missing:
        logging.getLogger("autoeval").warning(f"{name} is left out: there is no {paths[name]}.")
    return {name: path for name, path in paths.items() if name not in missing}, missing


_MOST_BACKGROUNDS = 2000


def backgrounds_in(data: Path) -> Path | None:
    return data / "backgrounds" if (data / "backgrounds").exists() else None


def middles_of(folder: Path) -> list[np.ndarray]:
    """Reads the middle half of each photograph, so that a crop shows less of it and is smoother."""
    pictures = map(open_rgb, image_files(folder)[:_MOST_BACKGROUNDS])
    return [np.asarray(ImageOps.crop(ImageOps.fit(picture, (256, 256)), 64)) for picture in pictures]


def describe_backgrounds(data: Path) -> str:
    folder = backgrounds_in(data)
    return (
        f"{len(image_files(folder)):,} photographs"
        if folder
        else "the two photographs that scikit-learn ships"
    )


# Digits.

DIGIT_SIDE = 28
# Each file's source collection. Domains of one collection are not independent evidence.
COLLECTIONS = {
    "svhn_test": "SVHN",
    "usps_test": "USPS",
    "mnist_m": "MNIST",
    "optdigits_32x32": "optdigits",
    "optdigits_8x8": "optdigits",
    "chars74k_font": "Chars74K",
    "plates_easypr": "EasyPR",
    "captcha": "captcha",
    "sudoku_wicht": "Wicht's Sudokus",
    "mfeat_pix": "mfeat",
    "meter_haverland": "meters",
    "sudoku_antognini": "Antognini's Sudokus",
}


# Held out: these domains played no part in any design choice.
DIGITS_KEPT_BACK = ("mfeat_pix", "meter_haverland", "sudoku_antognini")
DIGITS_IN_THE_PAPER = {"svhn_test": "SVHN", "usps_test": "USPS"}
_DARK_ON_LIGHT = ("chars74k_font", "captcha", "sudoku_wicht", "sudoku_antognini")


def read_mnist(data: Path) -> tuple[Labelled, Labelled]:
    """Returns MNIST's training set, and its test set in three channels, which is the seed set."""

    def read(name: str) -> np.ndarray:
        if not (path := data / "digits" / "mnist" / f"{name}-ubyte.gz").is_file():
            raise InputError(f"MNIST is missing: there is no {path}. Run python -m data_scripts --out {data}")
        content = gzip.decompress(path.read_bytes())
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)

    training, test = (
        Labelled(read(f"{part}-images-idx3")[..., None], read(f"{part}-labels-idx1").astype(int))
        for part in ("train", "t10k")
    )
    return training, test._replace(images=converted(test.images, DIGIT_SIDE))


def read_npz(path: Path, side: int | None = DIGIT_SIDE) -> Labelled:
    with np.load(path) as stored:
        images = stored["images"].reshape(*stored["images"].shape[:3], -1)
        return Labelled(converted(images, side) if side else images, stored["labels"], stored.get("groups"))


def read_digit_targets(data: Path) -> tuple[dict[str, Labelled], list[str]]:
    """Returns the paper's test sets that the folder has, and the names of those that it lacks."""
    paths, missing = existing(
        {name: data / "digits" / f"{file}.npz" for file, name in DIGITS_IN_THE_PAPER.items()}
    )
    return {name: read_npz(path) for name, path in paths.items()}, missing


def read_digit_domains(data: Path, kept_back: bool) -> tuple[dict[str, Labelled], list[str]]:
    """Likewise for all real domains. Those with dark digits also come as "NAME inverted"."""
    names = [name for name in COLLECTIONS if kept_back or name not in DIGITS_KEPT_BACK]
    paths, missing = existing({name: data / "digits" / f"{name}.npz" for name in names})
    if not paths:
        raise InputError(f"{data} has none of the digit domains. Run python -m data_scripts --out {data}")
    domains = {}
    for name, path in paths.items():
        images, labels, groups = read_npz(path)
        domains[name] = Labelled(to_float(images), labels, groups)
        if name in _DARK_ON_LIGHT:
            domains[f"{name} inverted"] = Labelled(1 - to_float(images), labels, groups)
    return domains, missing


# Natural images.

# From COCO's names to the paper's.
CLASSES = {
    "airplane": "aeroplane",
    "bicycle": "bike",
    "bird": "bird",
    "boat": "boat",
    "bottle": "bottle",
    "bus": "bus",
    "car": "car",
    "dog": "dog",
    "horse": "horse",
    "tv": "monitor",
    "motorcycle": "motorbike",
    "person": "person",
}

NATURAL_DOMAINS = ("pascal", "caltech", "imagenet", "pascal_scenes")
# Held out: these domains played no part in any design choice.
NATURAL_KEPT_BACK = ("imagenet", "pascal_scenes")
WITH_MASKS, WITH_BOXES = "instances.json", "instances_boxes_only.json"


def read_coco(
    data: Path, side: int, seed: int, smallest: float | None = None
) -> tuple[Labelled, Labelled, Bool[np.ndarray, "n side side"] | None]:
    """Returns the objects with only a box to train on, those with masks as the seed set, and their masks.

    `seed` picks which of the many people are used. `smallest` is that of `read_coco`, for the seed set.
    """
    files = [data / "coco" / name for name in (WITH_BOXES, WITH_MASKS)]
    if missing := [file for file in files if not file.is_file()]:
        raise InputError(
            f"COCO is missing: there is no {missing[0]}. Run python -m data_scripts coco --out {data}"
        )
    objects = [
        autoeval.read_coco(file, size=side, classes=CLASSES, most={"person": 600}, seed=seed, smallest=share)
        for file, share in zip(files, (None, smallest), strict=True)
    ]
    training, seed_set = (Labelled(part.images, part.labels, part.groups) for part in objects)
    # Objects of one photograph share their light and surroundings, so each photograph has one role.
    return training.take(~np.isin(objects[0].groups, objects[1].groups)), seed_set, objects[1].masks


def read_natural_targets(
    data: Path, side: int, domains: Iterable[str] = NATURAL_DOMAINS
) -> tuple[dict[str, Labelled], list[str]]:
    paths, missing = existing({name: data / "imageclef" / name for name in domains})
    return {name: read_class_folders(path, side) for name, path in paths.items()}, missing


# Collections of photographs.

PHOTOGRAPH_SIDE = 96
FEWEST_FOR_A_SOURCE = 200


class Collection(NamedTuple):
    """Domains that share their classes."""

    name: str
    domains: dict[str, Labelled]

    @staticmethod
    def read(folder: Path, side: int | None = None) -> "Collection":
        paths = subfolders(folder)
        if len(paths) < 2:
            raise InputError(f"{folder} needs two or more domains, as DOMAIN/CLASS/IMAGE.")
        domains = {path.name: read_class_folders(path, side or PHOTOGRAPH_SIDE) for path in paths}
        classes = {label for domain in domains.values() for label in domain.labels}
        for name, domain in domains.items():
            if lacking := sorted(classes - set(domain.labels)):
                raise InputError(f"{folder / name} lacks classes of the others: {', '.join(lacking)}.")
        return Collection(folder.resolve().name, domains)

    def sources(self, named: Sequence[str] = ()) -> list[str]:
        """Lists the domains to train on: those that are named or, if none is, all that are large enough."""
        large = [name for name, domain in self.domains.items() if len(domain.images) >= FEWEST_FOR_A_SOURCE]
        return [name for name in self.domains if name in (named or large)]

    def targets(self, source: str) -> dict[str, Labelled]:
        return {name: domain for name, domain in self.domains.items() if name != source}


def two_fifths(domain: Labelled, seed: int) -> tuple[Labelled, Labelled]:
    """Splits each class into two fifths and the rest."""
    rng, is_first = np.random.default_rng(seed), np.zeros(len(domain.labels), bool)
    for label in np.unique(domain.labels):
        members = rng.permutation(np.flatnonzero(domain.labels == label))
        is_first[members[: max(1, round(0.4 * len(members)))]] = True
    return domain.take(is_first), domain.take(~is_first)


# CIFAR-10.


def read_cifar(data: Path, models: Iterable[str]) -> tuple[Labelled, dict[str, Path]]:
    """Returns CIFAR-10's test set, and the weights of some ResNets by their depths' names."""
    weights = {name: data / "cifar10" / f"{name.lower().replace('-', '')}.safetensors" for name in models}
    for path in (test := data / "cifar10" / "test.npz", *weights.values()):
        if not path.is_file():
            raise InputError(
                f"CIFAR-10 is missing: there is no {path}. Run python -m data_scripts cifar10 --out {data}"
            )
    return read_npz(test, None), weights


# Retinal images.

RETINAL_SIDE = 256


def read_retinas(data: Path) -> tuple[dict[str, Labelled], list[str]]:
    """Returns the retinal domains that the folder has, and the names of those that it lacks."""
    paths, missing = existing(
        {name: data / "segmentation" / name.lower() for name in ("DRIVE", "STARE", "CHASE_DB1")}
    )
    if len(paths) < 2:
        raise InputError(
            f"Two retinal domains are needed, but {data / 'segmentation'} lacks {', '.join(missing)}. "
            f"Run python -m data_scripts segmentation --out {data}"
        )
    return {name: _read_retinas(path) for name, path in paths.items()}, missing


def _read_retinas(folder: Path) -> Labelled:
    """Pads the images with black to one size, so that no mask is resampled."""

    def padded(path: Path) -> Shaped[np.ndarray, "side side 3"]:
        picture = open_rgb(path)
        if max(picture.size) > RETINAL_SIDE:
            raise InputError(f"The images in {folder} must be at most {RETINAL_SIDE} pixels a side.")
        canvas = Image.new("RGB", (RETINAL_SIDE, RETINAL_SIDE))
        canvas.paste(picture, ((RETINAL_SIDE - picture.width) // 2, (RETINAL_SIDE - picture.height) // 2))
        return np.asarray(canvas)

    images, masks = (
        {path.stem: padded(path) for path in image_files(folder / part)} for part in ("images", "masks")
    )
    if not images or images.keys() != masks.keys():
        raise InputError(f"{folder} needs images, and a mask of the same name for each.")
    # CHASE_DB1 names a child's eyes Image_01L and Image_01R. The others record no subjects.
    subjects = [re.sub(r"^(Image_\d+)[LR]$", r"\1", name) for name in images]
    vessels = np.stack([masks[name].any(axis=2) for name in images]).astype(np.uint8)
    return Labelled(np.stack(list(images.values())), vessels, np.array(subjects))
