"""Opens a set of named masks or images, and pairs two such sets by name."""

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
from autoeval.io.file_names import undecorated
from autoeval.io.image_files import image_names, is_image_name, name_order
from autoeval.io.masks_beside import separate_masks, without_mask_words
from autoeval.io.readers import is_path


@dataclass(frozen=True)
class MaskSource:
    """Named masks: files, arrays or COCO annotations.

    `what` describes them in messages. `single` marks a lone mask, which pairs with another lone item whatever
    their names.
    """

    what: str
    items: dict[str, Any]
    single: bool = False

    def where(self, name: str) -> str:
        item = self.items[name]
        return str(item) if isinstance(item, Path) else f"{name} of the {self.what}"

    @property
    def is_coco(self) -> bool:
        return isinstance(next(iter(self.items.values())), PhotographAnnotations)


def open_mask_source(
    given: Any, what: str, photographs: bool = False, annotated: Path | None = None
) -> MaskSource:
    """Opens masks in any form.

    Of a folder that has both, it opens the masks, or else the `photographs`. `annotated` is the COCO file
    that a list of results refers to.
    """
    if is_path(given):
        path = Path(given)
        if path.is_dir():
            others, masks = separate_masks(path, image_names(path, also=(".npy",)))
            names = sorted(others if photographs else masks or others, key=_counting_order)
            return MaskSource(what, {name: path / name for name in names})
        if not path.is_file():
            raise InputError(f"There is no file or folder at {path}.")
        source = (
            MaskSource(what, read_by_photograph(path, annotated))
            if is_coco(path)
            else MaskSource(what, {path.name: path}, single=True)
        )
    elif isinstance(given, Mapping):
        source = MaskSource(
            what, {str(name): Path(each) if is_path(each) else each for name, each in given.items()}
        )
    elif isinstance(given, list | tuple) and given and is_path(given[0]):
        raise InputError(f"The {what} are a list of paths. Give their folder, or a dict from names to paths.")
    elif isinstance(given, list | tuple) and given and np.ndim(given[0]) > 1:
        source = MaskSource(what, {str(at): each for at, each in enumerate(given)})
    elif (array := as_array(given, f"The {what}")).ndim > 2:
        source = MaskSource(what, {str(at): each for at, each in enumerate(array)})
    else:
        source = MaskSource(what, {"0": array}, single=True)
    if not source.items:
        raise InputError(f"There are no {what}.")
    return source


def partners(source: MaskSource, of: MaskSource, *, spare: bool = False) -> dict[str, str]:
    """Returns a dict from each name in `of` to the matching name in `source`.

    With `spare`, `source` may have items without a partner.
    """
    if len(source.items) == len(of.items) == 1 and (source.single or of.single):
        return {next(iter(of.items)): next(iter(source.items))}
    # Looser keys are used only if they pair more files, as for a_mask.png and a_pred.png.
    tries = [(_by_key(source, looseness), _by_key(of, looseness)) for looseness in range(5)]
    source_keys, of_keys = max(
        tries, key=lambda pair: sum(len(pair[0].get(k, ())) == len(v) == 1 for k, v in pair[1].items())
    )
    for each, keys in ((source, source_keys), (of, of_keys)):
        if same_key := next(
            (names for key, names in keys.items() if len(names) > 1 and key in of_keys), None
        ):
            raise InputError(
                f"{each.where(same_key[0])} and {each.where(same_key[1])} have one name. Keep one of them."
            )
    for has, keys, lacks, lacking in [
        (of, of_keys, source, source_keys),
        *([] if spare else [(source, source_keys, of, of_keys)]),
    ]:
        if unpaired := [has.where(names[0]) for key, names in keys.items() if key not in lacking]:
            raise InputError(f"The {lacks.what} lack a partner of the same name for {listed(unpaired, 5)}.")
    return {names[0]: source_keys[key][0] for key, names in of_keys.items()}


def key_of(name: str) -> str:
    name = unicodedata.normalize("NFC", name).casefold().replace("\\", "/")
    return name.rpartition(".")[0] if is_image_name(name) or name.endswith(".npy") else name


def _counting_order(name: str) -> str:
    """Returns a key that sorts numbers in names by value, so that 2 comes before 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name_order(name))


def _by_key(source: MaskSource, looseness: int) -> dict[str, list[str]]:
    """Groups names by key.

    A `looseness` of 1 drops words such as "mask", and 2 drops the folders. With the folders, 3 drops the
    words that all names share, and 4 what an annotation tool has added.
    """
    keys = [key_of(name) for name in source.items]
    if looseness == 1:
        keys = list(map(without_mask_words, keys))
    if looseness >= 2:
        keys = [key.rpartition("/")[2] for key in keys]
    if looseness == 3:
        keys = _without_shared_words(keys)
    if looseness == 4:
        keys = [key_of(undecorated(without_mask_words(key))) for key in keys]
    by_key = defaultdict(list)
    for key, name in zip(keys, source.items, strict=True):
        by_key[key].append(name)
    return dict(by_key)


def _without_shared_words(keys: Sequence[str]) -> list[str]:
    if len(keys) == 1:
        return [without_mask_words(keys[0])]
    start, end = (
        re.match(r"(.*[-_. ])?", os.path.commonprefix([key[::way] for key in keys]))[0][::way]  # type: ignore[index]  # noqa: RUF071
        for way in (1, -1)
    )
    # A shared number may be what tells two data sets apart, as in patient1_ and patient2_.
    start = "" if re.search(r"\d", start) else start
    return [key.removeprefix(start).removesuffix(end) for key in keys]
