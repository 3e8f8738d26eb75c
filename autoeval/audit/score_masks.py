"""Scores predicted masks against annotated ones."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autoeval.core.progress import track
from autoeval.core.storage import PathLike
from autoeval.core.text_tables import Rows, markdown_table
from autoeval.io.masks.pairs import Pairs, open_pairs
from autoeval.io.masks.regions import open_regions
from autoeval.metrics.mask_scores import SCORES, MaskScore, score_of, shown
from autoeval.metrics.pixel_counts import count_pair


@dataclass(frozen=True, eq=False, kw_only=True)
class MaskScores:
    """`rows` has, for each label, its total and then each image followed by its regions."""

    rows: list[MaskScore]
    _pairs: Pairs = field(repr=False)

    @property
    def totals(self) -> dict[str, MaskScore]:
        """By label, from the pixel counts summed over the whole images."""
        return {row.label: row for row in self.rows if row.image is None}

    def write_report(self, path: PathLike, *, images: Any = None) -> None:
        """An .html page or a .pdf file, with the errors painted over the `images`; or the rows as .csv."""
        from autoeval.report.masks import save_mask_report  # slow to import

        save_mask_report(path, self.rows, self._pairs, images)

    def __iter__(self) -> Iterator[MaskScore]:
        return iter(self.rows)

    def __str__(self) -> str:
        return markdown_table(total_rows(self))


def score_masks(
    predicted: Any, annotated: Any, *, labels: Any = None, ignore: Any = None, regions: Any = None
) -> MaskScores:
    """Dice, precision, recall and specificity for each label: by image, by region and in total.

    predicted, annotated: folders whose files pair by name, single files, COCO files, arrays, or dicts.
    labels: a dict from values or colours to names, a list of names, or a file of them.
    ignore: a value or a colour, or a list of them, whose annotated pixels count for nothing.
    regions: a path, or a dict from images ("*" for all) to dicts of named rectangles, polygons or masks.
    """
    pairs = open_pairs(predicted, annotated, labels, ignore)
    regions_of, counted = open_regions(regions, pairs.annotated), []
    total = np.zeros((len(pairs.legend.labels), 4), np.int64)
    for image in track(list(pairs), "Counting pixels"):
        pair = pairs[image]
        counted.append((image, None, count_pair(pair)))
        total += counted[-1][2]
        counted += [(image, name, count_pair(pair, region)) for name, region in regions_of(image, pair.shape)]  # type: ignore[misc]
    rows = [
        score_of(counts[at], label, image, roi)
        for at, label in enumerate(pairs.legend.labels)
        for image, roi, counts in [(None, None, total), *counted]
    ]
    return MaskScores(rows=rows, _pairs=pairs)


def total_rows(scores: MaskScores) -> Rows:
    rows = ([label, *(shown(getattr(row, name)) for name in SCORES)] for label, row in scores.totals.items())
    return [["Label", *map(str.capitalize, SCORES)], *rows]
