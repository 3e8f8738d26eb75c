"""Digit data sets that are published as one picture file a digit."""

import ast
from collections import defaultdict
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import py7zr

from data_scripts.conversion import decode, random_subset, resize, save_digits, stack
from data_scripts.repositories import Repository, read_repository
from data_scripts.sources import GITHUB_FILES, Published, Sources

MNIST_M = Repository(
    "ShichengChen/Domain-Adversarial-Training-of-Neural-Networks",
    "dae4e088b27b9e0d6c8d586fa9972f86c97cb503",
    r"mnist_m/mnist_m_test(_labels\.txt|/\d+\.png)",
    "c434bf80c34690317f79bb0f66fe67e79a82ad6509e90f1e4c362696f8ee5a71",
)
CHARS74K = Repository(
    "dnth/car_plate_localization",
    "f70c0c29d3e194fa49b66c96f33a963c4e42efd5",
    r"English/Fnt/Sample0(0\d|10)/img\d+-\d+\.png",
    "cb55e28db74f07576a30db9bad208deadfc62ab67092d4f53e2ef887f692a86e",
)
# A name starts with the wheel's position in tenths; only at "d.0" does it show one whole digit.
METER = Repository(
    "haverland/Tenth-of-step-of-a-meter-digit",
    "ebf9b2ba33b56a45d97b5463d19e8035d4afbb12",
    r"images/collected/(gas|power|water)meter/(.+/)?\d\.0_[^/]*\.jpg",
    "ef8e33ad104061b22ae540a15238c15b533d3d06f8f92349d5b49bea6dd6f760",
)
PLATES = Published(
    f"{GITHUB_FILES}/wzh191920/License-Plate-Recognition/34ba808ea2563b3b2ff7266b9cc6d0d9a98f52b1/train",
    "chars2.7z",
    "sha256:dfa87bac354f784c0b4e98f87822a1b4071c6e7178e20547e007ce4adf6ae60d",
)
CAPTCHA = Repository(
    "GT-ZhangAcer/CaptchaDataset",
    "8c2f98c39a3d9d242dec961d6e8abdce1b7880e6",
    r"Classify_Dataset/(label_dict\.txt|\d+\.jpg)",
    "c359c515cd051d9915904b5e39363b24852e1d5589fbad4a9a7a65b7ced19fcc",
)
ANTOGNINI = Repository(
    "Diego999/Digit-Dataset",
    "411123eafae32506893be9b40dea75b9491777ac",
    r"60x40/Set\d/\d/\d_\d+\.(jpg|png)",
    "55a34ddb93add3522beb5bdd816080764ea64935582edd210020d980be352794",
)
_STYLES_PER_FONT = 4
_METER_FOLDER_LIMIT = 120


def build_mnist_m(sources: Sources, out: Path) -> None:
    files = read_repository(sources, MNIST_M)
    lines = random_subset(files["mnist_m/mnist_m_test_labels.txt"].decode().splitlines())
    labels = {name: int(label) for name, label in map(str.split, lines)}
    images = stack(decode(files[f"mnist_m/mnist_m_test/{name}"], "RGB") for name in labels)
    save_digits(out / "digits" / "mnist_m.npz", images, list(labels.values()))


def build_chars74k_font(sources: Sources, out: Path) -> None:
    """A name such as img003-00017.png holds the class and the style, both counted from 1."""
    files = read_repository(sources, CHARS74K)
    paths = random_subset(list(files))
    numbers = [PurePosixPath(path).stem.removeprefix("img").split("-") for path in paths]
    save_digits(
        out / "digits" / "chars74k_font.npz",
        stack(decode(files[path], "L") for path in paths),
        labels=[int(digit) - 1 for digit, _ in numbers],
        groups=[(int(style) - 1) // _STYLES_PER_FONT for _, style in numbers],
    )


def build_meter_haverland(sources: Sources, out: Path) -> None:
    """Many pictures were sent in twice. The limit on a folder keeps one meter from dominating."""
    files = read_repository(sources, METER)
    first_paths: dict[bytes, str] = {}
    for path, content in files.items():
        first_paths.setdefault(content, path)
    folders = defaultdict(list)
    for path in first_paths.values():
        folders[PurePosixPath(path).parent].append(path)
    paths = [path for folder in folders.values() for path in random_subset(folder, _METER_FOLDER_LIMIT)]
    images = stack(resize(decode(files[path], "RGB")) for path in paths)
    save_digits(out / "digits" / "meter_haverland.npz", images, [_leading_digit(path) for path in paths])


def build_plates_easypr(sources: Sources, out: Path) -> None:
    """The archive has a folder for each digit and each letter."""
    with py7zr.SevenZipFile(sources.get(PLATES)) as archive, TemporaryDirectory() as folder:
        names = [name for name in archive.getnames() if PurePosixPath(name).match("chars2/[0-9]/*.jpg")]
        chosen = random_subset(sorted(names))
        archive.extract(folder, chosen)
        images = stack(decode(Path(folder, name).read_bytes(), "L") for name in chosen)
    labels = [int(PurePosixPath(name).parent.name) for name in chosen]
    save_digits(out / "digits" / "plates_easypr.npz", images, labels)


def build_captcha(sources: Sources, out: Path) -> None:
    """The labels are the text of a Python dictionary, from file name to digit."""
    files = read_repository(sources, CAPTCHA)
    labels = ast.literal_eval(files["Classify_Dataset/label_dict.txt"].decode())
    images = stack(decode(files[f"Classify_Dataset/{name}"], "RGB") for name in labels)
    save_digits(out / "digits" / "captcha.npz", images, list(labels.values()))


def build_sudoku_antognini(sources: Sources, out: Path) -> None:
    files = read_repository(sources, ANTOGNINI)
    images = stack(resize(decode(content, "L")) for content in files.values())
    save_digits(out / "digits" / "sudoku_antognini.npz", images, [_leading_digit(path) for path in files])


def _leading_digit(path: str) -> int:
    return int(PurePosixPath(path).name[0])
