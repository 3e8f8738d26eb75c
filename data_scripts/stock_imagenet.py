"""Photographs of 430 ImageNet classes, in two domains, for stock models."""

import csv
import json
from collections.abc import Iterator
from pathlib import PurePosixPath

from data_scripts.collection_folders import Collection, Picture, Read
from data_scripts.repositories import Repository

FLICKR = Repository(
    "ZhengyuZhao/Targeted-Transfer",
    "2e0b6d0b581a14bc43836f69b04dc431cabcd05f",
    r"dataset/images(\.csv|/\w+\.png)",
    "35da750af67b0c224e94bc73e3135ecf898867e5e43f781f745e44a4b3427f20",
)
VALIDATION = Repository(
    "jpzhang1810/TGR",
    "97665de85959e2c71894eb9b28acff755e657eba",
    r"clean_resized_images/\w+\.png",
    "2d8b0aa6c17291f8b247f510f209adbe27e92c8b83aa0427aa618e77040d2c7e",
)
LABELS = Repository(
    "furkanmumcu/imagenet-validation-categorize",
    "630d0a74c0d85a225ec3800af2133f74c9adc425",
    r"imagenet_class_index\.json|val_truth_caffe\.txt",
    "3de1aecf285ee88c02ed9c60fc65bc746c6d15197ddc9bd5b0e6efd573441595",
)


def _flickr(read: Read) -> Iterator[Picture]:
    """Lists the competition's photographs. Its table counts the classes from 1."""
    files, synsets = read(FLICKR), _synsets(read)
    for row in csv.DictReader(files["dataset/images.csv"].decode().splitlines()):
        stem = row["ImageId"]
        yield Picture(synsets[int(row["TrueLabel"]) - 1], stem, files[f"dataset/images/{stem}.png"])


def _validation(read: Read) -> Iterator[Picture]:
    """Lists the validation pictures of the classes that the competition has."""
    synsets, shared = _synsets(read), {picture.label for picture in _flickr(read)}
    truth = dict(map(str.split, read(LABELS)["val_truth_caffe.txt"].decode().splitlines()))
    for path, content in read(VALIDATION).items():
        stem = PurePosixPath(path).stem
        if (synset := synsets[int(truth[f"{stem}.JPEG"])]) in shared:
            yield Picture(synset, stem, content)


def _synsets(read: Read) -> dict[int, str]:
    classes = json.loads(read(LABELS)["imagenet_class_index.json"])
    return {int(index): synset for index, (synset, _name) in classes.items()}


STOCK_IMAGENET = Collection({"flickr": _flickr, "val": _validation}, side=224)
