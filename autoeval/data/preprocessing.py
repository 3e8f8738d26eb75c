"""Converts images and masks to a model's format, in the same way for training, seed and target images."""

from dataclasses import asdict, dataclass, replace
from functools import lru_cache, reduce
from typing import Any, get_args

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from PIL import Image

from autoeval.core.arrays import namespace
from autoeval.core.defaults import Aspect
from autoeval.core.errors import InputError, check_int
from autoeval.data.images import Images, Indices, Pixels, as_array, as_bytes, joined, to_float

# ITU-R 601-2, as in Pillow.
LUMA = np.array([0.299, 0.587, 0.114], np.float32)

# Converting in blocks bounds the size of the float32 intermediates.
_BLOCK_VALUES = 2**22


@dataclass(frozen=True)
class Preprocessing:
    """Antialiased bilinear resizing. `crop` keeps the centre, and `pad` adds black on both sides.

    `bit_depth` is for the readers of files: it says how many bits of a 16-bit file are in use.
    """

    height: int
    width: int
    channels: int
    aspect: Aspect = "stretch"
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "bit_depth", checked_bit_depth(self.bit_depth))
        if self.aspect not in get_args(Aspect):
            raise InputError(f"aspect must be stretch, crop or pad; got {self.aspect!r}.")

    def to_dict(self) -> dict[str, Any]:
        """The stored form. It has a bit depth only if one was given."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """The shape of what `model_input` returns for one image."""
        return self.shape

    def model_input(self, images: Pixels) -> Pixels:
        """Returns the part of converted images that the model sees."""
        return images

    def of_crops(self, images: Images) -> Images:
        """Converts images that are cropped for a model already, so that `model_input` keeps all of them."""
        return self(images)

    def sparse(self) -> "Preprocessing":
        """The same conversion up to rounding, and many times faster on photographs.

        A seed set does without it, since a stored meta-set has the hash of its exact pixels.
        """
        return _SparsePreprocessing(**asdict(self))

    def __call__(self, images: Images, rows: Indices | None = None) -> Images:
        """Converts all images, or those in `rows`. They become float32 if resized or turned grey."""
        count = len(images if rows is None else rows)
        if images.shape[1:3] != self.shape[:2] or images.shape[3] > self.channels:
            step = max(1, _BLOCK_VALUES // images[0].size)
            parts = (slice(start, start + step) for start in range(0, count, step))
            blocks = (self._convert(images[part if rows is None else rows[part]]) for part in parts)
            shape = count, self.height, self.width, min(images.shape[3], self.channels)
            images = joined(blocks, shape, np.float32)
        elif rows is not None:
            images = images[rows]
        return np.broadcast_to(images, (count, *self.shape))

    def _convert(self, images: Images) -> Float[np.ndarray, "n height width c"]:
        images = to_float(images)
        if images.shape[3] > self.channels:
            images = images @ LUMA[:, None]
        height, width = images.shape[1:3]
        down, across = self.height / height, self.width / width
        if self.aspect != "stretch":
            down = across = max(down, across) if self.aspect == "crop" else min(down, across)
        return self._resize(images, down, across).clip(0, 1)

    def _resize(self, images: Images, down: float, across: float) -> Float[np.ndarray, "n height width c"]:
        rows = _weights(images.shape[1], self.height, down)
        columns = _weights(images.shape[2], self.width, across)
        return np.einsum("ih,nhwc,jw->nijc", rows, images, columns, optimize=True)


class _SparsePreprocessing(Preprocessing):
    def _resize(self, images: Images, down: float, across: float) -> Float[np.ndarray, "n height width c"]:
        for axis, size, scale in ((1, self.height, down), (2, self.width, across)):
            lines = _move_axis(images, axis, 0)
            resized = _sparse_weights(len(lines), size, scale) @ lines.reshape(len(lines), -1)
            images = _move_axis(resized.reshape(size, *lines.shape[1:]), 0, axis)
        return images


def _move_axis(images: np.ndarray, source: int, destination: int) -> np.ndarray:
    """Copies each pixel as one value, which is twice as fast as copying its channels."""
    pixels = np.ascontiguousarray(images).view(f"V{images.shape[3] * images.itemsize}")
    return np.ascontiguousarray(np.moveaxis(pixels, source, destination)).view(images.dtype)


def checked_bit_depth(bit_depth: Any) -> int | None:
    return None if bit_depth is None else check_int("bit_depth", bit_depth, 8, 16)


@lru_cache(maxsize=64)
def _weights(source: int, target: int, scale: float) -> Float[np.ndarray, "target source"]:
    """Returns the resizing matrix: a triangle filter, widened when shrinking so that every pixel counts."""
    centres = (np.arange(target) + 0.5 - target / 2) / scale + source / 2
    distances = np.abs(np.arange(source) + 0.5 - centres[:, None])
    inside = (centres >= 0) & (centres <= source)
    weights = np.maximum(0, 1 - distances * min(scale, 1)) * inside[:, None]
    return (weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)).astype(np.float32)


@lru_cache(maxsize=1024)
def _sparse_weights(source: int, target: int, scale: float) -> Any:
    from scipy.sparse import csr_array  # slow to import

    return csr_array(_weights(source, target, scale))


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

    def of_crops(self, images: Images) -> Images:
        crops = replace(self, height=self.crop_height, width=self.crop_width)(images)
        top, left = self._margins(self.height, self.width)
        bottom, right = self.height - self.crop_height - top, self.width - self.crop_width - left
        return np.pad(crops, ((0, 0), (top, bottom), (left, right), (0, 0)), mode="reflect")

    def sparse(self) -> Preprocessing:
        return self

    def _convert(self, images: Images) -> Float[np.ndarray, "n height width c"]:
        # Only Pillow gives Pillow's pixels, and it takes one image at a time.
        return to_float(np.stack(list(map(self._resized, as_bytes(images)))))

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


Masks = Bool[np.ndarray, "n h w 1"]
# A class index for each pixel.
Annotations = Int[np.ndarray, "n h w"]

MOST_LABELS = 1000

# Backgrounds are plain if this share of all border pixels lies this close to their image's background colour.
_PLAIN_SHARE = 0.7
_PLAIN_TOLERANCE = 0.1


def checked_masks(masks: Any, images: Images, preprocessing: Preprocessing) -> Masks:
    """Checks masks, and resizes them like their `images`. Values above 0.5 are foreground."""
    array = as_array(masks, "The masks")
    if array.shape not in (images.shape[:3], (*images.shape[:3], 1)):
        raise InputError(f"The masks must have shape {images.shape[:3]}, like the images; got {array.shape}.")
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise InputError("The masks must hold booleans or numbers, without NaN.")
    foreground = (array > 0.5).reshape(*images.shape[:3], 1)
    if not foreground.any():
        raise InputError("The masks are empty: no pixel is marked as foreground.")
    return preprocessing(foreground.astype(np.float32))[..., :1] > 0.5


def derive_masks(images: Images, plain: bool = False) -> Masks | None:
    """Returns masks of what stands out from a plain background of any colour.

    Returns None if the backgrounds are not plain, as in photographs. `plain=True` skips that check.
    """
    step = max(1, _BLOCK_VALUES // images[0].size)
    blocks = [images[start : start + step] for start in range(0, len(images), step)]
    if not plain and not is_plain(sum(map(plain_borders, blocks)) / len(images)):
        return None
    return joined(map(foreground_of, blocks), (*images.shape[:3], 1), bool, beside=images)


# These take NumPy or JAX arrays.


def is_plain(share: Any) -> Any:
    """Whether backgrounds are plain, given the images' mean from `plain_borders`."""
    return share >= _PLAIN_SHARE


def plain_borders(images: Pixels) -> Any:
    """Sums each image's share of border pixels that have its background colour."""
    return len(images) * (_distance(*_border_and_background(images)) < _PLAIN_TOLERANCE).mean()


def foreground_of(images: Pixels) -> Pixels:
    """Returns masks of the pixels that differ from the background by over half of the largest difference."""
    contrast = _distance(to_float(images), _border_and_background(images)[1][:, None])
    return contrast > contrast.max(axis=(1, 2), keepdims=True) / 2


def _border_and_background(images: Pixels) -> tuple[Pixels, Pixels]:
    xp = namespace(images)
    border = to_float(xp.concatenate([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], 1))
    return border, xp.median(border, axis=1, keepdims=True)


def _distance(pixels: Pixels, background: Pixels) -> Pixels:
    """The largest difference in any channel. NumPy is ten times slower if it reduces so short an axis."""
    channels = (slice(channel, channel + 1) for channel in range(pixels.shape[-1]))
    return reduce(
        namespace(pixels).maximum, (abs(pixels[..., one] - background[..., one]) for one in channels)
    )
