import gzip
import json
import struct
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import autoeval
from autoeval import Step
from autoeval.shifts import recipe as built_in
from experiments import datasets

BRIEF = {"network_steps": 100, "trees": 10, "mlp_checkpoints": 2, "folds": 2, "rule_check_share": 0}


@pytest.fixture
def brief_studies(monkeypatch):
    """Makes fits short and their recipes quick to compile, since the tests are about plumbing."""
    steps = [Step("brightness", 0, 1, probability=0.1, family=str(index)) for index in range(12)]
    monkeypatch.setitem(built_in.BUILT_IN, "wide", replace(built_in.WIDE, steps=steps, companion_images=0))
    monkeypatch.setitem(built_in.BUILT_IN, "photo", replace(built_in.PHOTO, steps=steps, companion_images=0))
    for name in ("fit", "make_metaset", "rank"):
        monkeypatch.setattr(autoeval, name, partial(getattr(autoeval, name), tuning=BRIEF))


@pytest.fixture(scope="session")
def handwriting():
    """scikit-learn's digits as 12 x 12 bytes, in a fixed random order."""
    digits, order = load_digits(), np.random.default_rng(0).permutation(1797)
    return np.pad(np.uint8(digits.images[order] * 255 / 16), ((0, 0), (2, 2), (2, 2))), digits.target[order]


@pytest.fixture(scope="session")
def small_data(tmp_path_factory, handwriting):
    """A data folder of those digits, without SVHN and without backgrounds."""
    data, (images, labels) = tmp_path_factory.mktemp("data"), handwriting
    (data / "digits" / "mnist").mkdir(parents=True)
    for part, rows in {"train": slice(1000), "t10k": slice(1000, 1500)}.items():
        for kind, array in {"images-idx3": images[rows], "labels-idx1": np.uint8(labels[rows])}.items():
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (data / f"digits/mnist/{part}-{kind}-ubyte.gz").write_bytes(
                gzip.compress(header + array.tobytes())
            )
    np.savez(data / "digits" / "usps_test.npz", images=images[1500:, 1:-1, 1:-1], labels=labels[1500:])
    return data


@pytest.fixture
def collection(tmp_path, handwriting):
    images, labels = handwriting
    for number in range(450):
        path = tmp_path / "digits" / ("plain" if number < 300 else "moved") / str(labels[number])
        path.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.roll(images[number], int(number >= 300), axis=1)).save(path / f"{number}.png")
    return tmp_path / "digits"


@pytest.fixture(scope="session")
def coco_data(tmp_path_factory):
    """Each class is noise with a tint of its own. Both files have photograph 0."""
    data, rng = tmp_path_factory.mktemp("natural"), np.random.default_rng(0)
    names, tints = list(datasets.CLASSES), rng.random((12, 3))

    def draw(path, label):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(127 * (rng.random((20, 20, 3)) + tints[label]))).save(path)

    for file, numbers in {
        datasets.WITH_MASKS: range(60),
        datasets.WITH_BOXES: [0, *range(60, 108)],
    }.items():
        outline = [[2, 2, 18, 2, 10, 18]] if file == datasets.WITH_MASKS else []
        for number in numbers:
            draw(data / "coco" / "images" / f"{number}.png", number % 12)
        content = {
            "categories": [{"id": index, "name": name} for index, name in enumerate(names)],
            "images": [{"id": n, "file_name": f"{n}.png", "width": 20, "height": 20} for n in numbers],
            "annotations": [
                {"image_id": n, "category_id": n % 12, "bbox": [2, 2, 16, 16], "segmentation": outline}
                for n in numbers
            ],
        }
        (data / "coco" / file).write_text(json.dumps(content))
    for number in range(33):
        label = 1 + number % 11
        draw(data / "imageclef" / "caltech" / datasets.CLASSES[names[label]] / f"{number}.png", label)
    return data


@pytest.fixture(scope="session")
def retinas(tmp_path_factory):
    """Two domains of dark stripes."""
    folder, rng = tmp_path_factory.mktemp("retinas"), np.random.default_rng(0)
    for domain in ("drive", "chase_db1"):
        for number in range(8):
            mask = np.broadcast_to((np.arange(52) + number) % 9 < 2, (50, 52))
            image = 150 - 40 * mask[..., None] + rng.integers(20, size=(50, 52, 3))
            name = f"Image_{number // 2:02}{'LR'[number % 2]}" if domain == "chase_db1" else f"{number}_test"
            for kind, array in {"images": image, "masks": 255 * mask}.items():
                (folder / "segmentation" / domain / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(array.astype(np.uint8)).save(
                    folder / "segmentation" / domain / kind / f"{name}.png"
                )
    return folder
