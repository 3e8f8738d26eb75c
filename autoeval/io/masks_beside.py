"""Tells masks from the photographs that they share a folder with, as in x.jpg and x_mask.png."""

import re
from collections.abc import Sequence
from pathlib import Path

from autoeval.core.errors import InputError
from autoeval.io.stored_image import open_stored

_WORD = r"(?:mask|seg|segmentation|gt|ground[-_ ]?truth|label|annotation|pred|prediction)s?"
# A file's name may end in a number after the word, if its photograph has several masks.
_IN_A_NAME = re.compile(rf"(?:^|(?<=/)){_WORD}[-_. ]|[-_. ]{_WORD}(?:[-_ ]?\d+)?$")
_MASK_FOLDER = re.compile(rf"(?:^|(?<=/)){_WORD}/")
_IMAGE_FOLDER = re.compile(r"(?:^|(?<=/))(?:image|img|photo)s?/")

_LOSSY = (".jpg", ".jpeg", ".jfif", ".jpe")

# The most colours in a mask. One that is named so may have soft edges.
_MOST_IF_NAMED, _MOST_IF_UNNAMED = 256, 32


def separate_masks(folder: Path, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the photographs and the masks among `names`. Masks count only if most photographs have one."""
    stems = {name: name.rpartition(".")[0].casefold() for name in names}
    lossless = [name for name in names if not name.lower().endswith(_LOSSY)]
    present, of_lossy = set(stems.values()), {stems[name] for name in stems.keys() - lossless}
    in_image_folders = {_IMAGE_FOLDER.sub("/", stem) for stem in present if _IMAGE_FOLDER.search(stem)}

    def is_named_as_mask(stem: str) -> bool:
        plain = _IN_A_NAME.sub("", stem)
        return (plain != stem and plain in present) or _MASK_FOLDER.sub("/", plain) in in_image_folders

    masks = [name for name in lossless if is_named_as_mask(stems[name])]
    most_colours = _MOST_IF_NAMED if masks else _MOST_IF_UNNAMED
    masks = masks or [name for name in lossless if stems[name] in of_lossy]
    # x_mask.png may show a masked face, and x.png beside x.jpg may be a copy. Their colours tell.
    if 3 * len(masks) <= len(names) or _has_more_colours(folder / masks[0], most_colours):
        return list(names), []
    is_mask = set(masks)
    return [name for name in names if name not in is_mask], masks


def without_mask_words(stem: str) -> str:
    """Gives a mask and its photograph the same path. `stem` is in lower case and has no suffix."""
    return _IMAGE_FOLDER.sub("", _MASK_FOLDER.sub("", _IN_A_NAME.sub("", stem)))


def _has_more_colours(path: Path, most: int) -> bool:
    try:
        return open_stored(path, "").picture.convert("RGB").getcolors(most) is None
    except InputError:
        return False
