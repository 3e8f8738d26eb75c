"""Small files in the publishers' formats, by the names that a mirror serves."""

import bz2
import gzip
import io
import struct
import zipfile

import numpy as np
from PIL import Image
from scipy.io import savemat

from data_scripts import digits
from tests.data_scripts import small_domains

RNG = np.random.default_rng(0)
LABELS = np.arange(10, dtype=np.uint8)
MNIST, USPS, SVHN = (RNG.integers(0, 256, (10, *s), np.uint8) for s in [(28, 28), (16, 16, 1), (32, 32, 3)])
PHOTOGRAPHS = [1, 2, 2, 2, 3, 4, 10, 10, 11, 12]


def published_files():
    files = {}
    for name in digits.MNIST:
        array = MNIST if "images" in name else LABELS
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        files[f"{name}.gz"] = gzip.compress(header + array.tobytes())
    lines = (
        " ".join([str(label + 1), *(f"{i}:{v / 127.5 - 1:.6f}" for i, v in enumerate(image.ravel(), 1))])
        for label, image in zip(LABELS, USPS, strict=True)
    )
    files["usps.bz2"] = files["usps.t.bz2"] = bz2.compress(" \n".join(lines).encode())
    savemat(
        mat := io.BytesIO(), {"X": SVHN.transpose(1, 2, 3, 0), "y": np.where(LABELS, LABELS, 10)[:, None]}
    )
    rows = (
        f"{number}.png;{label or 10};7;43;30;19\n" for number, label in zip(PHOTOGRAPHS, LABELS, strict=True)
    )
    files["digitStruct.csv"] = ("name;label;top;left;height;width\n" + "".join(rows)).encode()
    with zipfile.ZipFile(coco := io.BytesIO(), "w") as archive:
        archive.mkdir("train2017")
        for index in range(30):
            with archive.open(f"train2017/{index:012}.jpg", "w") as member:
                Image.fromarray(RNG.integers(0, 256, (240, 320, 3), np.uint8)).save(member, "JPEG")
    return {**files, "test_32x32.mat": mat.getvalue(), "train2017.zip": coco.getvalue()}


FILES = published_files() | small_domains.FILES
