"""The Pillow and SciPy sides, and the script of random choices by which every peer draws our images."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Bool, Float, Int, Shaped, UInt8
from PIL import Image, ImageEnhance, ImageOps

from experiments.speed.timing import Work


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
        columns = (
            column[number].tolist() for column in (self.chosen, self.crops, self.magnitudes, self.moves)
        )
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


DrawSet = Callable[[list[Order]], UInt8[np.ndarray, "size h w 3"]]


def loop_work(script: Script, draw_set: DrawSet, numbers: range, compared: int) -> Work:
    own, first = ([script.orders(number) for number in part] for part in (numbers, range(compared)))

    def run() -> None:
        for orders in own:
            draw_set(orders)

    return Work(sum(map(len, own)), run, lambda: np.stack([draw_set(orders) for orders in first]))


def _translate(picture: Image.Image, move: tuple[int, int]) -> Image.Image:
    right, down = move
    return picture.crop((-right, -down, picture.width - right, picture.height - down))


_OPS: dict[str, Callable[[Image.Image, Any], Image.Image]] = {
    "autocontrast": lambda picture, share: Image.blend(picture, ImageOps.autocontrast(picture), share),
    "rotation": lambda picture, degrees: picture.rotate(degrees, Image.Resampling.BILINEAR),
    "colour": lambda picture, factor: ImageEnhance.Color(picture).enhance(factor),
    "brightness": lambda picture, factor: ImageEnhance.Brightness(picture).enhance(factor),
    "sharpness": lambda picture, factor: ImageEnhance.Sharpness(picture).enhance(factor),
    "translation": _translate,
}


def set_drawer(script: Script) -> DrawSet:
    pictures, masks, photographs = (
        [Image.fromarray(array) for array in arrays]
        for arrays in (script.images, script.masks[..., 0], script.photographs)
    )
    width, height = pictures[0].size

    def draw_set(orders: list[Order]) -> np.ndarray:
        drawn = []
        for image, photograph, top, left, steps in orders:
            picture = photographs[photograph].crop((left, top, left + width, top + height))
            picture.paste(pictures[image], mask=masks[image])
            for name, magnitude in steps:
                picture = _OPS[name](picture, magnitude)
            drawn.append(picture.tobytes())
        return np.frombuffer(b"".join(drawn), np.uint8).reshape(-1, height, width, 3)

    return draw_set


def images(path: Path, numbers: range, compared: int) -> Work:
    script = Script.read(path)
    return loop_work(script, set_drawer(script), numbers, compared)


Gaussian = tuple[Float[np.ndarray, " d"], Float[np.ndarray, "d d"]]


def gaussian(features: Float[np.ndarray, "n d"]) -> Gaussian:
    return features.mean(axis=0, dtype=np.float64), np.cov(features, rowvar=False)


def distance_between(a: Gaussian, b: Gaussian) -> float:
    root = scipy.linalg.sqrtm(a[1] @ b[1]).real
    return float(np.sum((a[0] - b[0]) ** 2) + np.trace(a[1]) + np.trace(b[1]) - 2 * np.trace(root))


def distance_work(
    against: Callable[[np.ndarray], Callable[[np.ndarray], float]], images: int, width: int
) -> Work:
    """Two sets of correlated features after a ReLU. The work of `against`, on the first, is not timed."""
    rng = np.random.default_rng(0)
    mixing = (
        rng.standard_normal((width, width), np.float32)
        / np.sqrt(np.arange(1, width + 1, dtype=np.float32))[:, None]
    )
    a, b = (
        np.maximum(rng.standard_normal((images, width), np.float32) @ mixing + shift, 0) for shift in (0, 0.5)
    )
    run = partial(against(a), b)
    return Work(1, run, run)


def distance(images: int, width: int) -> Work:
    def against(training: np.ndarray) -> Callable[[np.ndarray], float]:
        reference = gaussian(training)
        return lambda features: distance_between(reference, gaussian(features))

    return distance_work(against, images, width)
