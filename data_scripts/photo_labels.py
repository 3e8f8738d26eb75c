"""Lists a domain's photographs with their classes, from the paths or from the publisher's table."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from data_scripts.collection_folders import Picture, Read
from data_scripts.photo_repositories import BCCD, BCCD_TYPES, ELPV, WHITE_CELLS
from data_scripts.repositories import Repository

# The fifth type, basophils, has too few pictures.
_CELL_TYPES = {"1": "neutrophil", "2": "lymphocyte", "3": "monocyte", "4": "eosinophil"}
_SMEAR_WIDTH, _SMEAR_HEIGHT = 640, 480
_CELL_SIDE = 320


@dataclass(frozen=True)
class ByPath:
    """Lists the files whose paths start as `pattern` does. Its group is the publisher's class.

    If `classes` is given, it maps the publisher's classes to ours, and the others are left out.
    """

    repository: Repository
    pattern: str
    classes: Mapping[str, str] | None = None

    def __call__(self, read: Read) -> Iterator[Picture]:
        for path, content in read(self.repository).items():
            if match := re.match(self.pattern, path):
                published, stem = match[1], PurePosixPath(path).stem
                if self.classes is None:
                    yield Picture(published, stem, content)
                elif published in self.classes:
                    # Classes that we merge may have files of the same name.
                    yield Picture(self.classes[published], f"{published}-{stem}", content)


def white_cells(part: int, read: Read) -> Iterator[Picture]:
    """Lists the cells of one of Zheng and others' two data sets."""
    files = read(WHITE_CELLS)
    for number, kind in _rows(files[f"Class Labels of Dataset {part}.csv"]):
        if kind in _CELL_TYPES:
            stem = number.zfill(3)
            yield Picture(_CELL_TYPES[kind], stem, files[f"Dataset {part}/{stem}.bmp"])


def smear_cells(read: Read) -> Iterator[Picture]:
    """Lists a square around the white cell of each of BCCD's smears that has one box and one type."""
    files, squares = read(BCCD), defaultdict(list)
    for name, kind, *edges in _rows(files["test.csv"]):
        if kind == "WBC":
            squares[name].append(_square_around(*map(int, edges)))
    for _, number, kind in _rows(read(BCCD_TYPES)["labels.csv"]):
        stem, label = f"BloodImage_{number.zfill(5)}", kind.lower()
        if label in _CELL_TYPES.values() and len(found := squares[f"{stem}.jpg"]) == 1:
            yield Picture(label, stem, files[f"BCCD/JPEGImages/{stem}.jpg"], found[0])


def solar_cells(wafer: str, read: Read) -> Iterator[Picture]:
    """Lists the cells of one kind of wafer. The table gives each one's probability of a defect."""
    files, folder = read(ELPV), "src/elpv_dataset/data"
    for path, probability, kind in map(str.split, files[f"{folder}/labels.csv"].decode().splitlines()):
        if kind == wafer:
            label = "defective" if float(probability) > 0.5 else "functional"
            yield Picture(label, PurePosixPath(path).stem, files[f"{folder}/{path}"])


def _rows(table: bytes) -> Iterator[list[str]]:
    """Reads the rows under a CSV file's header."""
    return csv.reader(table.decode().splitlines()[1:])


def _square_around(left: int, right: int, top: int, bottom: int) -> tuple[int, int, int, int]:
    """Centres a square on the box, and moves it inside the smear where needed."""
    x = min(max((left + right - _CELL_SIDE) // 2, 0), _SMEAR_WIDTH - _CELL_SIDE)
    y = min(max((top + bottom - _CELL_SIDE) // 2, 0), _SMEAR_HEIGHT - _CELL_SIDE)
    return x, y, x + _CELL_SIDE, y + _CELL_SIDE
