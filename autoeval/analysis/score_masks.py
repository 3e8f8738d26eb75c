"""Scores predicted masks against annotated ones."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from autoeval.core.loops import track
from autoeval.core.storage import PathLike
from autoeval.core.tables import Rows, markdown_table
from autoeval.io.masks.pairs import Pairs, open_pairs
from autoeval.io.masks.regions import open_regions
from autoeval.metrics.masks import (
    MEANS,
    SCORES,
    MaskScore,
    MeanScore,
    count_pair,
    mean_rows,
    means_over_images,
    score_of,
    shown,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class MaskScores:
    """The result of `score_masks`. Iterating gives its rows, and printing gives the totals and the means.

    Attributes:
        rows: For each label, first its total, and then each image followed by that image's regions.
    """

    rows: list[MaskScore]
    _pairs: Pairs = field(repr=False)

    @property
    def totals(self) -> dict[str, MaskScore]:
        """Each label's scores, computed from the pixel counts summed over all whole images."""
        return {row.label: row for row in self.rows if row.image is None}

    @cached_property
    def means(self) -> dict[str, dict[str, MeanScore]]:
        """Each label's "dice", "precision", "recall" and "specificity", as means over the images.

        Each has a `value`, a 95% bootstrap `interval`, and the number of `images` on which the score is
        defined. A small object counts as much as a large one here, and hardly at all in `totals`.
        """
        return means_over_images(self.rows)

    def write_report(self, path: PathLike, *, images: Any = None) -> None:
        """Writes a report with each label's scores, and pictures of the errors.

        Args:
            path: An .html or .pdf file, which holds up to 100,000 rows. A .csv file gets the rows alone.
            images: The images, such as a folder whose files pair with the masks by name. The errors are then
                painted over them.
        """
        from autoeval.report.masks import save_mask_report  # slow to import

        save_mask_report(path, self.rows, self._pairs, images)

    def __iter__(self) -> Iterator[MaskScore]:
        return iter(self.rows)

    def __str__(self) -> str:
        return f"{markdown_table(total_rows(self))}\n\n{MEANS}\n\n{markdown_table(mean_rows(self.means))}"


def score_masks(
    predicted: Any,
    annotated: Any,
    *,
    labels: Any = None,
    ignore: Any = None,
    regions: Any = None,
    min_score: float | None = None,
) -> MaskScores:
    """Measures Dice, precision, recall and specificity for each label: by image, by region and in total.

    Args:
        predicted: The predicted masks: a folder, one file, a COCO file, an array, or a dict from names to
            masks. If `annotated` is a COCO file, it may also be a list of results with that file's ids.
        annotated: The true masks, in any of the same forms. Files are paired by name.
        labels: The labels' names: a dict from values or colours to names, a list, or a file of them. The
            value 0, or black, is the background and is not scored, unless you give it another name.
        ignore: A value or a colour, or a list of them. Pixels that are annotated so are not counted.
        regions: Regions of interest, as a path or as a dict from image names ("*" for all images) to dicts of
            named regions. A region is `[x, y, width, height]`, a list of (x, y) points, or a mask.
        min_score: Leave out COCO predictions with a lower score. By default, all count.

    Returns:
        A row of scores for each label's total, each image and each region.
    """
    pairs = open_pairs(predicted, annotated, labels, ignore, min_score)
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
