"""Regions of interest: rectangles, polygons and masks."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from autoeval.core.errors import InputError
from autoeval.core.paths import as_path, is_path
from autoeval.io.coco import PhotographAnnotations, is_coco
from autoeval.io.label_tables import IMAGE_HEADERS
from autoeval.io.masks.files import MaskSource, code_name, open_mask_source, partners, read_mask
from autoeval.io.predictions import is_number, number_in
from autoeval.io.tables import header_key, is_table, read_json, read_table

Pixels = Bool[np.ndarray, "h w"]
Regions = Callable[[str, tuple[int, ...]], Iterator[tuple[str, Pixels]]]

EVERY_IMAGE = "*"
_BOX = (("x", "left"), ("y", "top"), ("width", "w"), ("height", "h"))


def open_regions(given: Any, annotated: MaskSource) -> Regions:
    """Returns a function that takes an image's name and shape, and yields its regions with their names."""
    by_image = _read(given)
    shared = by_image.pop(EVERY_IMAGE, {})
    matches = partners(annotated, MaskSource("regions", by_image), spare=True) if by_image else {}
    per_image = {image: by_image[name] for name, image in matches.items()}

    def regions(image: str, shape: tuple[int, ...]) -> Iterator[tuple[str, Pixels]]:
        for by_name in (shared, per_image.get(image, {})):
            yield from _region_masks(by_name, image, shape)

    return regions


def _read(given: Any) -> dict[str, Any]:
    if given is None:
        return {}
    if is_table(given):
        return _from_table(as_path(given))
    if is_path(given) and is_coco(as_path(given)):
        content = read_json(as_path(given))
        given = given if isinstance(content, dict) and "annotations" in content else content
    if is_path(given):
        source = open_mask_source(given, "regions")
        return {EVERY_IMAGE: as_path(given)} if source.single else source.items
    if not isinstance(given, Mapping):
        raise InputError(
            'regions must be a dict, as in {"a.png": {"left": [x, y, width, height]}}, or a path.'
        )
    if not any(isinstance(entry, Mapping) for entry in given.values()):
        return {EVERY_IMAGE: given}
    return {str(image): entry for image, entry in given.items()}


def _from_table(path: Path) -> dict[str, Any]:
    expected = "columns named x, y, width and height, and perhaps image and name"
    table = read_table(
        path, lambda cells: cells if {*map(header_key, cells)} & {*_BOX[2]} else None, expected
    )
    places = [place for corner in _BOX if (place := table.column(corner)) is not None]
    if len(places) < len(_BOX):
        raise InputError(f"{path} must be a table with {expected}.")
    image = table.column([header for header in IMAGE_HEADERS if header not in ("name", "id", "index")])
    name, by_image = table.column(("roi", "region", "name", "label")), dict[str, Any]()
    fractions = [
        (row, cell) for row in table.rows for at in places if re.search(r"[.,]", cell := row.cells[at])
    ]
    if fractions and all(re.fullmatch(r"[1-9]\d?[.,]\d{3}", cell) for _, cell in fractions):
        row, cell = fractions[0]
        raise table.error(
            row, f"{cell} may be thousands or a fraction. Write it without a thousands separator."
        )
    for row in table.rows:
        if faulty := [row.cells[place] for place in places if not is_number(row.cells[place])]:
            raise table.error(row, f"{faulty[0]!r} is not a number of pixels.")
        image_regions = by_image.setdefault((image is not None and row.cells[image]) or EVERY_IMAGE, {})
        if (key := (name is not None and row.cells[name]) or str(len(image_regions) + 1)) in image_regions:
            raise table.error(row, f"this image has a region named {key} already.")
        image_regions[key] = [number_in(table, row, place) for place in places]
    return by_image


def _region_masks(regions: Any, image: str, shape: tuple[int, ...]) -> Iterator[tuple[str, Pixels]]:
    if isinstance(regions, PhotographAnnotations):
        for annotation in regions.annotations:
            name = f"{annotation.category or 'region'} {annotation.number}"
            yield name, _pixels(regions.pixels([annotation]), name, image, shape)
    elif isinstance(regions, Mapping):
        yield from ((str(name), _pixels(region, str(name), image, shape)) for name, region in regions.items())
    elif is_path(regions):
        values = read_mask(as_path(regions), str(regions)).values
        codes = np.setdiff1d(values, 0).tolist()
        for code in codes:
            yield (
                "region" if len(codes) == 1 else code_name(code),
                _pixels(values == code, str(regions), image, shape),
            )
    else:
        raise InputError(
            f"The regions of {image} must be a dict from names to rectangles, polygons or masks."
        )


def _pixels(region: Any, name: str, image: str, shape: tuple[int, ...]) -> Pixels:
    """Turns a region into a mask.

    A pixel is inside a rectangle or a polygon if its centre is. The image's top left corner is (0, 0).
    """
    what = f"The region {name} of {image}"
    try:
        values = (
            read_mask(as_path(region), str(region)).values != 0 if is_path(region) else np.asarray(region)
        )
        points = values if values.shape == shape or values.dtype == bool else values.astype(float)
    except InputError:
        raise
    except (TypeError, ValueError):
        points = np.zeros(0)
    y, x = (np.arange(side) + 0.5 for side in shape)
    if points.shape == shape:
        return points != 0
    if points.dtype == bool or (points.ndim == 2 and points.shape[1] > 2):
        raise InputError(f"{what} is a mask of shape {points.shape}, but the image has {shape}.")
    if points.shape == (4,) and np.isfinite(points).all() and points[2:].min() > 0:
        left, top, width, height = points
        inside = np.outer((y >= top) & (y < top + height), (x >= left) & (x < left + width))
    elif points.size >= 6 and points.size % 2 == 0 and points.ndim < 3 and np.isfinite(points).all():
        inside = _inside(points.reshape(-1, 2), y, x)
    else:
        raise InputError(f"{what} must be [x, y, width, height], three or more (x, y) points, or a mask.")
    if not inside.any():
        raise InputError(
            f"{what} covers none of its {shape[1]} x {shape[0]} pixels. Give it in pixels, x first."
        )
    return inside


def _inside(points: np.ndarray, y: np.ndarray, x: np.ndarray) -> Pixels:
    """Fills a polygon by the even-odd rule: each edge flips the pixels right of where it crosses a row."""
    start, end = points, np.roll(points, 1, axis=0)
    edge, row = np.nonzero((start[:, 1:] <= y) != (end[:, 1:] <= y))
    (x0, y0), (x1, y1) = start[edge].T, end[edge].T
    flips = np.zeros((len(y), len(x) + 1), bool)
    np.logical_xor.at(flips, (row, np.searchsorted(x, x0 + (y[row] - y0) * (x1 - x0) / (y1 - y0))), True)
    return np.logical_xor.accumulate(flips, axis=1)[:, :-1]
