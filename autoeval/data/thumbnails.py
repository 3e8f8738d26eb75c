"""Small pictures of images and masks, and the few numbers that summarise how a set looks."""

import io
from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from PIL import Image, ImageColor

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
    channels = np.moveaxis(images, 3, 0).copy()  # NumPy is slow along a last axis of 3.
    grey = channels.mean(axis=0)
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
        np.sqrt(channels.std(axis=0).mean(axis=(1, 2))),
        np.log((slope + _FLOOR) / (spread + _FLOOR)),
        np.log((curvature + _FLOOR) / (slope + _FLOOR)),
        np.sqrt(border.std(axis=1) / (spread + _FLOOR)),
        np.tanh(3 * (grey.mean(axis=(1, 2)) - background) / (spread + _FLOOR)),
        foreground.mean(axis=(1, 2)) / (foreground.max(axis=(1, 2)) + _FLOOR),
        *_shape_of(foreground**2 + 1e-9),
    ]
    by_image = np.stack(measures)
    return Appearance(by_image.mean(axis=1).astype(np.float32), by_image.std(axis=1), len(images))


# A measure's place, its smallest visible change, and the words for a fall and for a rise.
_LIGHT, _CONTRAST, _COLOUR, _SHARPNESS = (
    (0, 0.1, "darker", "brighter"),
    (1, 0.35, "lower in contrast", "higher in contrast"),
    (2, 0.07, "less colourful", "more colourful"),
    (3, 0.3, "blurred", "grainier"),
)
_STANDARD_ERRORS = 3


def differences(appearance: Appearance, usual: Appearance) -> list[str]:
    """Names the differences in light and sharpness that are both visible and beyond chance."""
    change = _as_seen(appearance.means) - _as_seen(usual.means)
    error = np.hypot(*(one.deviations / np.sqrt(one.images) for one in (appearance, usual)))

    def words(place: int, smallest: float, lower: str, higher: str) -> list[str]:
        is_clear = abs(change[place]) > max(smallest, _STANDARD_ERRORS * error[place])
        return [higher if change[place] > 0 else lower] * bool(is_clear)

    # Contrast and colour follow the light, so they are named only where that is as usual.
    is_blank = np.exp(appearance.means[1]) < 1.5 * _FLOOR
    return (words(*_LIGHT) or words(*_CONTRAST) + words(*_COLOUR)) + words(*_SHARPNESS) * (not is_blank)


def _as_seen(means: Float[np.ndarray, " measures"]) -> Float[np.ndarray, " measures"]:
    """Takes the light from the whole image, and drops the floor, with which a dark one would seem sharp."""
    spread, slope = np.maximum(np.exp([means[1], means[1] + means[3]]) - _FLOOR, _FLOOR / 4)
    light = means[0] + np.arctanh(np.clip(means[6], -0.995, 0.995)) * spread / 3
    return np.array([light, *means[1:3], np.log(slope / spread), *means[4:]])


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
    return _painted(
        grey, predicted.shape, zip(cycle(LABEL_COLOURS), (predicted == label for label in labels))
    )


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
