"""A Pillow loop, with every image decoded beforehand."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from experiments.speed.peers.loop import DrawSet, loop_work
from experiments.speed.script import Order, Script
from experiments.speed.timing import Work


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
        [Image.fromarray(each) for each in arrays]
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
