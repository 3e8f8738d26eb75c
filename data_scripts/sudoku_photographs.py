"""Printed digits, cut from Wicht and Hennebert's photographs of newspaper Sudokus."""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

import numpy as np
from jaxtyping import Float
from PIL import Image

from data_scripts.conversion import decode, random_subset, resize, save_digits, stack
from data_scripts.repositories import Repository, read_repository
from data_scripts.sources import Sources

WICHT = Repository(
    "wichtounet/sudoku_dataset",
    "0db6de036b80b4e8e4574abe6e15026331bd5c2c",
    r"outlines_sorted\.csv|images/image\d+\.(dat|jpg)",
    "1bb1dd192be0798a1b91cef59e06be3c061b496e9a34b6a07d230e17fc503d6d",
)
_MISFITTING_OUTLINES = {1024, 1031, 1036, 1038, 1039, 1040, 1041, 1043, 1083}
_CELL_SIDE = 64
_GRID_SIDE = 9 * _CELL_SIDE


def build_sudoku_wicht(sources: Sources, out: Path) -> None:
    cells = random_subset(list(_filled_cells(read_repository(sources, WICHT))))
    pictures, labels, photographs = zip(*cells, strict=True)
    save_digits(out / "digits" / "sudoku_wicht.npz", stack(pictures), labels, groups=photographs)


def _filled_cells(files: Mapping[str, bytes]) -> Iterator[tuple[Image.Image, int, int]]:
    """Each cell's picture, its digit, and the number of its photograph."""
    _header, *outlines = csv.reader(files["outlines_sorted.csv"].decode().splitlines())
    for name, *corners in outlines:
        path = PurePosixPath(name)
        number = int(path.stem.removeprefix("image"))
        if number in _MISFITTING_OUTLINES:
            continue
        grid = _rectified(decode(files[str(path)], "RGB"), np.array(corners, float).reshape(4, 2))
        # Two lines on the camera come before the puzzle, where 0 is an empty cell.
        puzzle = np.loadtxt(files[str(path.with_suffix(".dat"))].splitlines()[2:], int)
        for row, column in np.argwhere(puzzle).tolist():
            left, top = column * _CELL_SIDE, row * _CELL_SIDE
            cell = grid.crop((left, top, left + _CELL_SIDE, top + _CELL_SIDE))
            yield resize(cell), puzzle[row, column], number


def _rectified(photograph: Image.Image, corners: Float[np.ndarray, "4 2"]) -> Image.Image:
    """The grid as a square. `corners` are x and y, clockwise from the top left."""
    square = [(0, 0), (_GRID_SIDE, 0), (_GRID_SIDE, _GRID_SIDE), (0, _GRID_SIDE)]
    # Pillow wants the eight coefficients of the homography from the square to the photograph.
    equations = []
    for (x, y), (u, v) in zip(square, corners, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    coefficients = np.linalg.solve(equations, corners.ravel()).tolist()
    return photograph.transform(
        (_GRID_SIDE, _GRID_SIDE), Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BICUBIC
    )
