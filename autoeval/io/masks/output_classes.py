"""Decides which of a segmenter's outputs each label in the masks belongs to."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from autoeval.core.errors import InputError, listed
from autoeval.data.labels import background_of, checked_names, is_background, label_key
from autoeval.io.masks.label_names import read_names
from autoeval.io.masks.legend import Legend, find_legend
from autoeval.io.masks.pairing import MaskSource
from autoeval.io.readers import is_path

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
    annotated = {each.category for photograph in source.items.values() for each in photograph.annotations}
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
