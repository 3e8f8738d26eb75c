"""Finds out what a user's model takes and what it returns."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import jax
import numpy as np

from autoeval.core.defaults import Aspect
from autoeval.core.errors import InputError, whole_number
from autoeval.data.images import Images, to_float
from autoeval.data.labels import checked_names
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.sources import ArrayImages, FileImages, ImageSource
from autoeval.models.adapters import adapted, is_pair
from autoeval.models.classifier import Classifier, checked_output
from autoeval.models.network import Network
from autoeval.models.onnx import OnnxModel
from autoeval.models.segmenter import returns_maps

Size = int | tuple[int, int] | None

_LARGEST_SIDE = 4096
_FILES_LOOKED_AT = 32

# A share of the largest output.
_ROUNDING = 1e-2


def preprocessing_for(
    model: Any,
    source: ImageSource,
    size: Size = None,
    channels: int | None = None,
    aspect: Aspect | None = None,
) -> Preprocessing:
    """The model's own format where it has one; else the one asked for; else that of the images."""
    if channels not in (None, 1, 3):
        raise InputError(f"channels must be 1 or 3; got {channels!r}.")
    own: tuple[Any, ...] = model.shape if isinstance(model, OnnxModel) else (None, None, None)
    if isinstance(model, Network):
        own, aspect = model.preprocessing.shape, aspect or model.preprocessing.aspect
    asked = (*_checked_size(size), channels)
    if any(a and b and a != b for a, b in zip(own, asked, strict=True)):
        raise InputError(f"The model takes images of shape {own}, which size and channels cannot change.")
    height, width, channels = (a or b for a, b in zip(own, asked, strict=True))
    if not (height and width):
        height, width = (a or b for a, b in zip((height, width), _size_of(source), strict=True))
    if channels is None:
        channels = (
            source.shape[3] if isinstance(source, ArrayImages) else _channels_taken(model, height, width)
        )
    return Preprocessing(int(height), int(width), int(channels), aspect or "stretch")


def classifier_for(
    model: Any,
    images: Images,
    preprocessing: Preprocessing | None = None,
    classes: Any = None,
    kind: type[Classifier] = Classifier,
) -> Classifier:
    """Tries the model on some of `images`. `classes` are names in the order of its logits."""
    preprocessing = preprocessing or preprocessing_for(model, ArrayImages(images))
    plain = kind(adapted(model, preprocessing.shape), preprocessing)
    count = plain.classes
    names = model.classes if isinstance(model, Network) else None
    names = names if classes is None else checked_names(classes, count)
    if isinstance(model, Network):
        return Classifier(model, preprocessing, class_names=names)
    spread = np.linspace(0, len(images) - 1, plain.batch_size).round().astype(int)
    batch = to_float(preprocessing(images[spread]))
    scores_of = partial(
        _scores, plain.model if plain.on_host else jax.jit(lambda images: plain.model(images))
    )
    scores = scores_of(batch)
    _require_steady(scores_of, batch, scores)
    return replace(plain, probabilities=plain.are_probabilities(scores), class_names=names)


def _scores(model: Callable[[Any], Any], batch: np.ndarray) -> np.ndarray:
    result = model(batch)
    return np.asarray(
        checked_output(result[0] if is_pair(result) else result, "logits", len(batch)), np.float32
    )


def _require_steady(
    scores_of: Callable[[np.ndarray], np.ndarray], batch: np.ndarray, scores: np.ndarray
) -> None:
    half = len(batch) // 2
    again = scores_of(np.concatenate([batch[:half], 1 - batch[half:]]))[:half]
    largest = np.abs(scores[np.isfinite(scores)]).max(initial=0)
    if not np.allclose(again, scores[:half], 0, _ROUNDING * largest, equal_nan=True):
        raise InputError(
            "The model's output for an image changes between calls, or with the rest of the batch. "
            "Switch off dropout and batch statistics: net.eval() in PyTorch, training=False in Keras."
        )


def _checked_size(size: Any) -> tuple[int | None, int | None]:
    if size is None:
        return None, None
    sides = (size, size) if isinstance(size, Integral) else size
    if not is_pair(sides):
        raise InputError(f"size must be a side or (height, width); got {size!r}.")
    height, width = (whole_number("size", side, 1, _LARGEST_SIDE) for side in sides)
    return height, width


def _size_of(source: ImageSource) -> tuple[int, ...]:
    if isinstance(source, ArrayImages):
        return source.shape[1:3]
    assert isinstance(source, FileImages)
    sizes, failure = set(), None
    for index in np.unique(np.linspace(0, len(source) - 1, _FILES_LOOKED_AT).astype(int)):
        try:
            sizes.add(source.picture(index).size[::-1])
        except InputError as error:
            failure = error
    if failure and not sizes:
        raise failure
    if len(sizes) > 1:
        raise InputError(
            f"The images in {source.folder} differ in size. Give the model's, as `size` or --size."
        )
    return sizes.pop()


def _channels_taken(model: Any, height: int, width: int) -> int:
    """How a file is stored says nothing of the model: grey pictures are often saved in colour."""
    if model is None:
        return 3
    failures = []
    for channels in (3, 1):
        try:
            returns_maps(model, Preprocessing(height, width, channels))
        except InputError as error:
            failures.append(error)
        else:
            return channels
    raise failures[0]
