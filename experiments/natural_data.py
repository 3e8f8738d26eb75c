"""The natural-image experiments' part of the data folder."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from autoeval.core.errors import InputError
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.coco import CocoImages, choose_objects
from autoeval.io.datasets import read_images
from autoeval.io.readers import ImageSet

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
DOMAINS = ("pascal", "caltech", "imagenet", "pascal_scenes")
# Held out: these domains played no part in any design choice.
KEPT_BACK = ("imagenet", "pascal_scenes")
WITH_MASKS, WITH_BOXES = "instances.json", "instances_boxes_only.json"

_MOST = {"person": 600}

_log = logging.getLogger("autoeval")


@dataclass(frozen=True)
class NaturalSource:
    """The objects with only a box train the classifier, and those with masks are the seed set."""

    train: CocoImages
    seed: CocoImages


def open_source(data: Path, seed: int) -> NaturalSource:
    """Opens the COCO objects. `seed` picks which of the many people are used."""
    files = [data / "coco" / name for name in (WITH_BOXES, WITH_MASKS)]
    for file in files:
        if not file.is_file():
            raise InputError(
                f"COCO is missing: there is no {file}. Run python -m data_scripts coco --out {data}"
            )
    train, labelled = (choose_objects(file, None, CLASSES, _MOST, seed) for file in files)
    # Objects of one photograph share their light and surroundings, so each photograph has one role.
    apart = [
        each
        for each, shared in zip(train.objects, np.isin(train.groups, labelled.groups), strict=True)
        if not shared
    ]
    return NaturalSource(CocoImages(train.folder, apart), labelled)


def read_targets(
    data: Path, convert: Preprocessing, domains: Sequence[str] = DOMAINS
) -> tuple[dict[str, ImageSet], list[str]]:
    """The real test sets that the folder has, and the names of those that it lacks."""
    targets, missing = {}, []
    for name in domains:
        path = data / "imageclef" / name
        if path.is_dir():
            targets[name] = read_images(path, convert, labelled=True)
        else:
            missing.append(name)
            _log.warning(f"{name} is left out: there is no {path}.")
    return targets, missing
