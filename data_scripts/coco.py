"""COCO's objects of the 12 classes: val2017's with their masks, and train2017's with only their boxes."""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

from PIL import Image

from autoeval.core.errors import InputError
from autoeval.core.loops import track
from autoeval.core.storage import atomic_path, write_text
from autoeval.io.coco import LARGE
from autoeval.io.decoding import open_rgb
from data_scripts.coco_photographs import BACKGROUNDS, COCO_SITE, OBJECTS, names_in, open_photographs
from data_scripts.conversion import random_subset
from data_scripts.sources import Published, Sources
from experiments.datasets import CLASSES, WITH_BOXES, WITH_MASKS

Record = dict[str, Any]

ANNOTATIONS = Published(
    f"{COCO_SITE}/annotations", "annotations_trainval2017.zip", "md5:f4bbac642086de4f52a3fdda2de5fa2c"
)
# The experiments use only some hundreds of people, and COCO has tens of thousands of such photographs.
MOST_WITH_ONLY_PEOPLE = 2000


def build_coco(sources: Sources, out: Path) -> None:
    taken, files = names_in(out / BACKGROUNDS), {}
    for split, name in (("val2017", WITH_MASKS), ("train2017", WITH_BOXES)):
        files[name] = _read(sources, split, taken, masks=name == WITH_MASKS)
        _copy_photographs(sources, split, files[name]["images"], out / OBJECTS)
    # These come last, because the experiments take them as the sign that the photographs are there.
    for name, content in files.items():
        write_text(path := out / OBJECTS.parent / name, json.dumps(content))
        print(f"Wrote the objects of {len(content['images']):,} photographs to {path}")


def _read(sources: Sources, split: str, taken: set[str], masks: bool) -> Record:
    name = f"instances_{split}.json"
    if unpacked := sources.find(name):
        print(f"Reading {unpacked}", flush=True)
        text = unpacked.read_bytes()
    else:
        with zipfile.ZipFile(sources.get(ANNOTATIONS)) as archive:
            text = archive.read(f"annotations/{name}")
    try:
        # Outlines are dropped during parsing, since train2017's would take gigabytes.
        return _chosen(json.loads(text, object_hook=None if masks else _box_only), taken, masks)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{unpacked or name} is damaged, was cut off or is not COCO's ({type(error).__name__}: {error})."
        ) from error


def _box_only(record: Record) -> Record:
    if "bbox" not in record:
        return record
    _, _, width, height = record["bbox"]
    return record | {"segmentation": [], "area": width * height}


def _chosen(content: Record, taken: set[str], crowds: bool) -> Record:
    categories = [each for each in content["categories"] if each["name"] in CLASSES]
    names = {each["id"]: each["name"] for each in categories}
    objects = [
        each | {"large": int(not each["iscrowd"] and max(each["bbox"][2:]) >= LARGE)}
        for each in content["annotations"]
        if each["category_id"] in names and (crowds or not each["iscrowd"])
    ]
    large = [each for each in objects if each["large"]]
    others = {each["image_id"] for each in large if names[each["category_id"]] != "person"}
    people = sorted({each["image_id"] for each in large} - others)
    wanted = others.union(random_subset(people, MOST_WITH_ONLY_PEOPLE))
    images = {
        each["id"]: each
        for each in content["images"]
        if each["id"] in wanted and each["file_name"] not in taken
    }
    for each in images.values():
        # It becomes a path in the data folder.
        if not re.fullmatch(r"\d+\.jpg", each["file_name"]):
            raise ValueError(f"a photograph is named {each['file_name']}")
    objects = [each for each in objects if each["image_id"] in images]
    return content | {"categories": categories, "images": list(images.values()), "annotations": objects}


def _copy_photographs(sources: Sources, split: str, images: list[Record], folder: Path) -> None:
    """A second run keeps what the first one wrote."""
    present = names_in(folder)
    for each in images:
        if each["file_name"] in present:
            with Image.open(path := folder / each["file_name"]) as photograph:
                _check_size(photograph, each, str(path))
    if not (missing := [each for each in images if each["file_name"] not in present]):
        return
    with open_photographs(sources, split) as readers:
        for each in track(missing, split):
            if (name := each["file_name"]) not in readers:
                raise InputError(f"This copy of {split} lacks {name}. Get the whole of it.")
            content = readers[name]()
            _check_size(open_rgb(io.BytesIO(content), name), each, f"{name} of {split}")
            with atomic_path(folder / name) as scratch:
                scratch.write_bytes(content)


def _check_size(photograph: Image.Image, record: Record, name: str) -> None:
    """Refuses a resized copy. The sides are sorted, because a photograph may be stored rotated."""
    if sorted(photograph.size) != sorted([record["width"], record["height"]]):
        raise InputError(f"{name} is a resized copy, which COCO's boxes do not fit. Move such copies away.")
