"""Small made copies of public benchmarks, in their publishers' layouts."""

import itertools

import numpy as np
import pandas
from PIL import Image

from autoeval.data.imagenet import imagenet_synsets

WORDNET_IDS = list(imagenet_synsets())


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.squeeze(pixels)).save(path)


def class_folders(folder, images, names):
    for number, (image, name) in enumerate(zip(images, names, strict=True)):
        write_image(folder / str(name) / f"{number}.png", image)
    return folder


def _camelyon17():
    for x, (center, split, tumor) in enumerate(itertools.product(range(5), (0, 1), (0, 1))):
        row = {"patient": f"{4 + center:03}", "node": 2, "x_coord": x, "y_coord": 7, "tumor": tumor}
        slide = f"patient_{4 + center:03}_node_2"
        file = f"patches/{slide}/patch_{slide}_x_{x}_y_7.png"
        yield file, row | {"slide": center, "center": center, "split": split}


def _fmow():
    times = ("2012-12-31T23:59:59Z", "2013-01-01T00:00:00Z", "2015-12-31T23:59:59Z", "2016-01-01T00:00:00Z")
    cases = itertools.product(("seq", "train", "val", "test"), times, ("zoo", "airport_hangar"))
    for number, (split, time, category) in enumerate(cases):
        row = {"split": split, "timestamp": time, "category": category, "country_code": "FRA"}
        yield f"images/rgb_img_{number}.png", row


def _iwildcam():
    cases = itertools.product(("train", "val", "test", "id_val", "id_test"), range(3))
    for number, (split, y) in enumerate(cases):
        row = {"split": split, "location_remapped": y, "sequence_remapped": number, "y": y}
        yield (
            f"train/{number}.jpg",
            row | {"datetime": "2013-06-05 05:44:19.000", "filename": f"{number}.jpg"},
        )


def _rxrx1():
    cases = itertools.product(enumerate(("train", "val", "test")), (1, 2), range(3))
    for (number, split), site, sirna in cases:
        row = {"cell_type": "RPE", "dataset": split, "experiment": f"RPE-0{number}", "plate": 4}
        file = f"images/RPE-0{number}/Plate4/B0{sirna}_s{site}.png"
        yield file, row | {"well": f"B0{sirna}", "site": site, "sirna_id": sirna}


WILDS = {
    "camelyon17": ("1.0", "metadata.csv", _camelyon17),
    "fmow": ("1.1", "rgb_metadata.csv", _fmow),
    "iwildcam": ("2.0", "metadata.csv", _iwildcam),
    "rxrx1": ("1.0", "metadata.csv", _rxrx1),
}


def wilds_copy(root, name):
    """Returns the data set's folder, and the files of its table's rows."""
    version, table, make = WILDS[name]
    folder, (files, rows) = root / f"{name}_v{version}", zip(*make(), strict=True)
    for number, file in enumerate(files):
        write_image(folder / file, np.random.RandomState(number).randint(0, 256, (8, 8, 3), np.uint8))
    pandas.DataFrame(rows).to_csv(folder / table, index=name == "camelyon17")
    (folder / f"RELEASE_v{version}.txt").touch()
    return folder, files
