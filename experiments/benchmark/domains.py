"""The real domains, and SVHN as a source."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from autoeval.core.errors import InputError
from autoeval.data.images import Images, to_float
from autoeval.io.datasets import read_images
from autoeval.io.readers import ImageSet
from experiments.digit_data import INPUT

# Each file's source collection. Domains of one collection are not independent evidence.
COLLECTIONS = {
    "svhn_test": "SVHN",
    "usps_test": "USPS",
    "mnist_m": "MNIST",
    "optdigits_32x32": "optdigits",
    "optdigits_8x8": "optdigits",
    "chars74k_font": "Chars74K",
    "plates_easypr": "EasyPR",
    "captcha": "captcha",
    "sudoku_wicht": "Wicht's Sudokus",
    "mfeat_pix": "mfeat",
    "meter_haverland": "meters",
    "sudoku_antognini": "Antognini's Sudokus",
}

# Held out: these domains played no part in any design choice.
_KEPT_BACK = ("mfeat_pix", "meter_haverland", "sudoku_antognini")
_DARK_ON_LIGHT = ("chars74k_font", "captcha", "sudoku_wicht", "sudoku_antognini")

_SVHN_TRAINING_SHARE = 0.6

_log = logging.getLogger("autoeval")


@dataclass(frozen=True)
class Domain:
    images: Images
    labels: np.ndarray
    collection: str
    kept_back: bool = False


def read_domains(data: Path, kept_back: bool) -> tuple[dict[str, Domain], list[str]]:
    """The domains that the folder has, and the files that it lacks."""
    domains, missing = {}, []
    for name, collection in COLLECTIONS.items():
        path = data / "digits" / f"{name}.npz"
        if name in _KEPT_BACK and not kept_back:
            continue
        if not path.exists():
            missing.append(name)
            _log.warning(f"{name} is left out: there is no {path}.")
            continue
        given = read_images(path, INPUT, labelled=True)
        images, labels = to_float(INPUT(given.images)), np.asarray(given.labels)
        domains[name] = Domain(images, labels, collection, name in _KEPT_BACK)
        if name in _DARK_ON_LIGHT:
            domains[f"{name} inverted"] = Domain(1 - images, labels, collection, name in _KEPT_BACK)
    if not domains:
        raise InputError(f"{data} has none of the digit domains. Run python -m data_scripts --out {data}")
    return domains, missing


def split_svhn(data: Path, svhn: Domain, seed: int) -> tuple[ImageSet, ImageSet] | None:
    """Training and seed images. Digits of one photograph look alike, so each photograph is on one side."""
    with np.load(data / "digits" / "svhn_test.npz", allow_pickle=False) as stored:
        if "groups" not in stored:
            _log.warning("SVHN is not used as a source: its file has no groups to split it by.")
            return None
        photographs, photograph_of = np.unique(stored["groups"], return_inverse=True)
    trains = (np.random.default_rng(seed).random(len(photographs)) < _SVHN_TRAINING_SHARE)[photograph_of]
    return ImageSet(svhn.images[trains], svhn.labels[trains]), ImageSet(
        svhn.images[~trains], svhn.labels[~trains]
    )
