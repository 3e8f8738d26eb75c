"""Reads a segmenter's scores: a map for each class."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from autoeval.core.defaults import Layout, Returns
from autoeval.core.errors import InputError, report_guess
from autoeval.data.preprocessing import Preprocessing
from autoeval.models.logits import as_logits, read_as_probabilities
from autoeval.models.outputs import OutputFormat, Outputs


@dataclass(frozen=True)
class ClassMaps(OutputFormat):
    """A segmenter's output format: a score for each class at each pixel."""

    # Sample sets are small, so most of a larger batch would be padding.
    largest_batch: ClassVar[int | None] = 16

    def read(self, scores: Any, features: Any | None, preprocessing: Preprocessing) -> Outputs:
        height, width, _ = preprocessing.shape
        maps = self._channels_last(scores, preprocessing)
        if not _cover(maps.shape[1], maps.shape[2], height, width):
            raise InputError(
                f"The model gives maps of {maps.shape[1]} x {maps.shape[2]} for images of {height} x "
                f"{width}. Pad or resize them in the model, so that they cover the image."
            )
        logits = as_logits(maps.reshape(-1, maps.shape[3]), self.probabilities).reshape(*maps.shape[:3], -1)
        logits = jax.image.resize(logits, (len(logits), height, width, logits.shape[3]), "linear")
        pixels = jax.nn.log_softmax(logits)
        if features is None:
            features = jnp.concatenate([pixels.mean(axis=(1, 2)), pixels.std(axis=(1, 2))], axis=1)
        elif features.ndim == 4:
            features = jnp.mean(self._channels_last(features, preprocessing), axis=(1, 2), dtype=jnp.float32)
        shares = jax.nn.logsumexp(pixels, axis=(1, 2)) - math.log(height * width)
        return Outputs(shares, jnp.asarray(features, jnp.float32).reshape(len(pixels), -1), pixels=pixels)

    def inferred_from(
        self, scores: np.ndarray, preprocessing: Preprocessing, returns: Returns | None
    ) -> Self:
        if self.layout is None and scores.ndim == 4:
            report_guess(
                f"The model's maps are read as {_likelier_layout(scores.shape, preprocessing)}, going by "
                f"their shape, {scores.shape}. To override that, give `output_layout` or --output-layout."
            )
        maps = self._channels_last(scores, preprocessing)
        probabilities = read_as_probabilities(maps.reshape(-1, maps.shape[3]), returns)
        if returns is None and not probabilities and maps.min() >= 0 and maps.max() <= 1:
            raise InputError(
                f"The model gives {maps.shape[3]} values from 0 to 1 for a pixel, which do not add up to 1. "
                "A pixel has one label here: add a channel for the background, or fit each label apart."
            )
        return replace(self, probabilities=probabilities)

    def _channels_last(self, maps: Any, preprocessing: Preprocessing) -> Any:
        if maps.ndim == 3:
            return maps[..., None]
        if maps.ndim != 4:
            raise InputError(
                f"A segmenter must return N x H x W x K or N x K x H x W values; got {maps.shape}."
            )
        layout = self.layout or _likelier_layout(maps.shape, preprocessing)
        return maps if layout == "nhwc" else maps.transpose(0, 2, 3, 1)


def _likelier_layout(shape: tuple[int, ...], preprocessing: Preprocessing) -> Layout:
    """Guesses the layout. It prefers the image's size, then its aspect ratio, then fewer channels."""
    height, width, _ = preprocessing.shape

    def misfit(rows: int, columns: int, channels: int) -> tuple[bool, float, int]:
        return (rows, columns) != (height, width), abs(math.log(rows * width / (columns * height))), channels

    _, first, middle, last = shape
    return "nhwc" if misfit(first, middle, last) <= misfit(middle, last, first) else "nchw"


def _cover(rows: int, columns: int, height: int, width: int) -> bool:
    """Whether maps cover the image: they have its size, or that size divided by a stride.

    Maps that are only slightly smaller have probably lost a border.
    """
    strided = 2 * rows <= height + 1 and abs(rows * width - columns * height) < height + width
    return strided or (rows, columns) == (height, width)
