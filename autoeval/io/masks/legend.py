"""Decides which label each stored value stands for, by looking at all predicted and annotated masks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from autoeval.core.errors import InputError, listed
from autoeval.core.progress import track
from autoeval.data.labels import is_background, label_key
from autoeval.data.masks import MOST_LABELS
from autoeval.io.masks.files import COLOUR, StoredMask, code_name, read_mask
from autoeval.io.masks.pairing import MaskSource

_FOREGROUND = "foreground"

# What tools write for the one label of a binary mask.
_BINARY_VALUES = (1, 255, 65535)

# A mask with more distinct values than this, one of them bright, probably has soft edges and not labels.
_MOST_LEVELS, _BRIGHT = 24, 200


class MaskValues(NamedTuple):
    """One mask's distinct values and, with a palette, their colours."""

    where: str
    values: list[int]
    colours: list[int] | None


@dataclass(frozen=True)
class ValueNumbering:
    """Converts one mask source's codes to label numbers: 0 is the background, and labels count from 1."""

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
    """The labels, and each mask source's numbering. A COCO source has None, since it names its labels."""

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
    """Finds the labels, and the codes that stand for each.

    `predicted` and `annotated` may be the same source. `option` is the argument that gave the `names`, for
    error messages.
    """
    sources, first = (predicted, annotated), list(_distinct_values(predicted))
    surveys = [first, first if annotated is predicted else list(_distinct_values(annotated))]
    by_colour = _palettes_mean_colours(surveys, names, ignore)
    used = [_codes_by_file(each, by_colour) for each in surveys]
    codes = [{code for each in files.values() for code in each} - ignore for files in used]
    categories = _categories(sources, codes[0] | codes[1])
    if _are_binary(used, names, categories, ignore):
        label = next(
            filter(lambda name: not is_background(name), [*names.values(), *categories.values()]), _FOREGROUND
        )
        names = {code: label for code in (*codes[0], *codes[1]) if code}
        labels = [label]
    else:
        _require_clear(used, codes, names or categories, f"`{option}` or --{option}")
        if not names and 0 in codes[0] | codes[1] and not is_background(categories.get(0, "background")):
            raise InputError(
                f"The category {categories[0]} has the id 0, so the masks' value 0 may be that label or "
                f"their background. Name the values with `{option}` or --{option}."
            )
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
        None if source.is_coco else ValueNumbering(numbers | dict.fromkeys(ignore, ignored), by_colour)
        for source, ignored in zip(sources, (0, len(labels) + 1), strict=True)
    )
    return Legend(labels, of_predicted, of_annotated)


def _distinct_values(source: MaskSource) -> Iterator[MaskValues]:
    for name in () if source.is_coco else track(list(source.items), f"Reading the {source.what}"):
        values, palette = read_mask(source.items[name], source.where(name))
        # Masks are mostly long runs of one value.
        flat = values.reshape(-1)
        distinct = np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))
        if len(distinct) > MOST_LABELS + 2:
            raise InputError(
                f"The mask {source.where(name)} has {len(distinct):,} distinct values, past the limit of "
                f"{MOST_LABELS:,} labels. It may be a picture, or have been resized with smoothing."
            )
        yield MaskValues(
            source.where(name), distinct.tolist(), None if palette is None else palette[distinct].tolist()
        )


def _palettes_mean_colours(surveys: list[list[MaskValues]], names: dict[int, str], ignore: set[int]) -> bool:
    """Whether labels are told apart by their palette colours, and not by their palette indices.

    Indices are the default, unless other masks or the `names` show that colours are meant.
    """
    both = [*surveys[0], *surveys[1]]
    plain = {value for each in both if each.colours is None for value in each.values}
    indices = _indices_by_colour(both)
    known = {0, *names, *ignore}
    # A grey's code is a small number, so a list of colours may seem to name some indices.
    only_colours_fit = set(indices) <= known and not set().union(*indices.values()) <= known
    names_colours = min(names.keys() - {0, 255}, default=0) >= COLOUR
    if max(plain, default=0) >= COLOUR or names_colours or (only_colours_fit and max(known) >= COLOUR):
        return True
    if not indices or any(len(set(each.colours)) < len(each.values) for each in both if each.colours):
        return False
    # PNG optimisers turn grey masks into palettes, and number each file's colours differently.
    if set(indices) <= {0, 255} - ignore or (plain - {0} and plain <= set(indices)):
        return True
    if any(len(each) > 1 for source in surveys for each in _indices_by_colour(source).values()):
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


def _categories(sources: Sequence[MaskSource], codes: set[int]) -> dict[int, str]:
    """Returns the COCO categories by id. Unused ones are left out if the masks' `codes` are not their ids."""
    photographs = [each for source in sources if source.is_coco for each in source.items.values()]
    categories: dict[int, str] = {}
    for source in (each for each in sources[::-1] if each.is_coco):
        categories |= next(iter(source.items.values())).categories
    used = {each.category for photograph in photographs for each in photograph.annotations}
    are_ids = codes <= {0, *categories}
    return {number: name for number, name in categories.items() if are_ids or name in used or number in codes}


def _are_binary(
    used: list[dict[str, set[int]]], names: dict[int, str], categories: dict[int, str], ignore: set[int]
) -> bool:
    """Whether the masks have one label, which different files may write differently, such as 1 and 255."""
    named = _distinct(
        n for c, n in (*names.items(), *categories.items()) if c not in ignore and not is_background(n)
    )
    files = [codes - {0} - ignore for source in used for codes in source.values()]
    others = set().union(*files) - {*_BINARY_VALUES, *names, *categories}
    zero_is_background = all(
        (code == 0) == is_background(name) for code, name in names.items() if code not in ignore
    )
    one_colour = len(others) == 1 and min(others) >= COLOUR and max(names, default=0) < COLOUR
    return (
        len(named) <= 1
        and zero_is_background
        and all(len(each) <= 1 for each in files)
        and (not others or one_colour)
    )


def _require_clear(
    used: list[dict[str, set[int]]], codes: list[set[int]], names: dict[int, str], option: str
) -> None:
    """Raises if a mask value's meaning is unclear. `codes` has each source's codes, except ignored ones."""
    remedy = f"Name it with {option}, or leave it out with `ignore` or --ignore."
    unknown = [
        (where, sorted(values & its_codes - {0, *names}), other_codes)
        for files, its_codes, other_codes in zip(used, codes, codes[::-1], strict=True)
        for where, values in files.items()
    ]
    for where, values, _ in unknown:
        if len(values) > _MOST_LEVELS and max(values) >= _BRIGHT:
            raise InputError(
                f"The mask {where} has {len(values)} shades, as soft edges, probabilities or JPEG give. Save "
                "it with one value for each label, and resize masks by the nearest neighbour. If they all "
                f"are labels, name them with {option}."
            )
    for where, values, other_codes in unknown:
        if names and values:
            shown = listed(list(map(code_name, values)), 6)
            raise InputError(f"The mask {where} has values that no label has: {shown}. {remedy}")
        if void := [
            code for code in values if (code in _BINARY_VALUES[1:] or code < 0) and code not in other_codes
        ]:
            raise InputError(
                f"The mask {where} has the value {void[0]}, which the other side never has. It may be a "
                f"label, or mark pixels to leave out. {remedy}"
            )
    if not names and all(each - {0} for each in codes) and not codes[0] & codes[1] - {0}:
        predicted, annotated = (listed(list(map(code_name, sorted(each - {0}))), 6) for each in codes)
        raise InputError(
            f"The predicted masks have {predicted}, and the annotated ones {annotated}. If they write the "
            "same labels in two ways, name both with `labels` or --labels."
        )


def _distinct(names: Iterable[str]) -> list[str]:
    by_key: dict[str, str] = {}
    for name in names:
        by_key.setdefault(label_key(name), name)
    return list(by_key.values())
