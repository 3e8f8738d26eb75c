"""The handwritten digits of the UCI repository: Optical Recognition and Multiple Features."""

import hashlib
import zipfile
from pathlib import Path, PurePosixPath

import numpy as np
from jaxtyping import Shaped, UInt8
from sklearn.datasets import load_digits

from autoeval.core.errors import InputError
from data_scripts.conversion import save_digits
from data_scripts.sources import GITHUB_FILES, Published, Sources

OPTDIGITS = Published(
    f"{GITHUB_FILES}/pbharrin/machinelearninginaction/6d71774805b945016a57df97c2f59d8cf2b4b1fd/Ch02",
    "digits.zip",
    "sha256:9ee323365ed2894388a1579c86c1e71c9743f849867ffaa9e392aa9788e94093",
)
_MFEAT_BASE = "https://archive.ics.uci.edu/ml/machine-learning-databases/mfeat"
# The SHA-256 of the values, one byte each, so that it holds for UCI's text and for mvlearn's CSV.
MFEAT_DIGEST = "306002aa9f8e42d6214c1b877d25e77f07b22b863fe17c4b9aa3087712ea34dd"
_MFEAT_SHAPE = (16, 15, 1)


def build_optdigits_32x32(sources: Sources, out: Path) -> None:
    """Each member is a bitmap of the characters 0 and 1, and its name starts with the digit."""
    with zipfile.ZipFile(sources.get(OPTDIGITS)) as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".txt"))
        characters = b"".join(row for name in names for row in archive.read(name).split())
    bits = np.frombuffer(characters, np.uint8).reshape(-1, 32, 32, 1) - ord("0")
    labels = [int(PurePosixPath(name).name[0]) for name in names]
    save_digits(out / "digits" / "optdigits_32x32.npz", _scaled(bits, 1), labels)


def build_optdigits_8x8(sources: Sources, out: Path) -> None:
    """scikit-learn ships these, so there is nothing to download."""
    stored = load_digits()
    save_digits(out / "digits" / "optdigits_8x8.npz", _scaled(stored.images[..., None], 16), stored.target)


def build_mfeat_pix(sources: Sources, out: Path) -> None:
    """UCI's file has no labels: its rows are sorted by digit, with as many of each."""
    values = sources.read(_MFEAT_BASE, "mfeat-pix", _read_mfeat, other_names=("mfeat-pix.csv",))
    labels = np.arange(10).repeat(len(values) // 10)
    save_digits(out / "digits" / "mfeat_pix.npz", _scaled(values.reshape(-1, *_MFEAT_SHAPE), 6), labels)


def _read_mfeat(path: Path) -> UInt8[np.ndarray, "n 240"]:
    wrong = InputError(f"{path} does not hold the values of mfeat-pix: it is damaged, or another file.")
    try:
        if path.suffix == ".csv":
            # mvlearn adds a header, and the label as the last column.
            values = np.loadtxt(path, np.uint8, delimiter=",", skiprows=1, ndmin=2)[:, :-1]
        else:
            values = np.loadtxt(path, np.uint8, ndmin=2)
    except ValueError as error:
        raise wrong from error
    if hashlib.sha256(values.tobytes()).hexdigest() != MFEAT_DIGEST:
        raise wrong
    return values


def _scaled(values: Shaped[np.ndarray, "n h w 1"], white: int) -> UInt8[np.ndarray, "n h w 1"]:
    return np.rint(values / white * 255).astype(np.uint8)
