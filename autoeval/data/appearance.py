"""Summarises how a set of images looks, as a few numbers and as a strip of thumbnails."""

import io
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image

from autoeval.data.preprocessing import Preprocessing

Pictures = Float[np.ndarray, "n h w c"]

IMAGES_IN_A_STRIP = 6
_LONGEST_SIDE = 64

# About one grey level. It keeps the logarithms finite for an image of one colour.
_FLOOR = 0.004


class Appearance(NamedTuple):
    """Each measure's mean over some `images`, and its standard deviation among them."""

    means: Float[np.ndarray, " measures"]
    deviations: Float[np.ndarray, " measures"]
    images: int


def appearance_of(images: Pictures) -> Appearance:
    """Measures brightness, contrast, colour, sharpness, noise, background and foreground shape.

    Evaluator files store the means, so the measures' definitions must never change.
    """
    grey = images.mean(axis=3)
    spread = grey.std(axis=(1, 2))
    slope, curvature = (
        sum(np.abs(np.diff(grey, order, axis)).mean(axis=(1, 2)) for axis in (1, 2)) for order in (1, 2)
    )
    border = np.concatenate([grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]], axis=1)
    background = np.median(border, axis=1)
    foreground = np.abs(grey - background[:, None, None])
    measures = [
        background,
        np.log(spread + _FLOOR),
        np.sqrt(images.std(axis=3).mean(axis=(1, 2))),
        np.log((slope + _FLOOR) / (spread + _FLOOR)),
        np.log((curvature + _FLOOR) / (slope + _FLOOR)),
        np.sqrt(border.std(axis=1) / (spread + _FLOOR)),
        np.tanh(3 * (grey.mean(axis=(1, 2)) - background) / (spread + _FLOOR)),
        foreground.mean(axis=(1, 2)) / (foreground.max(axis=(1, 2)) + _FLOOR),
        *_shape_of(foreground**2 + 1e-9),
    ]
    by_image = np.stack(measures)
    return Appearance(by_image.mean(axis=1).astype(np.float32), by_image.std(axis=1), len(images))


def _shape_of(weights: Float[np.ndarray, "n h w"]) -> list[Float[np.ndarray, " n"]]:
    """Returns the weights' distance from the centre, their height, their width and their slant."""
    weights = weights / weights.sum(axis=(1, 2), keepdims=True)
    places = np.stack(np.meshgrid(*(np.linspace(-1, 1, side) for side in weights.shape[1:]), indexing="ij"))
    centre = np.einsum("nhw,ahw->an", weights, places)
    scatter = np.einsum("nhw,abhw->abn", weights, places[:, None] * places) - centre[:, None] * centre
    height, width = np.sqrt(np.abs(scatter[0, 0]) + 1e-6), np.sqrt(np.abs(scatter[1, 1]) + 1e-6)
    return [np.hypot(*centre), height, width, np.abs(scatter[0, 1]) / (height * width)]


def strip_of(images: Pictures) -> bytes:
    """Returns the images side by side, as one small JPEG file."""
    _, height, width, channels = images.shape
    scale = min(1, _LONGEST_SIDE / max(height, width))
    small = Preprocessing(max(1, round(height * scale)), max(1, round(width * scale)), channels)(images)
    pixels = np.rint(255 * np.hstack(list(small))).astype(np.uint8)
    file = io.BytesIO()
    picture = Image.fromarray(pixels if channels == 3 else pixels[..., 0])
    picture.save(file, "JPEG", quality=90, subsampling=0, optimize=True)
    return file.getvalue()
