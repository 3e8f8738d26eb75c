"""Decides which label each stored value stands for, from all masks of both sides."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from autoeval.core.errors import InputError, listed
from autoeval.core.progress import track
from autoeval.data.labels import is_background, label_key
from autoeval.data.masks import MOST_LABELS
from autoeval.io.coco_file import PhotographAnnotations
from autoeval.io.masks.files import COLOUR, StoredMask, code_name, read_mask
from autoeval.io.masks.pairing import MaskSource

_FOREGROUND = "foreground"

# What tools write for the one label of a binary mask.
_ON = (1, 255, 65535)

# More levels than this in one mask, up to a bright one, are soft edges.
_MOST_LEVELS, _BRIGHT = 24, 200


class MaskValues(NamedTuple):
    """One mask's distinct values and, with a palette, their colours."""

    where: str
    values: list[int]
    colours: list[int] | None


@dataclass(frozen=True)
class ValueNumbering:
    """One side's `numbers` by code: 0 is the background, and labels count from 1."""

    numbers: dict[int, int]
    by_colour: bool

    def __call__(self, mask: StoredMask) -> Int[np.ndarray, "h w"]:
        codes = np.array(sorted(self.numbers))
        numbers = np.array(
            [self.numbers[code] for code in codes], np.min_scalar_type(2 + max(self.numbers.values()))
        )

        def look_up(values: np.ndarray) -> np.ndarray:
            return numbers[np.searchsorted(codes, values).clip(max=len(codes) - 1)]

        if mask.values.dtype != np.uint8:
            return look_up(mask.values)
        return look_up(mask.palette if self.by_colour and mask.palette is not None else np.arange(256))[
            mask.values
        ]


class Legend(NamedTuple):
    """A COCO side has no coding, since it names its labels."""

    labels: list[str]
    predicted: ValueNumbering | None
    annotated: ValueNumbering | None


def find_legend(
    predicted: MaskSource,
    annotated: MaskSource,
    names: dict[int, str],
    ignore: set[int],
    option: str = "labels",
) -> Legend:
    """The sides may be one and the same. `option` is the argument that gives the names."""
    sides, first = (predicted, annotated), list(_survey(predicted))
    surveys = [first, first if annotated is predicted else list(_survey(annotated))]
    by_colour = _palettes_mean_colours(surveys, names, ignore)
    used = [_codes_by_file(each, by_colour) for each in surveys]
    categories = _categories(annotated) | _categories(predicted)
    codes = [{code for each in files.values() for code in each} - ignore for files in used]
    if _are_binary(used, names, categories, ignore):
        label = next(
            filter(lambda name: not is_background(name), [*names.values(), *categories.values()]), _FOREGROUND
        )
        names = {code: label for code in (*codes[0], *codes[1]) if code}
        labels = [label]
    else:
        _require_clear(used, codes, names or categories, f"`{option}` or --{option}")
        names = names or categories or {code: code_name(code) for code in sorted(codes[0] | codes[1]) if code}
        kept = (name for code, name in names.items() if code not in ignore)
        labels = _distinct(name for name in (*kept, *categories.values()) if not is_background(name))
    if len(labels) > MOST_LABELS:
        raise InputError(f"The masks have {len(labels):,} labels, past the limit of {MOST_LABELS:,}.")
    if not labels:
        raise InputError("The masks have no label but the background.")
    number = {label_key(name): at for at, name in enumerate(labels, 1)}
    numbers = {0: 0} | {code: number.get(label_key(name), 0) for code, name in names.items()}
    # A pixel that is predicted as the ignore value is predicted as no label.
    of_predicted, of_annotated = (
        None if side.is_coco else ValueNumbering(numbers | dict.fromkeys(ignore, ignored), by_colour)
        for side, ignored in zip(sides, (0, len(labels) + 1), strict=True)
    )
    return Legend(labels, of_predicted, of_annotated)


def _survey(side: MaskSource) -> Iterator[MaskValues]:
    for name in () if side.is_coco else track(list(side.items), f"Reading the {side.what}"):
        values, palette = read_mask(side.items[name], side.where(name))
        # Masks are mostly long runs of one value.
        flat = values.reshape(-1)
        found = np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))
        if len(found) > MOST_LABELS + 2:
            raise InputError(
                f"The mask {side.where(name)} has {len(found):,} distinct values, past the limit of "
                f"{MOST_LABELS:,} labels. It may be a picture, or have been resized with smoothing."
            )
        yield MaskValues(
            side.where(name), found.tolist(), None if palette is None else palette[found].tolist()
        )


def _palettes_mean_colours(surveys: list[list[MaskValues]], names: dict[int, str], ignore: set[int]) -> bool:
    """Indices are labels, unless other masks or the names show that the colours are."""
    both = [*surveys[0], *surveys[1]]
    plain = {value for each in both if each.colours is None for value in each.values}
    indices = _indices_by_colour(both)
    if max(plain, default=0) >= COLOUR or min(names.keys() - {0, 255}, default=0) >= COLOUR:
        return True
    if not indices or any(len(set(each.colours)) < len(each.values) for each in both if each.colours):
        return False
    # PNG optimisers turn grey masks into palettes, and number each file's anew.
    if set(indices) <= {0, 255} - ignore or (plain - {0} and plain <= set(indices)):
        return True
    if any(len(each) > 1 for side in surveys for each in _indices_by_colour(side).values()):
        return True
    if not names and (clashes := [colour for colour, each in indices.items() if len(each) > 1]):
        raise InputError(
            f"The two sides' palettes give the colour {code_name(clashes[0])} different indices. Name the "
            "labels by their indices or by their colours, with `labels` or --labels."
        )
    return False


def _indices_by_colour(surveys: list[MaskValues]) -> dict[int, set[int]]:
    indices = defaultdict(set)
    for each in surveys:
        for index, colour in zip(each.values, each.colours or (), strict=False):
            indices[colour].add(index)
    return indices


def _codes_by_file(surveys: list[MaskValues], by_colour: bool) -> dict[str, set[int]]:
    return {each.where: set(each.colours if by_colour and each.colours else each.values) for each in surveys}


def _categories(side: MaskSource) -> dict[int, str]:
    drawing = next(iter(side.items.values()))
    return dict(drawing.categories) if isinstance(drawing, PhotographAnnotations) else {}


def _are_binary(
    used: list[dict[str, set[int]]], names: dict[int, str], categories: dict[int, str], ignore: set[int]
) -> bool:
    """No file has two labels, and those of different files are only other ways to write one."""
    named = _distinct(
        n for c, n in (*names.items(), *categories.items()) if c not in ignore and not is_background(n)
    )
    files = [codes - {0} - ignore for side in used for codes in side.values()]
    others = set().union(*files) - {*_ON, *names, *categories}
    plain_ground = all(
        (code == 0) == is_background(name) for code, name in names.items() if code not in ignore
    )
    one_colour = len(others) == 1 and min(others) >= COLOUR and max(names, default=0) < COLOUR
    return (
        len(named) <= 1
        and plain_ground
        and all(len(each) <= 1 for each in files)
        and (not others or one_colour)
    )


def _require_clear(
    used: list[dict[str, set[int]]], codes: list[set[int]], names: dict[int, str], option: str
) -> None:
    """`codes` are each side's, without those that are ignored."""
    remedy = f"Name it with {option}, or leave it out with `ignore` or --ignore."
    unknown = [
        (where, sorted(found & own - {0, *names}), other)
        for files, own, other in zip(used, codes, codes[::-1], strict=True)
        for where, found in files.items()
    ]
    for where, found, _ in unknown:
        if len(found) > _MOST_LEVELS and max(found) >= _BRIGHT:
            raise InputError(
                f"The mask {where} has {len(found)} shades, as soft edges, probabilities or JPEG give. Save "
                "it with one value for each label, and resize masks by the nearest neighbour. If they all "
                f"are labels, name them with {option}."
            )
    for where, found, other in unknown:
        if names and found:
            shown = listed(list(map(code_name, found)), 6)
            raise InputError(f"The mask {where} has values that no label has: {shown}. {remedy}")
        if void := [code for code in found if (code in _ON[1:] or code < 0) and code not in other]:
            raise InputError(
                f"The mask {where} has the value {void[0]}, which the other side never has. It may be a "
                f"label, or mark pixels to leave out. {remedy}"
            )
    if not names and all(each - {0} for each in codes) and not codes[0] & codes[1] - {0}:
        predicted, annotated = (listed(list(map(code_name, sorted(each - {0}))), 6) for each in codes)
        message = (
            f"The predicted masks have {predicted}, and the annotated ones {annotated}. If they write the "
            "same labels in two ways, name both with `labels` or --labels."
        )
        if (max(codes[0]) >= COLOUR) != (max(codes[1]) >= COLOUR):
            raise InputError(message)
        logging.getLogger("autoeval").warning(message)


def _distinct(names: Iterable[str]) -> list[str]:
    found: dict[str, str] = {}
    for name in names:
        found.setdefault(label_key(name), name)
    return list(found.values())
