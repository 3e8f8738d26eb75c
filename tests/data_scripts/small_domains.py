"""Small files in the formats of the further digit domains, and the arrays that each should give."""

import io
import zipfile

import numpy as np
import py7zr
from PIL import Image

from data_scripts import picture_digits, sudoku_photographs


def shade(value, width, height, mode, kind="JPEG"):
    """One shade of grey, which JPEG and resizing both keep, so that it tells which picture this was."""
    Image.new("L", (width, height), value).convert(mode).save(file := io.BytesIO(), kind)
    return file.getvalue()


def shades(values, *shape):
    return np.stack([np.full(shape, value, np.uint8) for value in values])


def zipped(files, top=""):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(top + name, content)
    return file.getvalue()


def seven_zipped(files):
    with py7zr.SevenZipFile(
        file := io.BytesIO(), "w", filters=[{"id": py7zr.FILTER_LZMA2, "preset": 0}]
    ) as z:
        for name, content in files.items():
            z.writestr(content, name)
    return file.getvalue()


def github_archive(repository, files):
    return zipped(files, f"{repository.name.split('/')[1]}-{repository.commit}/")


def sudoku_files():
    """The photograph is in perspective, and its cells have the shades 0, 3, 6 and so on, row by row."""
    homography = np.array([[20, 3, 30], [-1, 22, 25], [0.02, 0.01, 1]])
    corners = homography @ np.array([[0, 9, 9, 0], [0, 0, 9, 9], [1, 1, 1, 1]])
    outline = ",".join(str(round(value)) for value in (corners[:2] / corners[2]).T.ravel())
    y, x = np.mgrid[:240, :240] + 0.5
    grid = np.einsum("ij,jhw->ihw", np.linalg.inv(homography), [x, y, np.ones_like(x)])
    column, row = np.floor(grid[:2] / grid[2]).clip(0, 8)
    Image.fromarray((3 * (9 * row + column)).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=100)
    puzzle = np.zeros((9, 9), int)
    puzzle[0, 7], puzzle[4, 4], puzzle[8, 1] = 5, 9, 2
    text = "sonyEricsson s500i\n240x240:24 JPG\n" + "".join(" ".join(map(str, r)) + " \n" for r in puzzle)
    numbers = [32, 1024, 7]
    return {
        "outlines_sorted.csv": (
            '"filepath","p1_x","p1_y","p2_x","p2_y","p3_x","p3_y","p4_x","p4_y"\n'
            + "".join(f"./images/image{number}.jpg,{outline}\n" for number in numbers)
        ).encode(),
        **{f"images/image{number}.jpg": file.getvalue() for number in numbers},
        **{f"images/image{number}.dat": text.encode() for number in numbers},
    }


# For each repository: the files that should be read, and the paths of others, which should not.
REPOSITORIES = {
    (picture_digits, "MNIST_M"): (
        {
            "mnist_m/mnist_m_test_labels.txt": "".join(f"{i:08}.png {9 - i}\n" for i in range(10)).encode(),
            **{f"mnist_m/mnist_m_test/{i:08}.png": shade(i, 32, 32, "RGB", "PNG") for i in range(10)},
        },
        ["mnist_m/mnist_m_train/00000000.png", "mnist_m/mnist_m_train_labels.txt"],
    ),
    (picture_digits, "CHARS74K"): (
        {
            "English/Fnt/Sample010/img010-01016.png": shade(30, 28, 28, "L", "PNG"),
            "English/Fnt/Sample001/img001-00004.png": shade(10, 28, 28, "L", "PNG"),
            "English/Fnt/Sample001/img001-00005.png": shade(20, 28, 28, "L", "PNG"),
        },
        ["English/Fnt/Sample011/img011-00001.png", "English/Fnt/Sample001.txt"],
    ),
    (picture_digits, "METER"): (
        {
            "images/collected/gasmeter/a/7.0_first.jpg": shade(200, 20, 32, "RGB"),
            "images/collected/powermeter/ b 1/7.0_same.jpg": shade(200, 20, 32, "RGB"),
            "images/collected/watermeter/c/2023/0.0_other.jpg": shade(220, 25, 48, "RGB"),
        },
        ["images/collected/gasmeter/a/7.1_turning.jpg", "images/collected/lcd/1.0_display.jpg"],
    ),
    (picture_digits, "CAPTCHA"): (
        {
            "Classify_Dataset/label_dict.txt": b"{'2.jpg': 8, '10.jpg': 0}",
            "Classify_Dataset/10.jpg": shade(100, 15, 30, "RGB"),
            "Classify_Dataset/2.jpg": shade(20, 15, 30, "RGB"),
        },
        ["OCR_Dataset/2.jpg"],
    ),
    (picture_digits, "ANTOGNINI"): (
        {
            "60x40/Set1/9/9_1.png": shade(90, 60, 40, "L", "PNG"),
            "60x40/Set2/1/1_30.jpg": shade(10, 60, 40, "L"),
        },
        ["30x20/Set1/9/9_1.png"],
    ),
    (sudoku_photographs, "WICHT"): (sudoku_files(), ["mixed/image32.jpg"]),
}
BITMAPS = np.random.default_rng(0).integers(0, 2, (2, 32, 32))
MFEAT = np.random.default_rng(0).integers(0, 7, (20, 240), np.uint8)

FILES = {
    **{
        f"{getattr(*place).commit}.zip": github_archive(
            getattr(*place), read | dict.fromkeys(others, b"other")
        )
        for place, (read, others) in REPOSITORIES.items()
    },
    "digits.zip": zipped(
        {
            name: "".join("".join(map(str, row)) + "\r\n" for row in bitmap)
            for name, bitmap in zip(["testDigits/4_10.txt", "trainingDigits/0_3.txt"], BITMAPS, strict=True)
        }
        | {"testDigits/": ""}
    ),
    "chars2.7z": seven_zipped(
        {
            f"chars2/{name}/1-5.jpg": shade(value, 20, 20, "L")
            for name, value in zip("8B0", [80, 5, 9], strict=True)
        }
    ),
    "mfeat-pix": "".join("".join(f"{value:3}" for value in row) + "\n" for row in MFEAT).encode(),
}
EXPECTED = {
    "mnist_m": {"images": shades(range(10), 32, 32, 3), "labels": range(9, -1, -1)},
    "optdigits_32x32": {"images": BITMAPS[..., None] * 255, "labels": [4, 0]},
    "mfeat_pix": {
        "images": np.array([0, 42, 85, 128, 170, 212, 255])[MFEAT].reshape(20, 16, 15, 1),
        "labels": np.arange(20) // 2,
    },
    "chars74k_font": {"images": shades([10, 20, 30], 28, 28, 1), "labels": [0, 0, 9], "groups": [0, 1, 253]},
    "meter_haverland": {"images": shades([200, 220], 32, 32, 3), "labels": [7, 0]},
    "plates_easypr": {"images": shades([9, 80], 20, 20, 1), "labels": [0, 8]},
    "captcha": {"images": shades([20, 100], 30, 15, 3), "labels": [8, 0]},
    "sudoku_antognini": {"images": shades([90, 10], 32, 32, 1), "labels": [9, 1]},
}
