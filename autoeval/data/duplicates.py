"""Finds exact and near-duplicate images: by perceptual hashes in memory, and by short hashes in a file."""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int8, UInt64

from autoeval.core.arrays import unit_length
from autoeval.data.images import Images, Indices, to_float
from autoeval.data.preprocessing import LUMA, Preprocessing

PerceptualHashes = Int8[np.ndarray, "n bytes"]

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

_IMAGES_AT_ONCE = 1024


def perceptual_hashes(images: Images) -> PerceptualHashes:
    """Returns each image's pattern, its mean colour from 0 to 127, and its contrast in 12ths of an octave."""
    parts = [
        _perceptual_hashes(images[start : start + _IMAGES_AT_ONCE])
        for start in range(0, len(images), _IMAGES_AT_ONCE)
    ]
    return np.concatenate([np.zeros((0, len(FREQUENCIES) + 4), np.int8), *parts])


def patterns(phashes: PerceptualHashes) -> Float[np.ndarray, "n values"]:
    return unit_length(phashes[:, :-4].astype(np.float32))


def tones(phashes: PerceptualHashes) -> Float[np.ndarray, "n 4"]:
    return phashes[:, -4:].astype(np.float32)


def _perceptual_hashes(images: Images) -> PerceptualHashes:
    # A large dense product would wake BLAS's threads, which then spin and slow the model that runs next.
    small = to_float(Preprocessing(*THUMBNAIL.shape[:2], images.shape[3]).sparse()(images))
    cosines = np.moveaxis(_COSINES @ np.moveaxis(small, 3, 1) @ _COSINES.T, 1, 3)
    cosines = np.broadcast_to(cosines, (*cosines.shape[:3], 3))
    light = cosines @ LUMA
    colours = _COLOUR_WEIGHT * (cosines[..., ::2] - light[..., None])[:, :_COARSE, :_COARSE]
    pattern = np.hstack(
        [plane.reshape(len(images), -1)[:, 1:] for plane in (light, colours[..., 0], colours[..., 1])]
    )
    largest = np.abs(pattern).max(axis=1, keepdims=True)
    contrast = np.linalg.norm(pattern[:, BROAD], axis=1, keepdims=True)
    parts = [
        127 * pattern / np.maximum(largest, _FLAT) * (largest > _FLAT),
        127 * cosines[:, 0, 0],
        12 * np.log2(contrast + 10 * _FLAT),
    ]
    return np.rint(np.hstack(parts)).clip(-127, 127).astype(np.int8)


# The largest distances between unit-length patterns: for a near-duplicate, and for a candidate to compare.
NEAR = 0.07
_CANDIDATE_DISTANCE = 0.15
_NEIGHBOURS = 6

# How far the mean colour and the contrast may differ, in the perceptual hashes' units.
_TONE_TOLERANCE = np.array([4, 4, 4, 3], np.float32)

# Images may share a template, as scans of a form do. So a duplicate must also lie within this fraction of
# the median distance between images, if there are enough images to estimate that median.
_SHARE_OF_MEDIAN = 0.2
_FEWEST_FOR_MEDIAN = 50

_SEARCHED_AT_ONCE = 4096


def duplicate_sets(phashes: PerceptualHashes) -> Indices:
    """Returns a group number for each image. Images that a chain of duplicates links are in one group."""
    distinct, places = _distinct(phashes)
    sets, queried, limit = np.arange(len(distinct)), np.arange(len(distinct)), max_distance(phashes)
    while True:
        rows, others, _ = _near_pairs(distinct[queried], distinct[queried], limit)
        merged = connected(sets.max() + 1, sets[queried[rows]], sets[queried[others]])[sets]
        if merged.max() == sets.max():
            return sets[places]
        # Many copies fill each other's lists of neighbours, so search again with one image of each group.
        _, first, counts = np.unique(merged, return_index=True, return_counts=True)
        if counts.max() < _NEIGHBOURS:
            return merged[places]
        sets, queried = merged, first


def distinct_images(phashes: PerceptualHashes, count: int) -> float:
    """Kish's effective number of images in a set of `count`, from the copies in a random part of it."""
    if len(part := phashes[:_SEARCHED_AT_ONCE]) < 2:
        return count
    sizes = np.bincount(duplicate_sets(part))
    return count / (1 + (count - 1) * float(sizes @ (sizes - 1)) / (len(part) * (len(part) - 1)))


def connected(count: int, these: Indices, those: Indices) -> Indices:
    """Numbers the connected components of a graph with `count` nodes and edges from `these` to `those`."""
    from scipy.sparse import coo_array, csgraph  # slow to import

    links = coo_array((np.ones(len(these), bool), (these, those)), (count, count))
    return csgraph.connected_components(links, directed=False)[1]


def _distinct(phashes: PerceptualHashes) -> tuple[PerceptualHashes, Indices]:
    rows = np.ascontiguousarray(phashes).view(f"V{phashes.shape[1]}")[:, 0]
    _, first, places = np.unique(rows, return_index=True, return_inverse=True)
    return phashes[first], places


def max_distance(phashes: PerceptualHashes) -> float:
    """Returns how far apart duplicates may be in this set."""
    if len(distinct := _distinct(phashes)[0]) < _FEWEST_FOR_MEDIAN:
        return NEAR
    these, those = distinct[np.random.RandomState(0).randint(len(distinct), size=(2, 1000))]
    return min(NEAR, _SHARE_OF_MEDIAN * float(np.median(_distances(these, those))))


def _near_pairs(
    these: PerceptualHashes, those: PerceptualHashes, limit: float
) -> tuple[Indices, Indices, Float[np.ndarray, " n"]]:
    from scipy.spatial import KDTree  # slow to import

    tree, parts = KDTree(_search_vectors(those), 32, balanced_tree=False), []
    for start in range(0, len(these), _SEARCHED_AT_ONCE):
        block = these[start : start + _SEARCHED_AT_ONCE]
        # `eps` lets the search skip cells that can hold only a slightly nearer neighbour.
        _, neighbours = tree.query(_search_vectors(block), _NEIGHBOURS, 1, 2, _CANDIDATE_DISTANCE, workers=-1)
        rows, others = np.nonzero(neighbours < len(those))[0], neighbours[neighbours < len(those)]
        distances = _distances(block[rows], those[others])
        near = (distances <= limit) & (
            np.abs(tones(block[rows]) - tones(those[others])) <= _TONE_TOLERANCE
        ).all(1)
        parts.append((start + rows[near], others[near], distances[near]))
    rows, others, distances = map(np.concatenate, zip(*parts, strict=True))
    return rows, others, distances


def _search_vectors(phashes: PerceptualHashes) -> Float[np.ndarray, "n d"]:
    """Returns the points for the k-d tree: the low frequencies, which blur changes least, and the tones."""
    broad = phashes[:, np.flatnonzero(BROAD)] * np.exp(-FREQUENCIES[BROAD] / 40, dtype=np.float32)
    return np.hstack([unit_length(broad), tones(phashes) / _TONE_TOLERANCE * _CANDIDATE_DISTANCE / 4])


def _distances(these: PerceptualHashes, those: PerceptualHashes) -> Float[np.ndarray, " n"]:
    """Returns the distances between pairs of patterns, leaving out any difference that blur explains.

    Resizing blurs an image, which damps each cosine roughly in proportion to its squared frequency.
    """
    a, b = patterns(these), patterns(those)
    middle = unit_length(a + b)
    blur = FREQUENCIES.astype(np.float32) * middle
    blur = unit_length(blur - middle * np.sum(blur * middle, axis=1, keepdims=True))
    return np.linalg.norm(a - b - blur * np.sum(blur * (a - b), axis=1, keepdims=True), axis=1)


# Short hashes by which an evaluator recognises copies of its images, and from which no picture follows.
# An image's perceptual hash is cut by some hundreds of fixed random planes, and the sides that it lies on are
# scrambled into 48 bits. Unlike a perceptual hash, similar images get unrelated bits, so a hash can only be
# tested for equality. A copy lies on the other side of a few planes at most, and only of those that pass
# close by. So a search tries both sides of the closest ones, as in multi-probe locality-sensitive hashing (Lv
# and others, 2007).
# Evaluator files store hashes, so their definition must never change.

_PLANES, _MOST_PLANES = 224, 2048
# Each image has a second hash, from this many times as many planes, which only the very same picture matches.
_STRICTER = 6
_PLANES_TRIED = 7
_BITS, _LOW_BITS = 48, 2**22 - 1
_HASHED_AT_ONCE = 2048

# Resizing blurs a small image, which damps each cosine by its squared frequency. A search undoes that too.
_BLURS = (0, 0.001, 0.002, 0.004, -0.001)
_MIDDLE_TONES, _TONE_WEIGHT = np.array([64, 64, 64, -36], np.float32), 0.004


class ImageHashes(NamedTuple):
    """A set's hashes, sorted. Images that look alike, as scans of one form do, need more `planes`."""

    values: UInt64[np.ndarray, " distinct"]
    planes: int


def hashes_of(phashes: PerceptualHashes) -> ImageHashes:
    planes = int(_PLANES * NEAR / max(max_distance(phashes), NEAR * _PLANES / _MOST_PLANES))
    values = [
        _tried(phashes[start : start + _HASHED_AT_ONCE], count, 0)
        for start in range(0, len(phashes), _HASHED_AT_ONCE)
        for count in (planes, _STRICTER * planes)
    ]
    return ImageHashes(np.unique(np.concatenate([np.zeros((0, 1), np.uint64), *values])), planes)


def find_copies(phashes: PerceptualHashes, among: ImageHashes) -> Bool[np.ndarray, "n 2"]:
    """Tells for each image whether `among` has the very same picture, and whether it has any copy."""
    found = np.zeros((len(phashes), 2), bool)
    # Most hashes are turned away by their low bits, which is faster than a search.
    is_taken = np.zeros(_LOW_BITS + 1, bool)
    is_taken[among.values & _LOW_BITS] = True

    def has_any(tried: UInt64[np.ndarray, "n tries"]) -> Bool[np.ndarray, " n"]:
        matches = is_taken[tried & _LOW_BITS]
        places = np.searchsorted(among.values, left := tried[matches])
        matches[matches] = among.values.take(places, mode="clip") == left
        return matches.any(axis=1)

    for start in range(0, len(phashes), _HASHED_AT_ONCE):
        block = phashes[start : start + _HASHED_AT_ONCE]
        same = has_any(_tried(block, _STRICTER * among.planes, _PLANES_TRIED))
        copied = has_any(np.hstack([_tried(block, among.planes, _PLANES_TRIED, blur) for blur in _BLURS]))
        found[start : start + _HASHED_AT_ONCE] = np.stack([same, same | copied], axis=1)
    return found


def _tried(
    phashes: PerceptualHashes, planes: int, closest: int, blur: float = 0
) -> UInt64[np.ndarray, "n tries"]:
    """Returns each image's own hash, followed by those for the other sides of its `closest` planes."""
    normals, keys = _planes(planes)
    shades = _TONE_WEIGHT * (tones(phashes) - _MIDDLE_TONES)
    margins = (
        np.hstack([unit_length(patterns(phashes) * np.exp(blur * FREQUENCIES, dtype=np.float32)), shades])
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
