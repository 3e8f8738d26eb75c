"""The `paper` recipe's random choices, written out so that every peer draws the same images as we do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt8


class Order(NamedTuple):
    """One image. A step is an op's name and its magnitude; a translation's is pixels right and down."""

    seed_image: int
    photograph: int
    top: int
    left: int
    steps: list[tuple[str, Any]]


@dataclass(frozen=True)
class Script:
    images: UInt8[np.ndarray, "n h w 3"]
    labels: Int[np.ndarray, " n"]
    masks: Bool[np.ndarray, "n h w 1"]
    photographs: UInt8[np.ndarray, "photographs big_h big_w 3"]
    names: Shaped[np.ndarray, " ops"]
    steps: Int[np.ndarray, "sets slots"]
    chosen: Int[np.ndarray, "sets size"]
    crops: Int[np.ndarray, "sets size 3"]
    magnitudes: Float[np.ndarray, "sets size slots"]
    moves: Int[np.ndarray, "sets size slots 2"]

    @staticmethod
    def read(path: Path) -> "Script":
        with np.load(path) as arrays:
            return Script(**arrays)

    def orders(self, number: int) -> list[Order]:
        """As Python values, which a loop reads fastest."""
        names = self.names[self.steps[number]].tolist()
        columns = (each[number].tolist() for each in (self.chosen, self.crops, self.magnitudes, self.moves))
        return [
            Order(
                image,
                photograph,
                top,
                left,
                [
                    (n, move if n == "translation" else size)
                    for n, size, move in zip(names, sizes, moves, strict=True)
                ],
            )
            for image, (photograph, top, left), sizes, moves in zip(*columns, strict=True)
        ]
