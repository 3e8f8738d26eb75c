"""Converts images exactly as timm and Transformers do: with Pillow's filters, in bytes, to whole pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from autoeval.data.images import Images, Pixels, to_float
from autoeval.data.preprocessing import Preprocessing


@dataclass(frozen=True, kw_only=True)
class PillowPreprocessing(Preprocessing):
    """Resizes to `height` x `width`, of which the model sees only the centre.

    The margin is cut off in `model_input`, at the last moment. Converting an image a second time therefore
    changes nothing, as with any `Preprocessing`.

    Attributes:
        interpolation: The name of one of Pillow's filters, such as "bicubic".
        rounds_to_even: How the crop divides an odd margin. torchvision rounds, and Transformers floors.
    """

    interpolation: str
    crop_height: int
    crop_width: int
    rounds_to_even: bool

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self.crop_height, self.crop_width, self.channels

    def model_input(self, images: Pixels) -> Pixels:
        top, left = self._margins(self.height, self.width)
        return images[:, top : top + self.crop_height, left : left + self.crop_width]

    def sparse(self) -> Preprocessing:
        return self

    def _convert(self, images: Images) -> Float[np.ndarray, "n height width c"]:
        pixels = images if images.dtype == np.uint8 else np.rint(255 * images).astype(np.uint8)
        # Only Pillow gives Pillow's pixels, and it takes one image at a time.
        return to_float(np.stack(list(map(self._resized, pixels))))

    def _resized(self, pixels: UInt8[np.ndarray, "h w c"]) -> UInt8[np.ndarray, "height width c"]:
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        picture = picture.convert("L") if self.channels == 1 else picture
        height, width = self.height, self.width
        if self.aspect == "crop":
            height = max(height, self.width * picture.height // picture.width)
            width = max(width, self.height * picture.width // picture.height)
        picture = picture.resize((width, height), Image.Resampling[self.interpolation.upper()])
        top, left = np.subtract(self._margins(height, width), self._margins(self.height, self.width))
        return np.atleast_3d(np.asarray(picture))[top : top + self.height, left : left + self.width]

    def _margins(self, height: int, width: int) -> tuple[int, int]:
        """The rows above the crop, and the columns to its left, in an image of this size."""
        whole = round if self.rounds_to_even else int
        return whole((height - self.crop_height) / 2), whole((width - self.crop_width) / 2)


def stored_preprocessing(stored: dict[str, Any]) -> Preprocessing:
    """The inverse of `Preprocessing.to_dict`."""
    return (PillowPreprocessing if "interpolation" in stored else Preprocessing)(**stored)
