"""Predicted and annotated masks side by side, read one pair at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from autoeval.core.errors import InputError
from autoeval.data.labels import label_key
from autoeval.io.masks.files import read_mask
from autoeval.io.masks.label_names import read_ignored, read_names
from autoeval.io.masks.legend import Legend, ValueNumbering, find_legend
from autoeval.io.masks.pairing import MaskSource, open_mask_source, partners

Numbers = Int[np.ndarray, "h w"]

# A number for each pixel or, from COCO, whose labels may overlap, the pixels of each label that occurs.
Mask = Numbers | dict[int, Bool[np.ndarray, "h w"]]


class Pair(NamedTuple):
    predicted: Mask
    annotated: Mask
    shape: tuple[int, ...]
    labels: int

    def of_label(self, number: int) -> tuple[Numbers, Numbers]:
        """As masks with that label alone: 1 for it, and 2 for what is ignored."""

        def pixels(mask: Mask, wanted: int) -> Numbers:
            found = mask.get(wanted, np.zeros(self.shape, bool)) if isinstance(mask, dict) else mask == wanted
            return found.astype(np.uint8)

        return pixels(self.predicted, number), pixels(self.annotated, number) + 2 * pixels(
            self.annotated, self.labels + 1
        )


@dataclass(frozen=True)
class Pairs:
    """`partner` has the predicted mask's name for each annotated one's."""

    predicted: MaskSource
    annotated: MaskSource
    partner: dict[str, str]
    legend: Legend

    def __getitem__(self, name: str) -> Pair:
        labels, of_predicted, of_annotated = self.legend
        predicted, size = read_numbered(self.predicted, self.partner[name], of_predicted, labels)
        annotated, shape = read_numbered(self.annotated, name, of_annotated, labels)
        if size != shape:
            raise InputError(
                f"The sizes differ: {self.predicted.where(self.partner[name])} is {size[1]} x {size[0]}, and "
                f"{self.annotated.where(name)} is {shape[1]} x {shape[0]}. Resize the prediction."
            )
        return Pair(predicted, annotated, shape, len(self.legend.labels))

    def __iter__(self) -> Iterator[str]:
        return iter(self.partner)


def read_numbered(
    side: MaskSource, name: str, coding: ValueNumbering | None, labels: list[str]
) -> tuple[Mask, tuple[int, ...]]:
    """A mask, in which the `labels` count from 1, and its shape."""
    item = side.items[name]
    if coding is not None:
        numbers = coding(read_mask(item, side.where(name)))
        return numbers, numbers.shape
    layers = {
        number: item.pixels(drawn)
        for number, label in enumerate(map(label_key, labels), 1)
        if (drawn := [each for each in item.annotations if label_key(each.category) == label])
    }
    return layers, (item.photograph.height, item.photograph.width)


def open_pairs(predicted: Any, annotated: Any, labels: Any, ignore: Any) -> Pairs:
    names, ignored = read_names(labels), read_ignored(ignore)
    sides = open_mask_source(predicted, "predicted masks"), open_mask_source(annotated, "annotated masks")
    partner = partners(*sides)
    return Pairs(*sides, partner, find_legend(*sides, names, ignored))
