"""Predicted and annotated masks side by side, read one pair at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from autoeval.core.errors import InputError
from autoeval.data.labels import label_key
from autoeval.io.masks.files import read_mask
from autoeval.io.masks.label_names import read_ignored, read_names
from autoeval.io.masks.legend import Legend, ValueNumbering, find_legend
from autoeval.io.masks.pairing import MaskSource, open_mask_source, partners

_USUAL_SCORE = 0.5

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


def open_pairs(
    predicted: Any, annotated: Any, labels: Any, ignore: Any, min_score: float | None = None
) -> Pairs:
    names, ignored = read_names(labels), read_ignored(ignore)
    truth = open_mask_source(annotated, "annotated masks")
    coco_file = Path(annotated) if truth.is_coco else None
    sources = (
        _confident(open_mask_source(predicted, "predicted masks", annotated=coco_file), min_score),
        truth,
    )
    partner = partners(*sources)
    return Pairs(*sources, partner, find_legend(*sources, names, ignored))


def _confident(predicted: MaskSource, min_score: float | None) -> MaskSource:
    """Drops COCO predictions with a low score. Detectors list many, for the sake of average precision."""
    if min_score is not None and not (
        predicted.is_coco and isinstance(min_score, Real) and 0 <= min_score <= 1
    ):
        raise InputError(
            f"min_score must be from 0 to 1, and needs a COCO file of predictions; got {min_score!r}."
        )
    if not predicted.is_coco:
        return predicted
    lowest, kept, doubtful = _USUAL_SCORE if min_score is None else min_score, {}, 0
    for name, photograph in predicted.items.items():
        confident = [each for each in photograph.annotations if each.score is None or each.score >= lowest]
        doubtful += len(photograph.annotations) - len(confident)
        kept[name] = replace(photograph, annotations=confident)
    if min_score is None and doubtful:
        raise InputError(
            f"{doubtful:,} predicted masks have a score under {_USUAL_SCORE}. Give the lowest score that "
            "counts as `min_score` or --min-score. With 0, all count."
        )
    return replace(predicted, items=kept)
