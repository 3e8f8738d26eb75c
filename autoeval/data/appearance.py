"""How images look, in a few numbers and as small pictures."""

import io

import numpy as np
from jaxtyping import Float
from PIL import Image

from autoeval.data.preprocessing import Preprocessing

Pictures = Float[np.ndarray, "n h w c"]

IMAGES_IN_A_STRIP = 6
_LONGEST_SIDE = 64

# About a grey level: it keeps the logarithms of a flat image finite.
_FLOOR = 0.004


def appearance_of(images: Pictures) -> Float[np.ndarray, " measures"]:
    """Light, contrast, colour, sharpness, grain, ground and the subject's shape, each as a mean over images.

    Evaluator files store these, so they never change.
    """
    grey = images.mean(axis=3)
    spread = grey.std(axis=(1, 2))
    slope, curvature = (
        sum(np.abs(np.diff(grey, order, axis)).mean(axis=(1, 2)) for axis in (1, 2)) for order in (1, 2)
    )
    border = np.concatenate([grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]], axis=1)
    ground = np.median(border, axis=1)
    subject = np.abs(grey - ground[:, None, None])
    measures = [
        ground,
        np.log(spread + _FLOOR),
        np.sqrt(images.std(axis=3).mean(axis=(1, 2))),
        np.log((slope + _FLOOR) / (spread + _FLOOR)),
        np.log((curvature + _FLOOR) / (slope + _FLOOR)),
        np.sqrt(border.std(axis=1) / (spread + _FLOOR)),
        np.tanh(3 * (grey.mean(axis=(1, 2)) - ground) / (spread + _FLOOR)),
        subject.mean(axis=(1, 2)) / (subject.max(axis=(1, 2)) + _FLOOR),
        *_shape_of(subject**2 + 1e-9),
    ]
    return np.stack(measures).mean(axis=1).astype(np.float32)


def _shape_of(weights: Float[np.ndarray, "n h w"]) -> list[Float[np.ndarray, " n"]]:
    """How far the weight lies from the middle, how tall and wide it is, and how it leans."""
    weights = weights / weights.sum(axis=(1, 2), keepdims=True)
    places = np.stack(np.meshgrid(*(np.linspace(-1, 1, side) for side in weights.shape[1:]), indexing="ij"))
    centre = np.einsum("nhw,ahw->an", weights, places)
    scatter = np.einsum("nhw,abhw->abn", weights, places[:, None] * places) - centre[:, None] * centre
    height, width = np.sqrt(np.abs(scatter[0, 0]) + 1e-6), np.sqrt(np.abs(scatter[1, 1]) + 1e-6)
    return [np.hypot(*centre), height, width, np.abs(scatter[0, 1]) / (height * width)]


def strip_of(images: Pictures) -> bytes:
    """The images side by side, as one small JPEG file."""
    _, height, width, channels = images.shape
    scale = min(1, _LONGEST_SIDE / max(height, width))
    small = Preprocessing(max(1, round(height * scale)), max(1, round(width * scale)), channels)(images)
    pixels = np.rint(255 * np.hstack(list(small))).astype(np.uint8)
    file = io.BytesIO()
    picture = Image.fromarray(pixels if channels == 3 else pixels[..., 0])
    picture.save(file, "JPEG", quality=90, subsampling=0, optimize=True)
    return file.getvalue()
