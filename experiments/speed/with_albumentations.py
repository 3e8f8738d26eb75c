"""albumentations' functions on uint8, without the cost of `Compose`, and with one thread a process."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from experiments.speed.peers import Order, Script, loop_work
from experiments.speed.timing import Work

# Or else its import asks a server for the newest version.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import cv2
from albumentations.augmentations.geometric import functional as geometry
from albumentations.augmentations.pixel import functional as pixel

_UNCHANGED = np.pad(np.ones((1, 1), np.float32), 1)
_DETAIL = _UNCHANGED - (1 + 4 * _UNCHANGED) / 13


def _warp(image: np.ndarray, matrix: np.ndarray, interpolation: int) -> np.ndarray:
    size = image.shape[1::-1]
    return geometry.warp_affine_with_value_extension(
        image, matrix, size, interpolation, cv2.BORDER_CONSTANT, 0
    )


def _rotate(image: np.ndarray, degrees: float) -> np.ndarray:
    centre = (image.shape[1] - 1) / 2, (image.shape[0] - 1) / 2
    return _warp(image, cv2.getRotationMatrix2D(centre, degrees, 1), cv2.INTER_LINEAR)


def _autocontrast(image: np.ndarray, share: float) -> np.ndarray:
    return cv2.addWeighted(image, 1 - share, pixel.auto_contrast(image, 0, None, "pil"), share, 0)


_OPS: dict[str, Callable[[np.ndarray, Any], np.ndarray]] = {
    "autocontrast": _autocontrast,
    "rotation": _rotate,
    "colour": pixel.adjust_saturation_torchvision,
    "brightness": pixel.adjust_brightness_torchvision,
    "sharpness": lambda image, factor: pixel.convolve(image, _UNCHANGED + (factor - 1) * _DETAIL),
    "translation": lambda image, move: _warp(
        image, np.array([[1.0, 0, move[0]], [0, 1, move[1]]]), cv2.INTER_NEAREST
    ),
}


def images(path: Path, numbers: range, compared: int) -> Work:
    cv2.setNumThreads(1)
    script = Script.read(path)
    masks, (height, width) = script.masks.astype(np.uint8), script.images.shape[1:3]

    def draw_set(orders: list[Order]) -> np.ndarray:
        drawn = np.empty((len(orders), height, width, 3), np.uint8)
        for place, (index, photograph, top, left, steps) in enumerate(orders):
            crop = script.photographs[photograph, top : top + height, left : left + width].copy()
            image = cv2.copyTo(script.images[index], masks[index], crop)
            for name, magnitude in steps:
                image = _OPS[name](image, magnitude)
            drawn[place] = image
        return drawn

    return loop_work(script, draw_set, numbers, compared)
