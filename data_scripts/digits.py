"""MNIST, USPS and SVHN."""

import gzip
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from sklearn.datasets import load_svmlight_file

from autoeval.core.errors import InputError
from autoeval.core.storage import atomic_path
from data_scripts.conversion import save_digits
from data_scripts.sources import GITHUB_FILES, Published, Sources, verified

_MNIST_BASE = "https://storage.googleapis.com/cvdf-datasets/mnist"
_USPS_BASE = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass"

# Each file's SHA-256 as published, and unpacked, as browsers and other libraries often leave it.
MNIST = {
    "train-images-idx3-ubyte": (
        "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    ),
    "train-labels-idx1-ubyte": (
        "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    ),
    "t10k-images-idx3-ubyte": (
        "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    ),
    "t10k-labels-idx1-ubyte": (
        "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ),
}
USPS = {
    "usps_test.npz": Published(_USPS_BASE, "usps.t.bz2", "md5:8ea070ee2aca1ac39742fdd1ef5ed118"),
    "usps_train.npz": Published(_USPS_BASE, "usps.bz2", "md5:ec16c51db3855ca6c91edd34d0e9b197"),
}
SVHN = Published(
    "http://ufldl.stanford.edu/housenumbers",
    "test_32x32.mat",
    "sha256:cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
)
SVHN_ANNOTATIONS = Published(
    f"{GITHUB_FILES}/m3h/svhn-labels/0cd8cf8d14c847fabee43db703f4449fb3c081e4/test",
    "digitStruct.csv",
    "sha256:6f53c171909478d7e1b0bf7c83fa8b775a441c1907016e8cd0ac113873d5e3be",
)


def build_mnist(sources: Sources, out: Path) -> None:
    for name, (packed, unpacked) in MNIST.items():
        found = sources.find(f"{name}.gz", name, name.replace("-idx", ".idx"))
        if found and found.is_file() and found.suffix != ".gz":
            content = gzip.compress(verified(found, f"sha256:{unpacked}").read_bytes(), 6, mtime=0)
        else:
            content = sources.get(Published(_MNIST_BASE, f"{name}.gz", f"sha256:{packed}")).read_bytes()
        with atomic_path(out / "digits" / "mnist" / f"{name}.gz") as scratch:
            scratch.write_bytes(content)
    print(f"Wrote {len(MNIST)} files to {out / 'digits' / 'mnist'}")


def build_usps(sources: Sources, out: Path) -> None:
    """LIBSVM's text has pixels in [-1, 1], and the digit plus one as the label."""
    for name, file in USPS.items():
        pixels, labels = load_svmlight_file(str(sources.get(file)), n_features=256, zero_based=False)
        images = np.rint((pixels.toarray() + 1) * 127.5).astype(np.uint8).reshape(-1, 16, 16, 1)
        save_digits(out / "digits" / name, images, labels - 1)


def build_svhn(sources: Sources, out: Path) -> None:
    """The file has the images along its last axis, and the label 10 for the digit 0."""
    stored = loadmat(sources.get(SVHN))
    labels = stored["y"][:, 0]
    # The annotations have a row for each digit, which starts like "2.png;10;".
    rows = np.loadtxt(sources.get(SVHN_ANNOTATIONS), str, delimiter=";", skiprows=1, usecols=(0, 1))
    if not np.array_equal(rows[:, 1].astype(int), labels):
        raise InputError(f"{SVHN_ANNOTATIONS.name} does not list the digits of {SVHN.name} in their order.")
    photographs = [int(name.removesuffix(".png")) for name in rows[:, 0]]
    save_digits(out / "digits" / "svhn_test.npz", stored["X"].transpose(3, 0, 1, 2), labels % 10, photographs)
