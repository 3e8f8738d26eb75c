"""Faults of a camera or a pipeline, to plant in part of a target. They are Pillow's, and not the engine's."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from experiments.datasets import Images, to_float

Fault = Callable[[Image.Image, np.random.Generator], Image.Image]


def _dark(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageEnhance.Brightness(picture).enhance(rng.uniform(0.1, 0.25))


def _overexposed(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    gain = rng.uniform(1.5, 2.5)
    return picture.point(lambda value: min(255, round(90 + gain * value)))


def _blurred(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    return picture.filter(ImageFilter.GaussianBlur(rng.uniform(0.18, 0.32) * picture.width**0.55))


def _dark_and_blurred(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageEnhance.Brightness(_blurred(picture, rng)).enhance(rng.uniform(0.25, 0.45))


def _noisy(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    pixels = np.asarray(picture)
    return Image.fromarray(rng.normal(pixels, rng.uniform(25, 50)).clip(0, 255).astype(np.uint8))


def _compressed(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(3, 9)))
    return Image.open(file)


def _covered(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A leaf or a finger lies over part of the lens."""
    corner = rng.uniform(0, 0.4, 2) * picture.width
    colour = tuple(rng.integers(40, 110, 3).tolist())
    ImageDraw.Draw(picture).ellipse([*corner, *(corner + 0.6 * picture.width)], colour)
    return picture


def _turned(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    return picture.transpose(Image.Transpose.ROTATE_90)


FAULTS: dict[str, Fault] = {
    "dark": _dark,
    "overexposed": _overexposed,
    "blurred": _blurred,
    "dark and blurred": _dark_and_blurred,
    "noisy": _noisy,
    "compressed": _compressed,
    "covered": _covered,
    "turned": _turned,
}


def with_fault(name: str, images: Images, seed: int) -> Images:
    """Takes square colour images in 0..1. Each gets the fault at a strength of its own."""
    rng, as_bytes = np.random.default_rng([seed, *name.encode()]), np.rint(255 * images).astype(np.uint8)
    return to_float(np.array([FAULTS[name](Image.fromarray(image), rng) for image in as_bytes]))
