"""Reads the image classification data sets of WILDS, in their official splits."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from autoeval.core.errors import InputError, listed, one_line
from autoeval.io.sources import FileImages

Frame = Any  # A pandas `DataFrame` of text.

# Camelyon17's table divides every hospital's patches into 0 and 1. Two hospitals are then held out whole.
_CAMELYON_SPLITS, _CAMELYON_HOSPITALS = {"0": "train", "1": "id_val"}, {"1": "val", "2": "test"}

# The first years of FMoW's out-of-distribution validation and test images.
_FMOW_VALIDATION_YEAR, _FMOW_TEST_YEAR = 2013, 2016
_FMOW_CLASSES = """
    airport airport_hangar airport_terminal amusement_park aquaculture archaeological_site barn
    border_checkpoint burial_site car_dealership construction_site crop_field dam debris_or_rubble
    educational_institution electric_substation factory_or_powerplant fire_station flooded_road fountain
    gas_station golf_course ground_transportation_station helipad hospital impoverished_settlement interchange
    lake_or_pond lighthouse military_facility multi-unit_residential nuclear_powerplant office_building
    oil_or_gas_facility park parking_lot_or_garage place_of_worship police_station port prison race_track
    railway_bridge recreational_facility road_bridge runway shipyard shopping_mall single-unit_residential
    smokestack solar_farm space_facility stadium storage_tank surface_mine swimming_pool toll_booth tower
    tunnel_opening waste_disposal water_treatment_facility wind_farm zoo
"""


class _Columns(NamedTuple):
    """Each row's image file, class number and split. A row that no split has may have any other value."""

    files: Any
    labels: Any
    splits: Any


def _camelyon17(rows: Frame) -> _Columns:
    slide = "patient_" + rows.patient + "_node_" + rows.node
    files = "patches/" + slide + "/patch_" + slide + "_x_" + rows.x_coord + "_y_" + rows.y_coord + ".png"
    held_out = rows.center.map(_CAMELYON_HOSPITALS)
    return _Columns(files, rows.tumor, held_out.where(held_out.notna(), rows.split.map(_CAMELYON_SPLITS)))


def _fmow(rows: Frame) -> _Columns:
    year = rows.timestamp.str[:4].astype(int)  # The times are in UTC.
    shifted = np.where(year < _FMOW_TEST_YEAR, "val", "test")
    splits = np.where(
        year < _FMOW_VALIDATION_YEAR, "id_" + rows.split, rows.split.where(rows.split == shifted, "")
    )
    numbers = {name: number for number, name in enumerate(_FMOW_CLASSES.split())}
    return _Columns("images/rgb_img_" + rows.index.astype(str) + ".png", rows.category.map(numbers), splits)


def _iwildcam(rows: Frame) -> _Columns:
    return _Columns("train/" + rows.filename, rows.y, rows.split)


def _rxrx1(rows: Frame) -> _Columns:
    files = "images/" + rows.experiment + "/Plate" + rows.plate + "/" + rows.well + "_s" + rows.site + ".png"
    is_second_site = (rows.dataset == "train") & (rows.site == "2")
    return _Columns(files, rows.sirna_id, rows.dataset.mask(is_second_site, "id_test"))


class _Layout(NamedTuple):
    """A data set is recognised by the `columns` of its `table`. The first of its `splits` is the seed set."""

    name: str
    table: str
    columns: str
    read: Callable[[Frame], _Columns]
    splits: tuple[str, ...]


_ALL_SPLITS = ("id_val", "id_test", "val", "test")
_LAYOUTS = (
    _Layout(
        "camelyon17",
        "metadata.csv",
        "patient node x_coord y_coord tumor center split",
        _camelyon17,
        ("id_val", "val", "test"),
    ),
    _Layout("fmow", "rgb_metadata.csv", "split timestamp category", _fmow, _ALL_SPLITS),
    _Layout("iwildcam", "metadata.csv", "split filename y location_remapped", _iwildcam, _ALL_SPLITS),
    # It has no in-distribution validation split.
    _Layout("rxrx1", "metadata.csv", "dataset experiment plate well site sirna_id", _rxrx1, _ALL_SPLITS[1:]),
)

WildsSplit = tuple[FileImages, Int[np.ndarray, " n"]]


def is_wilds(folder: Path) -> bool:
    return any(folder.glob("RELEASE_v*.txt"))


def read_wilds(folder: Path) -> tuple[str, dict[str, WildsSplit]]:
    """Returns the data set's name and its evaluation splits, of which the first is in distribution."""
    import pandas  # slow to import

    for layout in _LAYOUTS:
        if (table := folder / layout.table).is_file():
            try:
                if set(layout.columns.split()) <= set(pandas.read_csv(table, nrows=0).columns):
                    rows = pandas.read_csv(table, usecols=layout.columns.split(), dtype=str, na_filter=False)
                    columns = _Columns(*map(np.asarray, layout.read(rows)))
                    return layout.name, {name: _split(folder, table, columns, name) for name in layout.splits}
            except InputError:
                raise
            except ValueError as error:
                raise InputError(f"{table} is not as WILDS ships it: {one_line(error)}") from error
    raise InputError(
        f"{folder} is a WILDS data set that cannot be read. These image classification sets can, as WILDS "
        f"2.0 ships them: {listed([layout.name for layout in _LAYOUTS])}."
    )


def _split(folder: Path, table: Path, columns: _Columns, name: str) -> WildsSplit:
    chosen = columns.splits == name
    files, labels = columns.files[chosen].tolist(), columns.labels[chosen].astype(float)
    if not files:
        raise InputError(f"{table} has no image of the split {name}.")
    if not (labels >= 0).all():
        raise InputError(f"{table} gives {files[np.argmin(labels >= 0)]} none of the data set's classes.")
    if not (folder / files[0]).is_file():
        raise InputError(f"{table} lists {files[0]}, which {folder} lacks. Unpack the whole data set.")
    return FileImages(folder, files), labels.astype(np.int64)
