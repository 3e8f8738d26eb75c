"""A picture of one label's right and wrong pixels."""

import io

import numpy as np
from jaxtyping import Int
from PIL import Image, ImageColor

# Okabe and Ito's. They differ in lightness too, and none is grey like the image below them.
COLOURS = {"True positive": "#f0e442", "False positive": "#d55e00", "False negative": "#56b4e9"}

_SIDE = 400
_GROUND = 70

# A pixel of the picture is painted in full once this share of it has the outcome, so thin errors still show.
_LEAST_COVER = 0.25


def correctness_picture(
    predicted: Int[np.ndarray, "h w"], annotated: Int[np.ndarray, "h w"], image: Image.Image | None
) -> bytes:
    """The masks have 1 for the label. What the annotation marks 2 is ignored, and stays unpainted."""
    height, width = annotated.shape
    scale = _SIDE / max(height, width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    ground = Image.new("L", size, _GROUND) if image is None else image.convert("L").resize(size)
    picture = ground.convert("RGB")
    for colour, (claimed, marked) in zip(COLOURS.values(), [(1, 1), (1, 0), (0, 1)], strict=True):
        layer = Image.fromarray(np.uint8(255) * ((predicted == claimed) & (annotated == marked)))
        cover = layer.resize(size, Image.Resampling.BOX).point(lambda v: min(255, round(v / _LEAST_COVER)))
        picture.paste(ImageColor.getrgb(colour), mask=cover)
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=80, subsampling=0)
    return file.getvalue()
