"""The natural-image data sets: what each holds, and what bad or missing files lead to."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from data_scripts import caltech, coco, imagenet, pascal
from experiments.datasets import NATURAL_DOMAINS, read_coco, read_natural_targets
from tests.data_scripts import small_natural as small
from tests.data_scripts.small_natural import BY_HAND, INSTANCES, LABELS, SERVED, SMALL, VALIDATION

PINNED = [
    (coco, "ANNOTATIONS"),
    (pascal, "VOC"),
    (caltech, "CALTECH"),
    (imagenet, "VALIDATION"),
    (imagenet, "DEVKIT"),
]


def pin(monkeypatch, place, content):
    monkeypatch.setattr(*place, replace(getattr(*place), checksum=f"md5:{hashlib.md5(content).hexdigest()}"))


@pytest.fixture(autouse=True)
def natural_files(server, monkeypatch):
    server.files |= SERVED
    for place in PINNED:
        pin(monkeypatch, place, (SERVED | BY_HAND)[getattr(*place).name])


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def own(tmp_path):
    def folder_with(files):
        for name, content in files.items():
            (path := tmp_path / "own" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return tmp_path / "own"

    return folder_with


def names(folder):
    return {path.name for path in folder.iterdir()}


def domain(data, name):
    return {path.stem: path.parent.name for path in (data / "imageclef" / name).glob("*/*")}


def pixels(path):
    with Image.open(path) as picture:
        return np.asarray(picture)


def test_the_experiments_read_the_built_folder(build, own, data):
    assert not build("coco", "--natural", "--from", own(BY_HAND))
    train, seed, masks = read_coco(data, 8, 0)
    assert masks.any()
    targets, missing = read_natural_targets(data, 8)
    assert not missing and names(data / "imageclef") == set(NATURAL_DOMAINS)
    for each in (seed, train, *targets.values()):
        assert sorted(set(each.labels)) == LABELS


def test_coco_keeps_the_photographs_with_large_objects_and_few_with_only_people(build, data, monkeypatch):
    monkeypatch.setattr(coco, "MOST_WITH_ONLY_PEOPLE", 2)
    assert not build("coco")
    masks, boxes = (
        json.loads((data / "coco" / name).read_text()) for name in (coco.WITH_MASKS, coco.WITH_BOXES)
    )
    assert len(masks["images"]) == len(boxes["images"]) == 11 + 2 and masks["licenses"]
    assert names(data / "coco/images") == {each["file_name"] for each in masks["images"] + boxes["images"]}
    assert (data / "coco/images/000000000100.jpg").read_bytes() == VALIDATION["000000000100.jpg"]

    def first(content, number):
        kept = [each for each in content["annotations"] if each["image_id"] == number]
        return [(each["segmentation"], each["area"], each["large"]) for each in kept]

    assert first(masks, 100) == [(small.POLYGON, 1600, 1), (small.POLYGON, 1600, 0), (small.CROWD, 1600, 0)]
    assert first(boxes, 0) == [([], 80 * 40, 1), ([], 79 * 40, 0)]


@pytest.mark.parametrize("order", [("coco", "backgrounds"), ("backgrounds", "coco")])
def test_coco_and_the_backgrounds_share_no_photograph(build, data, order):
    assert not build(*order)
    backgrounds = names(data / "backgrounds")
    assert len(backgrounds) == 4 and not backgrounds & names(data / "coco/images")


def test_coco_cut_off_midway_does_not_look_complete_and_resumes(build, server, data):
    server.cut_after = 400_000
    assert "cut off" in build("coco")
    assert names(data / "coco") == {"images"} and 15 < len(names(data / "coco/images")) < 30
    server.cut_after = np.inf
    del server.files["val2017.zip"], server.files["annotations_trainval2017.zip"]
    assert not build("coco")
    assert len(names(data / "coco/images")) == 30


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("instances_val2017.json", INSTANCES["instances_val2017.json"][:-9], "cut off"),
        ("instances_val2017.json", b"[]", "not COCO's"),
        (
            "instances_val2017.json",
            INSTANCES["instances_val2017.json"].replace(b'"000', b'"../0'),
            "named ../",
        ),
        ("val2017/000000000100.jpg", SMALL, "resized copy"),
        ("val2017/000000000100.jpg", VALIDATION["000000000100.jpg"][:-300], "damaged"),
        ("val2017/000000000101.jpg", SMALL, "lacks 000000000100.jpg"),
    ],
    ids=["cut-off JSON", "other JSON", "path", "resized", "cut-off photograph", "incomplete"],
)
def test_a_users_bad_coco_files_are_refused(build, own, data, name, content, message):
    assert message in build("coco", "--from", own({name: content}))
    assert not (data / "coco").exists()


def test_a_reduced_photograph_in_the_data_folder_is_refused(build, own):
    assert "resized copy" in build("coco", "--out", own({"coco/images/000000000100.jpg": SMALL}))


def test_pascal_gives_each_photograph_to_the_crops_or_the_scenes(build, data):
    assert not build("pascal")
    odd, even = ({f"{2 * place + rest:06}": label for place, label in enumerate(LABELS)} for rest in (1, 0))
    assert domain(data, "pascal") == odd | {"000100": "horse", "000101": "person"}
    assert domain(data, "pascal_scenes") == even | {"000102": "bottle"}
    crop = pixels(data / "imageclef/pascal/person/000101.jpg")
    assert crop.shape == (40, 100, 3) and crop.min() > 200
    assert pixels(data / "imageclef/pascal_scenes/bottle/000102.jpg").shape == (150, 200, 3)


def test_caltech_is_reduced_and_only_a_complete_domain_replaces_an_earlier_one(build, own, data, monkeypatch):
    (data / "imageclef/caltech/earlier").mkdir(parents=True)
    without_people = {name: content for name, content in small.CALTECH.items() if "people" not in name}
    for content, message in [
        (small.tarred(without_people), "no images of person"),
        (SERVED[caltech.CALTECH.name][:2600], "cut off"),
    ]:
        with monkeypatch.context() as patch:
            pin(patch, (caltech, "CALTECH"), content)
            assert message in build("caltech", "--from", own({caltech.CALTECH.name: content}))
        assert [path.name for path in (data / "imageclef").rglob("*")] == ["caltech", "earlier"]
    assert not build("caltech")
    assert names(data / "imageclef/caltech") == set(LABELS) and len(domain(data, "caltech")) == 14
    assert pixels(data / "imageclef/caltech/dog/056_0002.jpg").shape == (256, 384, 3)
    assert pixels(data / "imageclef/caltech/dog/056_0001.jpg").shape == (16, 24, 3)


def test_imagenet_takes_its_labels_from_the_devkit(build, own, data):
    assert not build("imagenet", "--from", own(BY_HAND))
    expected = {f"ILSVRC2012_val_{n:08}": label for n, label in enumerate([*LABELS, "dog", "dog"], 1)}
    assert domain(data, "imagenet") == expected
    cut = {imagenet.VALIDATION.name: BY_HAND[imagenet.VALIDATION.name][:5000]}
    assert "published checksum" in build("imagenet", "--from", own(cut))


def test_imagenet_reads_folders_by_synset_and_caps_a_class(build, own, data, monkeypatch):
    monkeypatch.setattr(imagenet, "MOST_FOR_A_CLASS", 2)
    assert not build("imagenet", "--from", own({f"train/{s}/{s}_1.JPEG": SMALL for s in small.SYNSETS}))
    assert sorted(domain(data, "imagenet").values()) == sorted([*LABELS, "dog"])


def test_missing_imagenet_is_an_error_only_when_it_is_named(build, data, capsys):
    error = build("imagenet")
    assert all(part in error for part in ("by hand", "image-net.org", *BY_HAND))
    assert not build("pascal", "--natural")
    assert capsys.readouterr().out.count("imagenet is left out: ImageNet must be downloaded by hand") == 1
    assert names(data / "imageclef") == set(NATURAL_DOMAINS) - {"imagenet"}
