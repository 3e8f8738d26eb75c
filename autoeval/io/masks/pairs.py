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

# A label number for each pixel. COCO's labels may overlap, so its masks have a layer for each label instead.
Mask = Numbers | dict[int, Bool[np.ndarray, "h w"]]


class Pair(NamedTuple):
    predicted: Mask
    annotated: Mask
    shape: tuple[int, ...]
    labels: int

    def of_label(self, number: int) -> tuple[Numbers, Numbers]:
        """Returns both masks for one label: 1 for the label, 2 for ignored pixels, and 0 elsewhere."""

        def pixels(mask: Mask, wanted: int) -> Numbers:
            layer = mask.get(wanted, np.zeros(self.shape, bool)) if isinstance(mask, dict) else mask == wanted
            return layer.astype(np.uint8)

        return pixels(self.predicted, number), pixels(self.annotated, number) + 2 * pixels(
            self.annotated, self.labels + 1
        )


@dataclass(frozen=True)
class Pairs:
    """Paired masks. `partner` maps each annotated mask's name to its predicted mask's name."""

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
    source: MaskSource, name: str, numbering: ValueNumbering | None, labels: list[str]
) -> tuple[Mask, tuple[int, ...]]:
    """Returns a mask, in which the `labels` are numbered from 1, and its shape."""
    item = source.items[name]
    if numbering is not None:
        numbers = numbering(read_mask(item, source.where(name)))
        return numbers, numbers.shape
    layers = {
        number: item.pixels(drawn)
        for number, label in enumerate(map(label_key, labels), 1)
        if (drawn := [each for each in item.annotations if label_key(each.category) == label])
    }
    return layers, (item.photograph.height, item.photograph.width)


def open_pairs(predicted: Any, annotated: Any, labels: Any, ignore: Any) -> Pairs:
    names, ignored = read_names(labels), read_ignored(ignore)
    sources = open_mask_source(predicted, "predicted masks"), open_mask_source(annotated, "annotated masks")
    partner = partners(*sources)
    return Pairs(*sources, partner, find_legend(*sources, names, ignored))
