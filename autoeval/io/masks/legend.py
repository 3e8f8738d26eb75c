"""Decides which label, and which of a segmenter's outputs, each stored value or colour stands for."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from PIL import ImageColor

from autoeval.core.errors import InputError, listed
from autoeval.core.loops import track
from autoeval.core.paths import as_path, is_path
from autoeval.data.labels import background_of, checked_names, is_background, label_key, plain_label
from autoeval.data.preprocessing import MOST_LABELS
from autoeval.io.class_names import Entry, entries_of, read_name_list
from autoeval.io.masks.files import COLOUR, MaskSource, StoredMask, code_name, code_of, read_mask


def code_from(given: Any) -> int:
    """Returns the code for a number, for #rrggbb, or for red, green and blue values."""
    text = plain_label(given.strip()) if isinstance(given, str) else " ".join(map(str, np.ravel(given)))
    numbers = list(map(int, re.findall(r"\d{1,9}", text)))
    if re.fullmatch(r"-?\d{1,7}", plain_label(text)):
        return int(plain_label(text))
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return int(code_of(np.array(ImageColor.getrgb(text))))
    if len(numbers) == 3 and max(numbers) < 256 and re.fullmatch(r"(rgb)?[\d\s,;()\[\]]+", text):
        return int(code_of(np.array(numbers)))
    raise InputError(
        f"A mask's value must be a whole number, or a colour as in #ff0000 or 255 0 0; got {given!r}."
    )


def read_ignored(ignore: Any) -> set[int]:
    given = ignore if isinstance(ignore, list | set) else [ignore]
    return {code_from(entry) for entry in given if entry is not None}


def read_names(labels: Any) -> dict[int, str]:
    """Returns label names by code. A label may have several codes, such as a value and a colour."""
    if labels is None:
        return {}
    if not is_path(labels):
        return _by_code(_pairs_of(entries_of(labels, "labels")))
    try:
        return _by_code(_pairs_of(read_name_list(as_path(labels))))
    except InputError as error:
        raise InputError(str(error) if str(labels) in str(error) else f"{labels}: {error}") from error


def _pairs_of(entries: list[Entry]) -> list[tuple[Any, str]]:
    """Returns (value, name) pairs. Bare names count from 0 if the first is the background, else from 1."""
    pairs = [
        (code, entry.name) for entry in entries for code in (entry.value, entry.colour) if code is not None
    ]
    first = int(not entries or not is_background(entries[0].name))
    return pairs or [(code, entry.name) for code, entry in enumerate(entries, first)]


def _by_code(pairs: list[tuple[Any, Any]]) -> dict[int, str]:
    names: dict[int, str] = {}
    for given, name in pairs:
        if not str(name).strip():
            raise InputError(f"The value {given} has no name.")
        if names.setdefault(code := code_from(given), str(name).strip()) != str(name).strip():
            raise InputError(f"The value {given} has two names, {names[code]} and {name}.")
    return names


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
    used = [_codes_by_file(survey, by_colour) for survey in surveys]
    codes = [{code for file in files.values() for code in file} - ignore for files in used]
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
    plain = {value for side in both if side.colours is None for value in side.values}
    indices = _indices_by_colour(both)
    known = {0, *names, *ignore}
    # A grey's code is a small number, so a list of colours may seem to name some indices.
    only_colours_fit = set(indices) <= known and not set().union(*indices.values()) <= known
    names_colours = min(names.keys() - {0, 255}, default=0) >= COLOUR
    if max(plain, default=0) >= COLOUR or names_colours or (only_colours_fit and max(known) >= COLOUR):
        return True
    if not indices or any(len(set(side.colours)) < len(side.values) for side in both if side.colours):
        return False
    # PNG optimisers turn grey masks into palettes, and number each file's colours differently.
    if set(indices) <= {0, 255} - ignore or (plain - {0} and plain <= set(indices)):
        return True
    if any(len(found) > 1 for source in surveys for found in _indices_by_colour(source).values()):
        return True
    if not names and (clashes := [colour for colour, index in indices.items() if len(index) > 1]):
        raise InputError(
            f"The two sides' palettes give the colour {code_name(clashes[0])} different indices. Name the "
            "labels by their indices or by their colours, with `labels` or --labels."
        )
    return False


def _indices_by_colour(surveys: list[MaskValues]) -> dict[int, set[int]]:
    indices = defaultdict(set)
    for survey in surveys:
        for index, colour in zip(survey.values, survey.colours or (), strict=False):
            indices[colour].add(index)
    return indices


def _codes_by_file(surveys: list[MaskValues], by_colour: bool) -> dict[str, set[int]]:
    return {
        survey.where: set(survey.colours if by_colour and survey.colours else survey.values)
        for survey in surveys
    }


def _categories(sources: Sequence[MaskSource], codes: set[int]) -> dict[int, str]:
    """Returns the COCO categories by id. Unused ones are left out if the masks' `codes` are not their ids."""
    photographs = [item for source in sources if source.is_coco for item in source.items.values()]
    categories: dict[int, str] = {}
    for source in (source for source in sources[::-1] if source.is_coco):
        categories |= next(iter(source.items.values())).categories
    used = {annotation.category for photograph in photographs for annotation in photograph.annotations}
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
        and all(len(file) <= 1 for file in files)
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
    if not names and all(code - {0} for code in codes) and not codes[0] & codes[1] - {0}:
        predicted, annotated = (listed(list(map(code_name, sorted(code - {0}))), 6) for code in codes)
        raise InputError(
            f"The predicted masks have {predicted}, and the annotated ones {annotated}. If they write the "
            "same labels in two ways, name both with `labels` or --labels."
        )


def _distinct(names: Iterable[str]) -> list[str]:
    by_key: dict[str, str] = {}
    for name in names:
        by_key.setdefault(label_key(name), name)
    return list(by_key.values())


_BACKGROUND = "background"


class OutputClasses(NamedTuple):
    """The model's class `names`, and in `places` the output index of each of the legend's labels.

    An ignored label's index is the number of outputs.
    """

    legend: Legend
    names: tuple[str, ...]
    places: list[int]


def output_classes(source: MaskSource, outputs: int | None, classes: Any, ignore: set[int]) -> OutputClasses:
    given = _given_names(classes, outputs)
    if source.is_coco:
        return _for_categories(source, outputs, given, ignore)
    # With several labels and no names, a mask value can only be the index of an output.
    if not given and outputs is not None and outputs > 2:
        given = {value: str(value) for value in range(1, outputs)}
    legend = find_legend(source, source, given, ignore, "classes")
    kept = [name for value, name in given.items() if value not in ignore] or legend.labels
    # An ignored value may be one of the outputs, or only have a name such as "void".
    if given and len({name for name in kept if not is_background(name)}) + 1 < (outputs or 0):
        kept = list(given.values())
    names = _with_background(kept, outputs, anywhere=0 in given)
    return OutputClasses(
        legend, names, [list(map(label_key, names)).index(label_key(n)) for n in legend.labels]
    )


def _given_names(classes: Any, outputs: int | None) -> dict[int, str]:
    if classes is None or isinstance(classes, Mapping) or is_path(classes):
        return read_names(classes)
    names = checked_names(classes, np.size(classes))
    whole = len(names) == outputs or any(map(is_background, names))
    return dict(enumerate(names, int(not whole)))


def _for_categories(
    source: MaskSource, outputs: int | None, given: dict[int, str], ignore: set[int]
) -> OutputClasses:
    """Matches COCO categories to classes by name or, failing that, by id. The rest are background."""
    categories = dict(sorted(next(iter(source.items.values())).categories.items()))
    annotated = {
        annotation.category for photograph in source.items.values() for annotation in photograph.annotations
    }
    known = {label_key(name): number for number, name in categories.items()}
    labels = {
        number: name
        for number, name in categories.items()
        if not is_background(name) and number not in ignore
    }
    used = {number: name for number, name in labels.items() if name in annotated}
    named = {number: name for number, name in given.items() if not is_background(name)}
    if not given:
        named = labels if len(labels) + 1 == outputs else used
    elif matching := {known[label_key(name)]: name for name in named.values() if label_key(name) in known}:
        named = matching
    elif len(named) == len(used) == 1:
        named = dict(zip(used, named.values(), strict=True))
    elif not used.keys() <= named.keys():
        raise InputError(
            f"The categories are {listed([f'{n}={name}' for n, name in used.items()])}, and `classes` or "
            "--classes has none of those names. Use them, or name each id."
        )
    names = _with_background(list((given or named).values()), outputs, anywhere=0 in given)
    if unknown := [n for n in names if n not in named.values() and not is_background(n)]:
        raise InputError(
            f"The file has no category {listed(unknown)}. It has {listed(list(labels.values()))}."
        )

    def place_of(number: int) -> int:
        if number in ignore:
            return len(names)
        return names.index(named[number]) if number in named else background_of(names)

    places = [place_of(number) for number in categories]
    return OutputClasses(Legend(list(categories.values()), None, None), names, places)


def _with_background(given: list[str], outputs: int | None, anywhere: bool) -> tuple[str, ...]:
    """Returns the class names, with the background added if the model has an output for it.

    The background comes first. With `anywhere`, the user has named the value 0, and the given order is kept.
    """
    names = list(dict.fromkeys(given))
    if not any(map(is_background, names)):
        names = names if len(names) == outputs else [_BACKGROUND, *names]
    elif not anywhere:
        names.sort(key=lambda name: not is_background(name))
    if outputs not in (None, len(names)):
        raise InputError(
            f"The model has {outputs} outputs for a pixel, the background included, but the labels beside "
            f"that are {listed([name for name in names if not is_background(name)])}. Name them in the "
            "outputs' order with `classes` or --classes, and leave others out with `ignore` or --ignore."
        )
    return tuple(names)
