"""Opens sets of masks as they are stored, and pairs them with images or other masks by name."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from autoeval.core.errors import InputError, listed
from autoeval.core.paths import as_path, is_path
from autoeval.data.images import as_array
from autoeval.io.arrays import open_array
from autoeval.io.coco import PhotographAnnotations, is_coco, read_by_photograph
from autoeval.io.decoding import StoredImage, open_stored
from autoeval.io.files import image_names, is_image_name, name_order, undecorated
from autoeval.io.readers import separate_masks, without_mask_words

# A colour's code is this plus 0xRRGGBB. A grey's code is its level, since tools save grey masks in RGB too.
COLOUR = 2**24
_GREY = 0x010101


class StoredMask(NamedTuple):
    """A mask's stored values. If they are palette indices, `palette` has the code of each index's colour."""

    values: Int[np.ndarray, "h w"]
    palette: Int[np.ndarray, " 256"] | None = None


def code_of(colours: Int[np.ndarray, "*shape 3"]) -> Int[np.ndarray, "*shape"]:
    red, green, blue = (colours[..., at].astype(np.int32) for at in range(3))
    packed = red << 16 | green << 8 | blue
    return np.where(packed == red * _GREY, red, COLOUR + packed)


def code_name(code: int) -> str:
    return f"#{code - COLOUR:06x}" if code >= COLOUR else str(code)


def read_mask(given: Any, name: str) -> StoredMask:
    if not is_path(given):
        return StoredMask(_from_array(as_array(given, f"The mask {name}"), name))
    if given.suffix.lower() == ".npy":
        return StoredMask(_from_array(open_array(given).whole(), name))
    stored = _open(given)
    picture = stored.picture
    if picture.mode == "P":
        colours = np.zeros((256, 3), int)
        palette = np.reshape(picture.getpalette() or [], (-1, 3))
        colours[: len(palette)] = palette
        return StoredMask(np.asarray(picture), code_of(colours))
    if len(picture.getbands()) == 1:
        return StoredMask(_from_array(_stored_values(stored, given), name))
    return StoredMask(_from_array(np.asarray(picture.convert("RGBA")), name))


def _open(path: Path) -> StoredImage:
    stored = open_stored(path, what := f"The mask {path}")
    if stored.lossy_format:
        raise InputError(
            f"{what} is stored as {stored.lossy_format}, which is lossy and changes the labels along every "
            "edge. Export it again as PNG."
        )
    if stored.pages > 1:
        raise InputError(f"{what} has {stored.pages} pages or frames. Save each as a file of its own.")
    if stored.is_deep_colour:
        raise InputError(f"{what} has several 16-bit channels. Save it with one, or in 8-bit colour.")
    return stored


def _stored_values(stored: StoredImage, path: Path) -> np.ndarray:
    """Undoes what Pillow does to show a grey file: it stretches few bits to 8 or 16, and inverts some."""
    values, largest, mode = np.asarray(stored.picture), stored.largest, stored.picture.mode
    shown_white = 255 if mode == "L" else 65535 if stored.format == "PPM" and mode == "I" else largest
    if shown_white != largest:
        values = np.rint(values * (largest / shown_white))
    if not stored.white_is_zero or mode not in ("1", "L"):
        return values

    # Some programs invert the values as they save them so, and others do not. The background tells.
    def likelihood(reading: np.ndarray) -> tuple[int, float]:
        return np.sum(reading[[0, -1]] == 0) + np.sum(reading[:, [0, -1]] == 0), -reading.mean()

    chosen = max(values, largest - values, key=likelihood)
    if np.mean(chosen == largest) > 0.5:
        raise InputError(f"The mask {path} is marked WhiteIsZero, and may be inverted. Save it as PNG.")
    return chosen


def _from_array(array: np.ndarray, name: str) -> Int[np.ndarray, "h w"]:
    if array.ndim > 2 and 1 in (array.shape[0], array.shape[-1]) and array.shape[-1] not in (3, 4):
        array = array[..., 0] if array.shape[-1] == 1 else array[0]
        return _from_array(array, name)
    coloured = array.ndim == 3 and array.shape[2] in (3, 4)
    if (array.ndim != 2 and not coloured) or not array.size or array.dtype.kind not in "biuf":
        raise InputError(
            f"The mask {name} must be H x W labels or H x W x 3 colours; got {array.dtype} of shape "
            f"{array.shape}. For scores by class, take the argmax."
        )
    if array.dtype.kind == "f" and not np.array_equal(array, np.rint(array)):
        raise InputError(f"The mask {name} has fractions or NaN. Turn probabilities into labels first.")
    low, high = array.min(), array.max()
    if low < (0 if coloured else -COLOUR) or high >= (256 if coloured else COLOUR):
        raise InputError(f"The mask {name} has values from {low} to {high}, which are no labels or colours.")
    if not coloured:
        return array.astype(np.uint8 if low >= 0 and high < 256 else np.int32, copy=False)
    codes = code_of(array)
    if array.shape[2] == 3 or array[..., 3].min() == 255:
        return codes
    # Transparent pixels are background. If all the others are black, their alpha serves as their code.
    return np.where(array[..., 3] == 0, 0, codes if codes[array[..., 3] > 0].any() else array[..., 3])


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
        return str(item) if is_path(item) else f"{name} of the {self.what}"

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
        path = as_path(given)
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
            what, {str(name): as_path(entry) if is_path(entry) else entry for name, entry in given.items()}
        )
    elif isinstance(given, list | tuple) and given and is_path(given[0]):
        raise InputError(f"The {what} are a list of paths. Give their folder, or a dict from names to paths.")
    elif isinstance(given, list | tuple) and given and np.ndim(given[0]) > 1:
        source = MaskSource(what, {str(at): entry for at, entry in enumerate(given)})
    elif (array := as_array(given, f"The {what}")).ndim > 2:
        source = MaskSource(what, {str(at): plane for at, plane in enumerate(array)})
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
