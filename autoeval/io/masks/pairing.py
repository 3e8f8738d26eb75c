"""Finds the masks or images of one side, and pairs the sides by name."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from autoeval.core.errors import InputError, listed
from autoeval.data.images import as_array
from autoeval.io.coco_file import PhotographAnnotations, is_coco, read_by_photograph
from autoeval.io.image_files import image_names, is_image_name, name_order
from autoeval.io.readers import is_path


@dataclass(frozen=True)
class MaskSource:
    """`items` are files, arrays or COCO drawings. `single` says that a lone item pairs whatever its name."""

    what: str
    items: dict[str, Any]
    single: bool = False

    def where(self, name: str) -> str:
        item = self.items[name]
        return str(item) if isinstance(item, Path) else f"{name} of the {self.what}"

    @property
    def is_coco(self) -> bool:
        return isinstance(next(iter(self.items.values())), PhotographAnnotations)


def open_mask_source(given: Any, what: str) -> MaskSource:
    if is_path(given):
        path = Path(given)
        if path.is_dir():
            names = sorted(image_names(path, also=(".npy",)), key=_counting_order)
            return MaskSource(what, {name: path / name for name in names})
        if not path.is_file():
            raise InputError(f"There is no file or folder at {path}.")
        side = (
            MaskSource(what, read_by_photograph(path))
            if is_coco(path)
            else MaskSource(what, {path.name: path}, single=True)
        )
    elif isinstance(given, Mapping):
        side = MaskSource(
            what, {str(name): Path(each) if is_path(each) else each for name, each in given.items()}
        )
    elif isinstance(given, list | tuple) and given and is_path(given[0]):
        raise InputError(f"The {what} are a list of paths. Give their folder, or a dict from names to paths.")
    elif isinstance(given, list | tuple) and given and np.ndim(given[0]) > 1:
        side = MaskSource(what, {str(at): each for at, each in enumerate(given)})
    elif (array := as_array(given, f"The {what}")).ndim > 2:
        side = MaskSource(what, {str(at): each for at, each in enumerate(array)})
    else:
        side = MaskSource(what, {"0": array}, single=True)
    if not side.items:
        raise InputError(f"There are no {what}.")
    return side


def partners(side: MaskSource, of: MaskSource, *, spare: bool = False) -> dict[str, str]:
    """For each name in `of`, that in `side`. With `spare`, `side` may have more."""
    if len(side.items) == len(of.items) == 1 and (side.single or of.single):
        return {next(iter(of.items)): next(iter(side.items))}
    # Looser keys serve only where they pair more, as for a_mask.png and a_pred.png.
    tries = [(_by_key(side, loose), _by_key(of, loose)) for loose in range(3)]
    own, others = max(
        tries, key=lambda pair: sum(len(pair[0].get(k, ())) == len(v) == 1 for k, v in pair[1].items())
    )
    for each, keys in ((side, own), (of, others)):
        if twins := next((names for key, names in keys.items() if len(names) > 1 and key in others), None):
            raise InputError(
                f"{each.where(twins[0])} and {each.where(twins[1])} have one name. Keep one of them."
            )
    for has, keys, lacks, lacking in [(of, others, side, own), *([] if spare else [(side, own, of, others)])]:
        if alone := [has.where(names[0]) for key, names in keys.items() if key not in lacking]:
            raise InputError(f"The {lacks.what} lack a partner of the same name for {listed(alone, 5)}.")
    return {names[0]: own[key][0] for key, names in others.items()}


def key_of(name: str) -> str:
    name = unicodedata.normalize("NFC", name).casefold().replace("\\", "/")
    return name.rpartition(".")[0] if is_image_name(name) or name.endswith(".npy") else name


def _counting_order(name: str) -> str:
    """2 before 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name_order(name))


def _by_key(side: MaskSource, loose: int) -> dict[str, list[str]]:
    """At 1 without the folders, and at 2 also without the words that all names share."""
    keys = [key_of(name).rpartition("/")[2] if loose else key_of(name) for name in side.items]
    found = defaultdict(list)
    for key, name in zip(_without_shared_words(keys) if loose > 1 else keys, side.items, strict=True):
        found[key].append(name)
    return dict(found)


def _without_shared_words(keys: Sequence[str]) -> list[str]:
    if len(keys) == 1:
        return [re.sub(r"[-_. ](mask|pred|prediction|seg|gt|label)s?$", "", keys[0])]
    start, end = (
        re.match(r"(.*[-_. ])?", os.path.commonprefix([key[::way] for key in keys]))[0][::way]  # type: ignore[index]  # noqa: RUF071
        for way in (1, -1)
    )
    # A shared number may be what tells two data sets apart, as in patient1_ and patient2_.
    start = "" if re.search(r"\d", start) else start
    return [key.removeprefix(start).removesuffix(end) for key in keys]
