"""The 12 classes from ILSVRC 2012, whose files need a login and so must come from the user."""

import io
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from scipy.io import loadmat

from autoeval.core.errors import InputError
from autoeval.io.decoding import open_rgb
from autoeval.io.files import find_images
from data_scripts.class_folders import Labelled, write_domain
from data_scripts.conversion import random_subset
from data_scripts.sources import ManualDownload, Published, Sources, verified
from data_scripts.tar_files import read_members, read_pictures

T = TypeVar("T", str, Path)

_SITE = "https://image-net.org/download-images"
VALIDATION = Published(_SITE, "ILSVRC2012_img_val.tar", "md5:29b22e2961454d5413ddabcf34fc5622")
DEVKIT = Published(_SITE, "ILSVRC2012_devkit_t12.tar.gz", "md5:fa75699e90414af021442c21a62c3abf")

# ILSVRC 2012 has only narrower synsets than the 12 classes. "first-last" is all of them in that range.
SYNSETS = {
    "aeroplane": "n02690373 n04552348",
    "bike": "n02835271 n03792782",
    "bird": "n01514668-n01622779 n01795545-n01860187 n02002556-n02058221",
    "boat": "n02687172 n02951358 n02981792 n03095699 n03344393 n03447447 n03662601 n03673027 n03947888 "
    "n04147183 n04273569 n04483307 n04612504",
    "bottle": "n02823428 n03937543 n03983396 n04557648 n04591713",
    "bus": "n03769881 n04146614 n04487081",
    "car": "n02701002 n02814533 n02930766 n03100240 n03594945 n03670208 n03770679 n03777568 n04037443 "
    "n04285008",
    "dog": "n02085620-n02113978",
    "horse": "n02389026",  # Sorrel, the only one.
    "monitor": "n03180011 n03782006 n04152593 n04404412",
    "motorbike": "n03785016 n03791053",
    "person": "n09835506 n10148035 n10565667",  # Ballplayer, groom and scuba diver, the only ones.
}
# Otherwise half of the images would be dogs.
MOST_FOR_A_CLASS = 500


def build_imagenet(sources: Sources, out: Path) -> None:
    images, devkit = sources.find(VALIDATION.name), sources.find(DEVKIT.name)
    if images and devkit:
        pictures = _from_archives(verified(images, VALIDATION.checksum), verified(devkit, DEVKIT.checksum))
    elif (one := sources.find(SYNSETS["horse"])) and one.is_dir():
        pictures = _from_folders(one.parent)
    else:
        raise ManualDownload(
            f"ImageNet must be downloaded by hand. Log in at {_SITE}, get {VALIDATION.name} (6.3 GB) and "
            f"{DEVKIT.name}, and pass the folder that has both as --from."
        )
    write_domain(out, "imagenet", pictures)


def class_of(synset: str) -> str | None:
    for label, spans in SYNSETS.items():
        if any(span[:9] <= synset <= span[-9:] for span in spans.split()):
            return label
    return None


def _from_archives(images: Path, devkit: Path) -> Iterator[Labelled]:
    files = {name.name: content for name, content in read_members(devkit, "data/*")}
    try:
        table = loadmat(io.BytesIO(files["meta.mat"]), squeeze_me=True)["synsets"]
        synsets = dict(zip(table["ILSVRC2012_ID"], table["WNID"], strict=True))
        truth = [synsets[int(line)] for line in files["ILSVRC2012_validation_ground_truth.txt"].split()]
    except KeyError as error:
        raise InputError(f"{devkit} lacks {error}.") from error
    labels = _chosen({f"ILSVRC2012_val_{number:08}": synset for number, synset in enumerate(truth, 1)})
    return ((labels[stem], stem, picture) for stem, picture in read_pictures(images, "*.JPEG", labels))


def _from_folders(root: Path) -> Iterator[Labelled]:
    print(f"Reading {root}", flush=True)
    folders = [folder for folder in sorted(root.glob("n" + "[0-9]" * 8)) if class_of(folder.name)]
    labels = _chosen({path: folder.name for folder in folders for path in find_images(folder)})
    return ((label, path.stem, open_rgb(path)) for path, label in labels.items())


def _chosen(synsets: Mapping[T, str]) -> dict[T, str]:
    """Takes every image's synset, and returns the class of each image that is kept."""
    by_class = defaultdict(list)
    for image, synset in synsets.items():
        if label := class_of(synset):
            by_class[label].append(image)
    return {
        image: label for label, found in by_class.items() for image in random_subset(found, MOST_FOR_A_CLASS)
    }
