"""The report on scored masks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from autoeval.core.errors import InputError
from autoeval.core.loops import track
from autoeval.core.paths import is_path
from autoeval.core.storage import PathLike, check_document, check_writable
from autoeval.core.tables import check_replaceable, write_table
from autoeval.data.images import checked_images, to_float
from autoeval.data.thumbnails import COLOURS, correctness_picture
from autoeval.io.arrays import open_array
from autoeval.io.decoding import open_rgb
from autoeval.io.masks.files import MaskSource, open_mask_source, partners
from autoeval.io.masks.pairs import Pairs
from autoeval.io.predictions import is_number
from autoeval.metrics.masks import AREAS, MEANS, SCORES, MaskScore, mean_rows, means_over_images, shown
from autoeval.report.blocks import Block, Grid, Heading, Key, Picture, Pictures, Text
from autoeval.report.documents import write_document

_MOST_ROWS = 100_000
_COLUMNS, _NAMES = [field.name for field in fields(MaskScore)], ("image", "roi", "label")
_HEADER = [
    *map(str.capitalize, SCORES),
    "Predicted",
    "Annotated",
    "True pos.",
    "False pos.",
    "False neg.",
    "True neg.",
]


def check_mask_report(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".html", ".htm", ".pdf", ".csv"):
        raise InputError(f"A report's file name must end in .html, .pdf or .csv; got {path}.")
    check_writable(path)
    if Path(path).suffix.lower() == ".csv":
        check_replaceable(path, _COLUMNS, _has_scores_alone)
    else:
        check_document(path)


def save_mask_report(path: PathLike, rows: Sequence[MaskScore], pairs: Pairs, images: Any) -> None:
    check_mask_report(path)
    if Path(path).suffix.lower() == ".csv":
        write_table(path, _COLUMNS, (map(_cell, astuple(row)) for row in rows), _has_scores_alone, True)
        return
    if len(rows) > _MOST_ROWS:
        raise InputError(
            f"The report would have {len(rows):,} rows, past the limit of {_MOST_ROWS:,}. Use a .csv file."
        )
    write_document(path, list(_blocks(rows, pairs, images)), wide=True)


def _cell(value: Any) -> Any:
    return "-" if isinstance(value, float) and math.isnan(value) else value


def _has_scores_alone(row: list[str]) -> bool:
    numbers = (cell for name, cell in zip(_COLUMNS, row, strict=True) if name not in _NAMES)
    return all(cell == "-" or is_number(cell) for cell in numbers)


def _blocks(rows: Sequence[MaskScore], pairs: Pairs, images: Any) -> Iterator[Block]:
    by_label = defaultdict(list)
    for row in rows:
        by_label[row.label].append(row)
    yield Heading("Segmentation scores", 1)
    yield Text(
        f"Images: {len(pairs.partner):,}. Areas are in pixels, and a total comes from the summed areas."
    )
    yield Grid(
        [["Label", *_HEADER], *([label, *_cells(label_rows[0])] for label, label_rows in by_label.items())]
    )
    yield Text(
        "A dash is an undefined value. Where an image has no annotation for a label, only its specificity is "
        "defined, and its false positives still count in the total.",
        "note",
    )
    yield Text(MEANS)
    yield Grid(mean_rows(means_over_images(rows)))
    pictures = _pictures(rows, pairs, images)
    for label, label_rows in by_label.items():
        yield Heading(label, 2)
        yield Grid([["Image", *_HEADER], *([_title(row), *_cells(row)] for row in label_rows)])
        if pictures[label]:
            yield Heading(f"{label}: pictures, from the lowest Dice", 3)
            yield Key([*COLOURS.items()], "True negatives and ignored pixels are not painted.")
            yield Pictures(pictures[label], wide=False, large=True)


def _title(row: MaskScore) -> str:
    return (
        "Total" if row.image is None else row.image if row.roi is None else f"{row.image}, region {row.roi}"
    )


def _cells(row: MaskScore) -> list[str]:
    return [shown(getattr(row, name)) for name in (*SCORES, *AREAS)]


def _pictures(rows: Sequence[MaskScore], pairs: Pairs, images: Any) -> dict[str, list[Picture]]:
    """Paints a picture for each label that is predicted or annotated in an image, with the worst first.

    An image without any label is shown under the first label.
    """
    source = None if images is None else open_mask_source(images, "images", photographs=True)
    partner = {} if source is None else partners(source, pairs.annotated, spare=True)
    by_image, ranked = defaultdict(list), defaultdict(list)
    for row in (row for row in rows if row.image is not None and row.roi is None):
        by_image[row.image].append(row)
    for name in track(list(pairs), "Painting pictures"):
        pair, scores = pairs[name], list(enumerate(by_image[name], 1))
        image = None if source is None else _image(source, partner[name], pair.shape)
        for number, row in [
            (n, row) for n, row in scores if row.predicted_area + row.annotated_area
        ] or scores[:1]:
            caption = f"Dice {shown(row.dice)}" if row.annotated_area else "No annotation"
            rank = row.dice if row.annotated_area else 1 + 1 / (1 + row.false_positive_area)
            ranked[row.label].append(
                (rank, Picture(correctness_picture(*pair.of_label(number), image), name, caption))
            )
    return {
        label: [each for _, each in sorted(ranked[label], key=lambda entry: entry[0])]
        for label in pairs.legend.labels
    }


def _image(source: MaskSource, name: str, shape: tuple[int, ...]) -> Image.Image:
    """Opens the image behind a mask. It may have another size than the mask, but not another aspect ratio."""
    item = source.items[name]
    if is_path(item) and item.suffix.lower() != ".npy":
        image = open_rgb(item)
    else:
        array = open_array(item).whole() if is_path(item) else item
        image = Image.fromarray(np.uint8(255 * to_float(checked_images([array]))[0].mean(axis=2)))
    if abs(math.log(image.width * shape[0] / (image.height * shape[1]))) > 0.05:
        raise InputError(
            f"The image {source.where(name)} is {image.width} x {image.height}, but its masks are "
            f"{shape[1]} x {shape[0]}."
        )
    return image
