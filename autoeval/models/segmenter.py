"""A model that classifies each pixel, behind the same call as a classifier."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from autoeval.core.errors import InputError
from autoeval.data.labels import is_background
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.probabilities import are_probabilities
from autoeval.models.adapters import adapted
from autoeval.models.classifier import Classifier, Outputs, batch_size_for
from autoeval.models.logits import as_logits

# The values that are kept of a whole set's maps.
_MOST_VALUES = 2**24

# Sample sets are small, so most of a larger batch would be padding.
_LARGEST_BATCH = 16


@dataclass(frozen=True, eq=False)
class Segmenter(Classifier):
    """Its labels are its classes' indices, or their count for a pixel that is ignored."""

    metric: ClassVar[str] = "dice"

    @property
    def scored(self) -> dict[str, int]:
        """The index of each class but the background."""
        return {name: at for at, name in enumerate(self.class_names or ()) if not is_background(name)}

    @cached_property
    def batch_size(self) -> int:
        return min(batch_size_for(self.preprocessing.height, self.preprocessing.width), _LARGEST_BATCH)

    def _as_outputs(self, scores: Any, features: Any) -> Outputs:
        height, width, _ = self.preprocessing.shape
        maps = _channels_last(scores, height, width)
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
            features = jnp.mean(_channels_last(features, height, width), axis=(1, 2), dtype=jnp.float32)
        shares = jax.nn.logsumexp(pixels, axis=(1, 2)) - math.log(height * width)
        return Outputs(shares, jnp.asarray(features, jnp.float32).reshape(len(pixels), -1), pixels=pixels)

    def are_probabilities(self, scores: Any) -> bool:
        maps = _channels_last(scores, *self.preprocessing.shape[:2])
        if are_probabilities(maps.reshape(-1, maps.shape[3])):
            return True
        if maps.min() >= 0 and maps.max() <= 1:
            raise InputError(
                f"The model gives {maps.shape[3]} values from 0 to 1 for a pixel, which do not add up to 1. "
                "A pixel has one label here: add a channel for the background, or fit each label apart."
            )
        return False

    def outcomes(self, outputs: Outputs, labels: Int[Array, "b h w"]) -> Float[Array, "b labels 3"]:
        """Each label's true positives, false positives and false negatives, as shares of the image."""
        assert outputs.pixels is not None
        scored = jnp.array(list(self.scored.values()))[:, None, None]
        predicted = jnp.where(labels < outputs.pixels.shape[3], outputs.pixels.argmax(axis=3), -1)
        claimed, marked = predicted[:, None] == scored, labels[:, None] == scored
        kinds = (claimed & marked, claimed & ~marked, ~claimed & marked)
        return jnp.stack([each.sum(axis=(2, 3), dtype=jnp.int32) for each in kinds], axis=2) / labels[0].size

    def measure(self, outcomes: Float[np.ndarray, "n labels 3"]) -> Float[np.ndarray, " labels"]:
        """NaN for a label that is annotated nowhere."""
        hits, false, missed = outcomes.sum(axis=0, dtype=np.float64).T
        return np.where(hits + missed, 2 * hits / np.maximum(2 * hits + false + missed, 1e-30), np.nan)

    def thinned(self, maps: Shaped[Any, "b h w ..."], count: int) -> Shaped[Any, "b rows columns ..."]:
        """A grid of the pixels, coarse enough that the maps of `count` images fit in memory."""
        values = count * maps.shape[1] * maps.shape[2] * self.classes
        step = math.ceil(math.sqrt(values / _MOST_VALUES))
        return maps[:, ::step, ::step].copy()

    def _to_keep(self, outputs: Outputs, count: int) -> Outputs:
        return replace(outputs, pixels=self.thinned(outputs.pixels, count))


def returns_maps(model: Any, preprocessing: Preprocessing) -> bool:
    scores = _Unread(adapted(model, preprocessing.shape), preprocessing).output_shapes.logits
    return sum(side > 1 for side in scores.shape[1:]) > 1


class _Unread(Classifier):
    """Passes on the scores in the shape that they have."""

    @cached_property
    def batch_size(self) -> int:
        return 4

    def _as_outputs(self, scores: Any, features: Any) -> Outputs:
        return Outputs(scores, scores)


def _cover(rows: int, columns: int, height: int, width: int) -> bool:
    """Maps have the image's size, or a stride's share of it. A little smaller, they lack a border."""
    strided = 2 * rows <= height + 1 and abs(rows * width - columns * height) < height + width
    return strided or (rows, columns) == (height, width)


def _channels_last(maps: Any, height: int, width: int) -> Any:
    """The channels' axis is the one that leaves the image's size, or else its proportions."""
    if maps.ndim == 3:
        return maps[..., None]
    if maps.ndim != 4:
        raise InputError(f"A segmenter must return N x H x W x K or N x K x H x W values; got {maps.shape}.")

    def misfit(each: Any) -> tuple[bool, float, int]:
        _, rows, columns, channels = each.shape
        return (rows, columns) != (height, width), abs(math.log(rows * width / (columns * height))), channels

    return min(maps, maps.transpose(0, 2, 3, 1), key=misfit)
