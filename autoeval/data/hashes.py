"""Short hashes by which an evaluator recognises copies of its images, and from which no picture follows.

An image's signature is cut by some hundreds of fixed random planes, and the sides that it lies on are
scrambled into 48 bits. Unlike a perceptual hash, similar images get unrelated bits, so a hash can only be
tested for equality. A copy lies on the other side of a few planes at most, and only of those that pass close
by. So a search tries both sides of the closest ones, as in multi-probe locality-sensitive hashing (Lv and
others, 2007).

Evaluator files store hashes, so their definition must never change.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt64

from autoeval.data.duplicates import NEAR, max_distance
from autoeval.data.signatures import FREQUENCIES, Signatures, patterns, tones, unit_length

_PLANES, _MOST_PLANES = 224, 2048
# Each image has a second hash, from this many times as many planes, which only the very same picture matches.
_STRICTER = 6
_PLANES_TRIED = 7
_BITS, _LOW_BITS = 48, 2**22 - 1
_BLOCK = 2048

# Resizing blurs a small image, which damps each cosine by its squared frequency. A search undoes that too.
_BLURS = (0, 0.001, 0.002, 0.004, -0.001)
_MIDDLE_TONES, _TONE_WEIGHT = np.array([64, 64, 64, -36], np.float32), 0.004


class ImageHashes(NamedTuple):
    """A set's hashes, sorted. Images that look alike, as scans of one form do, need more `planes`."""

    values: UInt64[np.ndarray, " distinct"]
    planes: int


def hashes_of(signatures: Signatures) -> ImageHashes:
    planes = int(_PLANES * NEAR / max(max_distance(signatures), NEAR * _PLANES / _MOST_PLANES))
    values = [
        _tried(signatures[start : start + _BLOCK], count, 0)
        for start in range(0, len(signatures), _BLOCK)
        for count in (planes, _STRICTER * planes)
    ]
    return ImageHashes(np.unique(np.concatenate([np.zeros((0, 1), np.uint64), *values])), planes)


def find_copies(signatures: Signatures, among: ImageHashes) -> Bool[np.ndarray, "n 2"]:
    """Tells for each image whether `among` has the very same picture, and whether it has any copy."""
    found = np.zeros((len(signatures), 2), bool)
    # Most hashes are turned away by their low bits, which is faster than a search.
    is_taken = np.zeros(_LOW_BITS + 1, bool)
    is_taken[among.values & _LOW_BITS] = True

    def has_any(tried: UInt64[np.ndarray, "n tries"]) -> Bool[np.ndarray, " n"]:
        matches = is_taken[tried & _LOW_BITS]
        places = np.searchsorted(among.values, left := tried[matches])
        matches[matches] = among.values.take(places, mode="clip") == left
        return matches.any(axis=1)

    for start in range(0, len(signatures), _BLOCK):
        block = signatures[start : start + _BLOCK]
        same = has_any(_tried(block, _STRICTER * among.planes, _PLANES_TRIED))
        copied = has_any(np.hstack([_tried(block, among.planes, _PLANES_TRIED, blur) for blur in _BLURS]))
        found[start : start + _BLOCK] = np.stack([same, same | copied], axis=1)
    return found


def _tried(
    signatures: Signatures, planes: int, closest: int, blur: float = 0
) -> UInt64[np.ndarray, "n tries"]:
    """Returns each image's own hash, followed by those for the other sides of its `closest` planes."""
    normals, keys = _planes(planes)
    shades = _TONE_WEIGHT * (tones(signatures) - _MIDDLE_TONES)
    margins = (
        np.hstack([unit_length(patterns(signatures) * np.exp(blur * FREQUENCIES, dtype=np.float32)), shades])
        @ normals
    )
    codes = np.bitwise_xor.reduce(keys * (margins > 0), axis=1, keepdims=True)
    for plane in np.argpartition(np.abs(margins), closest, axis=1)[:, :closest].T:
        codes = np.hstack([codes, codes ^ keys[plane, None]])
    for multiplier, shift in ((0xBF58476D1CE4E5B9, 30), (0x94D049BB133111EB, 27)):  # SplitMix64's mixing
        codes = (codes ^ (codes >> np.uint64(shift))) * np.uint64(multiplier)
    return codes >> np.uint64(64 - _BITS)


@cache
def _planes(count: int) -> tuple[Float[np.ndarray, "values planes"], UInt64[np.ndarray, " planes"]]:
    """NumPy never changes `RandomState`'s stream."""
    rng = np.random.RandomState(count)
    normals = rng.standard_normal((len(FREQUENCIES) + 4, count)).astype(np.float32)
    return normals, rng.randint(2**64, size=count, dtype=np.uint64)
