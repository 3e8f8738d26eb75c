"""Tells masks from the photographs that they share a folder with, as in x.jpg and x_mask.png."""

import re
from collections.abc import Sequence
from pathlib import Path

from autoeval.core.errors import InputError
from autoeval.io.stored_image import open_stored

_FOR_A_MASK = r"mask|seg|segmentation|gt|ground[-_ ]?truth|label|anno|annotation|manual|pred|prediction"
_FOR_A_PHOTOGRAPH = r"image|img|photo|sat|rgb"


def _as_a_word(words: str) -> re.Pattern[str]:
    """Finds one of the words as a folder, or at either end of a file's name. A number may follow it there."""
    return re.compile(rf"(?:^|(?<=/))(?:{words})s?[-_. /]|[-_. ](?:{words})s?(?:[-_ ]?\d)?$")


_MASK_WORD, _EITHER_WORD = _as_a_word(_FOR_A_MASK), _as_a_word(f"{_FOR_A_MASK}|{_FOR_A_PHOTOGRAPH}")
_SUFFIXES = re.compile(r"(\.jpe?g)?\.\w+$")
_MOST_COLOURS = 4096


def separate_masks(folder: Path, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the photographs and the masks among `names`.

    A mask has a photograph's name, with a word such as "mask" or as a PNG beside a JPEG. It also has far
    fewer colours, unlike a copy or a picture of a masked face.
    """
    stems = {name: _SUFFIXES.sub("", name.casefold()) for name in names}
    # Of the files with one key, a JPEG without a mask's word is the photograph.
    in_order = sorted(
        names, key=lambda name: (bool(_MASK_WORD.search(stems[name])), name[-4:].lower() == ".png")
    )
    first: dict[str, str] = {}
    partners = {name: first.setdefault(without_mask_words(stems[name]), name) for name in in_order}
    masks = {name: partner for name, partner in partners.items() if name != partner}
    if 10 * len(masks) < len(names) or not _looks_like_a_mask(folder, *next(iter(masks.items()))):
        return list(names), []
    return [name for name in names if name not in masks], [name for name in names if name in masks]


def without_mask_words(stem: str) -> str:
    """Gives a mask and its photograph the same path. `stem` is in lower case and has no suffix."""
    return _EITHER_WORD.sub("", stem)


def _looks_like_a_mask(folder: Path, mask: str, photograph: str) -> bool:
    def colours(name: str) -> int:
        try:
            picture = open_stored(folder / name, name).picture
        except InputError:  # as for an .npy file
            return 1
        plain = picture.convert("F" if len(picture.getbands()) == 1 else "RGB")
        return len(plain.getcolors(_MOST_COLOURS) or range(_MOST_COLOURS))

    return 4 * colours(mask) <= colours(photograph)
