"""The retinal domains in the data folder."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

import autoeval
from autoeval.core.errors import InputError
from autoeval.data.images import Indices
from autoeval.io.datasets import read_images
from autoeval.io.masks.pairs import open_annotated
from autoeval.models.inspection import GivenModel

DOMAINS = {"DRIVE": "drive", "STARE": "stare", "CHASE_DB1": "chase_db1"}

_SIDE = 256


class Domain(NamedTuple):
    """One retinal data set, whose `labels` are masks."""

    images: np.ndarray
    labels: np.ndarray
    subjects: np.ndarray

    def part(self, chosen: Indices) -> "Domain":
        return Domain(*(each[chosen] for each in self))

    def cut(self, count: int | None, side: int | None) -> "Domain":
        """Returns centre crops of the first images."""
        middle = slice((_SIDE - side) // 2, (_SIDE + side) // 2) if side else slice(None)
        return Domain(
            self.images[:count, middle, middle], self.labels[:count, middle, middle], self.subjects[:count]
        )


def read_domains(data: Path) -> tuple[dict[str, Domain], list[str]]:
    """Returns the domains that the folder has, and the names of the missing ones."""
    folders = {name: data / "segmentation" / folder for name, folder in DOMAINS.items()}
    missing = [name for name, folder in folders.items() if not folder.is_dir()]
    if len(folders) - len(missing) < 2:
        raise InputError(
            f"Two retinal domains are needed, but {data / 'segmentation'} lacks {', '.join(missing)}. "
            f"Run python -m data_scripts segmentation --out {data}"
        )
    for name in missing:
        logging.getLogger("autoeval").warning(f"{name} is left out: there is no {folders[name]}.")
    return {name: _read(folder) for name, folder in folders.items() if name not in missing}, missing


def _read(folder: Path) -> Domain:
    """Reads a domain. Images are padded with black to one size, so that no mask is resampled."""
    annotated = open_annotated(folder / "images", folder / "masks")
    own = GivenModel(None).preprocessing_for(annotated.source)
    if max(own.shape) > _SIDE:
        raise InputError(f"The images in {folder} must be at most {_SIDE} pixels a side.")
    read = read_images(annotated.source, own)
    assert read.indices is not None
    masks = annotated.reader(own, 2, None, None)[0](read.indices)
    subjects = [subject_of(annotated.source.name(index)) for index in read.indices]
    margins = [(0, 0), *(((_SIDE - side) // 2, (_SIDE - side + 1) // 2) for side in own.shape[:2])]
    return Domain(np.pad(read.images, [*margins, (0, 0)]), np.pad(masks, margins), np.array(subjects))


def subject_of(name: str) -> str:
    """CHASE_DB1 names a child's eyes Image_01L and Image_01R. The others record no subjects."""
    return re.sub(r"^(Image_\d+)[LR]$", r"\1", Path(name).stem)


def halves(domain: Domain, seed: int) -> tuple[Domain, Domain]:
    """The training set and the seed set, with no subject in both."""
    split = autoeval.split(
        domain.images, groups=domain.subjects, shares=(1, 1, 0), seed=seed, duplicates=False
    )
    return domain.part(split.training), domain.part(split.validation)
