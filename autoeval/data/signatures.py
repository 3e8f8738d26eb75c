"""Signatures: a few bytes for each image, which resizing and compression hardly change.

A signature has a pattern, which is the image's lowest cosine coefficients, and tones, which are its mean
colour and contrast. It is a small picture, so no file holds one. Evaluators store hashes of them, so
their definition must never change.
"""

import numpy as np
from jaxtyping import Float, Int8

from autoeval.data.images import Images, to_float
from autoeval.data.preprocessing import LUMA, Preprocessing

Signatures = Int8[np.ndarray, "n bytes"]

THUMBNAIL = Preprocessing(32, 32, 3)

# How many cosines are kept along each side: for brightness, and for colour.
_FINE, _COARSE = 12, 3
_COSINES = np.cos(np.pi * np.arange(_FINE)[:, None] * (np.arange(32) + 0.5) / 32).astype(np.float32)
_COSINES /= np.linalg.norm(_COSINES, axis=1, keepdims=True) * 32**0.5

# The squared frequency of each value of a pattern.
FREQUENCIES = np.concatenate(
    [np.add.outer(*[np.arange(side) ** 2] * 2).ravel()[1:] for side in (_FINE, _COARSE, _COARSE)]
)
BROAD = FREQUENCIES <= 20

# JPEG keeps colour less exactly.
_COLOUR_WEIGHT = 0.3

# With less contrast than a quarter of a grey level, a pattern is rounding noise.
_FLAT = 1e-3

_BLOCK = 1024


def signatures_of(images: Images) -> Signatures:
    """Returns each image's pattern, its mean colour from 0 to 127, and its contrast in 12ths of an octave."""
    parts = [_signatures(images[start : start + _BLOCK]) for start in range(0, len(images), _BLOCK)]
    return np.concatenate([np.zeros((0, len(FREQUENCIES) + 4), np.int8), *parts])


def patterns(signatures: Signatures) -> Float[np.ndarray, "n values"]:
    return unit_length(signatures[:, :-4].astype(np.float32))


def tones(signatures: Signatures) -> Float[np.ndarray, "n 4"]:
    return signatures[:, -4:].astype(np.float32)


def unit_length(rows: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.float32(1e-12))


def _signatures(images: Images) -> Signatures:
    # A large dense product would wake BLAS's threads, which then spin and slow the model that runs next.
    small = to_float(Preprocessing(*THUMBNAIL.shape[:2], images.shape[3]).sparse()(images))
    cosines = np.moveaxis(_COSINES @ np.moveaxis(small, 3, 1) @ _COSINES.T, 1, 3)
    cosines = np.broadcast_to(cosines, (*cosines.shape[:3], 3))
    light = cosines @ LUMA
    colours = _COLOUR_WEIGHT * (cosines[..., ::2] - light[..., None])[:, :_COARSE, :_COARSE]
    pattern = np.hstack(
        [each.reshape(len(images), -1)[:, 1:] for each in (light, colours[..., 0], colours[..., 1])]
    )
    largest = np.abs(pattern).max(axis=1, keepdims=True)
    contrast = np.linalg.norm(pattern[:, BROAD], axis=1, keepdims=True)
    parts = [
        127 * pattern / np.maximum(largest, _FLAT) * (largest > _FLAT),
        127 * cosines[:, 0, 0],
        12 * np.log2(contrast + 10 * _FLAT),
    ]
    return np.rint(np.hstack(parts)).clip(-127, 127).astype(np.int8)
