"""Paints masks over their images: one label's right and wrong pixels, or the whole prediction."""

import io
from collections.abc import Iterable, Sequence
from itertools import cycle

import numpy as np
from jaxtyping import Bool, Float, Int
from PIL import Image, ImageColor

# From Okabe and Ito's palette. The colours differ in lightness too, and stand out on a grey image.
COLOURS = {"True positive": "#f0e442", "False positive": "#d55e00", "False negative": "#56b4e9"}

LABEL_COLOURS = ("#f0e442", "#56b4e9", "#d55e00", "#009e73", "#cc79a7", "#0072b2", "#e69f00")

_SIDE = 400
_BACKGROUND_GREY = 70

# A shrunken pixel is painted in full once this share of it is covered, so that thin errors still show.
_LEAST_COVER = 0.25


def correctness_picture(
    predicted: Int[np.ndarray, "h w"], annotated: Int[np.ndarray, "h w"], image: Image.Image | None
) -> bytes:
    """Paints one label's true positives, false positives and false negatives, as a JPEG file.

    Both masks have 1 for the label. `annotated` has 2 for ignored pixels, which stay unpainted.
    """
    layers = ((predicted == guess) & (annotated == truth) for guess, truth in [(1, 1), (1, 0), (0, 1)])
    return _painted(image, annotated.shape, zip(COLOURS.values(), layers, strict=True))


def prediction_picture(
    image: Float[np.ndarray, "h w c"], predicted: Int[np.ndarray, "h w"], labels: Sequence[int]
) -> bytes:
    grey = Image.fromarray(np.rint(255 * image.mean(axis=2)).astype(np.uint8))
    return _painted(grey, predicted.shape, zip(cycle(LABEL_COLOURS), (predicted == each for each in labels)))


def _painted(
    image: Image.Image | None, shape: tuple[int, ...], layers: Iterable[tuple[str, Bool[np.ndarray, "h w"]]]
) -> bytes:
    height, width = shape
    scale = _SIDE / max(height, width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    background = Image.new("L", size, _BACKGROUND_GREY) if image is None else image.convert("L").resize(size)
    picture = background.convert("RGB")
    for colour, pixels in layers:
        layer = Image.fromarray(np.uint8(255) * pixels)
        cover = layer.resize(size, Image.Resampling.BOX).point(lambda v: min(255, round(v / _LEAST_COVER)))
        picture.paste(ImageColor.getrgb(colour), mask=cover)
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=80, subsampling=0)
    return file.getvalue()
