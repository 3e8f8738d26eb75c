"""The digit experiments' part of the data folder."""

import logging
from dataclasses import dataclass
from pathlib import Path

from autoeval.core.errors import InputError
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.datasets import read_images
from autoeval.io.files import find_images
from autoeval.io.readers import ImageSet

# The model takes colour, since the sample sets and SVHN have it.
INPUT = Preprocessing(28, 28, 3)

_TARGET_FILES = {"SVHN": "svhn_test.npz", "USPS": "usps_test.npz"}

_log = logging.getLogger("autoeval")


@dataclass(frozen=True)
class DigitSource:
    """MNIST's training set, its test set as the seed set, and the backgrounds if there are any."""

    train: ImageSet
    seed: ImageSet
    backgrounds: Path | None

    def describe_backgrounds(self) -> str:
        if self.backgrounds is None:
            return "the two photographs that scikit-learn ships"
        return f"{len(find_images(self.backgrounds)):,} photographs"


def read_source(data: Path) -> DigitSource:
    files = [data / "digits" / "mnist" / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k")]
    for file in files:
        if not file.is_file():
            raise InputError(f"MNIST is missing: there is no {file}. Run python -m data_scripts --out {data}")
    train, seed = (read_images(file, INPUT, labelled=True) for file in files)
    backgrounds = data / "backgrounds"
    return DigitSource(train, seed, backgrounds if backgrounds.exists() else None)


def read_targets(data: Path) -> tuple[dict[str, ImageSet], list[str]]:
    """The real test sets that the folder has, and the names of those that it lacks."""
    targets, missing = {}, []
    for name, file in _TARGET_FILES.items():
        path = data / "digits" / file
        if path.exists():
            targets[name] = read_images(path, INPUT, labelled=True)
        else:
            missing.append(name)
            _log.warning(f"{name} is left out: there is no {path}.")
    return targets, missing
