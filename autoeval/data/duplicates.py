"""Finds exact and near-duplicates. A k-d tree proposes a few neighbours, and only those are compared."""

import numpy as np
from jaxtyping import Float

from autoeval.data.images import Indices
from autoeval.data.signatures import BROAD, FREQUENCIES, Signatures, patterns, tones, unit_length

# The largest distances between unit-length patterns: for a near-duplicate, and for a candidate to compare.
NEAR = 0.07
_CANDIDATE_DISTANCE = 0.15
_NEIGHBOURS = 6

# How far the mean colour and the contrast may differ, in the signatures' units.
_TONE_TOLERANCE = np.array([4, 4, 4, 3], np.float32)

# Images may share a template, as scans of a form do. So a duplicate must also lie within this fraction of
# the median distance between images, if there are enough images to estimate that median.
_SHARE_OF_MEDIAN = 0.2
_FEWEST_FOR_MEDIAN = 50

_BLOCK = 4096


def duplicate_sets(signatures: Signatures) -> Indices:
    """Returns a group number for each image. Images that a chain of duplicates links are in one group."""
    distinct, places = _distinct(signatures)
    sets, queried, limit = np.arange(len(distinct)), np.arange(len(distinct)), max_distance(signatures)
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


def connected(count: int, these: Indices, those: Indices) -> Indices:
    """Numbers the connected components of a graph with `count` nodes and edges from `these` to `those`."""
    from scipy.sparse import coo_array, csgraph  # slow to import

    links = coo_array((np.ones(len(these), bool), (these, those)), (count, count))
    return csgraph.connected_components(links, directed=False)[1]


def _distinct(signatures: Signatures) -> tuple[Signatures, Indices]:
    rows = np.ascontiguousarray(signatures).view(f"V{signatures.shape[1]}")[:, 0]
    _, first, places = np.unique(rows, return_index=True, return_inverse=True)
    return signatures[first], places


def max_distance(signatures: Signatures) -> float:
    """Returns how far apart duplicates may be in this set."""
    if len(distinct := _distinct(signatures)[0]) < _FEWEST_FOR_MEDIAN:
        return NEAR
    these, those = distinct[np.random.RandomState(0).randint(len(distinct), size=(2, 1000))]
    return min(NEAR, _SHARE_OF_MEDIAN * float(np.median(_distances(these, those))))


def _near_pairs(
    these: Signatures, those: Signatures, limit: float
) -> tuple[Indices, Indices, Float[np.ndarray, " n"]]:
    from scipy.spatial import KDTree  # slow to import

    tree, parts = KDTree(_search_vectors(those), 32, balanced_tree=False), []
    for start in range(0, len(these), _BLOCK):
        block = these[start : start + _BLOCK]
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


def _search_vectors(signatures: Signatures) -> Float[np.ndarray, "n d"]:
    """Returns the points for the k-d tree: the low frequencies, which blur changes least, and the tones."""
    broad = signatures[:, np.flatnonzero(BROAD)] * np.exp(-FREQUENCIES[BROAD] / 40, dtype=np.float32)
    return np.hstack([unit_length(broad), tones(signatures) / _TONE_TOLERANCE * _CANDIDATE_DISTANCE / 4])


def _distances(these: Signatures, those: Signatures) -> Float[np.ndarray, " n"]:
    """Returns the distances between pairs of patterns, leaving out any difference that blur explains.

    Resizing blurs an image, which damps each cosine roughly in proportion to its squared frequency.
    """
    a, b = patterns(these), patterns(those)
    middle = unit_length(a + b)
    blur = FREQUENCIES.astype(np.float32) * middle
    blur = unit_length(blur - middle * np.sum(blur * middle, axis=1, keepdims=True))
    return np.linalg.norm(a - b - blur * np.sum(blur * (a - b), axis=1, keepdims=True), axis=1)
