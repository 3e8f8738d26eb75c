"""Finds exact and near-duplicates. A k-d tree proposes a few neighbours, and only those are compared."""

import numpy as np
from jaxtyping import Float

from autoeval.data.images import Indices
from autoeval.data.signatures import BROAD, FREQUENCIES, Signatures, patterns, tones, unit_length

# Distances between patterns of unit length: for a near-duplicate, and for a neighbour worth comparing.
NEAR = 0.07
_PROPOSED = 0.15
_NEIGHBOURS = 6

# How far the mean colour and the contrast may differ, in the signatures' units.
_TONES = np.array([4, 4, 4, 3], np.float32)

# Where all images share a template, as scans of a form do, a duplicate is this much nearer than others.
_SHARE_OF_THE_USUAL = 0.2
_FEWEST_FOR_THE_USUAL = 50

_BLOCK = 4096


def duplicate_sets(signatures: Signatures) -> Indices:
    """A number for each image, which it shares with its duplicates and with theirs."""
    distinct, places = _distinct(signatures)
    sets, asked, limit = np.arange(len(distinct)), np.arange(len(distinct)), _limit(distinct)
    while True:
        rows, others, _ = _near_pairs(distinct[asked], distinct[asked], limit)
        merged = connected(sets.max() + 1, sets[asked[rows]], sets[asked[others]])[sets]
        if merged.max() == sets.max():
            return sets[places]
        # Many copies fill each other's lists of neighbours, so one of each set is asked again.
        _, first, counts = np.unique(merged, return_index=True, return_counts=True)
        if counts.max() < _NEIGHBOURS:
            return merged[places]
        sets, asked = merged, first


def nearest_duplicates(signatures: Signatures, among: Signatures) -> Float[np.ndarray, " n"]:
    """The distance to each image's nearest duplicate `among` others; infinite where it has none."""
    (distinct, places), others = _distinct(signatures), _distinct(among)[0]
    rows, _, distances = _near_pairs(distinct, others, _limit(others))
    nearest = np.full(len(distinct), np.inf)
    np.minimum.at(nearest, rows, distances)
    return nearest[places]


def connected(count: int, these: Indices, those: Indices) -> Indices:
    """Numbers the parts of a graph with `count` nodes, from 0 up."""
    from scipy.sparse import coo_array, csgraph  # slow to import

    links = coo_array((np.ones(len(these), bool), (these, those)), (count, count))
    return csgraph.connected_components(links, directed=False)[1]


def _distinct(signatures: Signatures) -> tuple[Signatures, Indices]:
    rows = np.ascontiguousarray(signatures).view(f"V{signatures.shape[1]}")[:, 0]
    _, first, places = np.unique(rows, return_index=True, return_inverse=True)
    return signatures[first], places


def _limit(distinct: Signatures) -> float:
    if len(distinct) < _FEWEST_FOR_THE_USUAL:
        return NEAR
    these, those = distinct[np.random.RandomState(0).randint(len(distinct), size=(2, 1000))]
    return min(NEAR, _SHARE_OF_THE_USUAL * float(np.median(_distances(these, those))))


def _near_pairs(
    these: Signatures, those: Signatures, limit: float
) -> tuple[Indices, Indices, Float[np.ndarray, " n"]]:
    from scipy.spatial import KDTree  # slow to import

    tree, parts = KDTree(_outlines(those), 32, balanced_tree=False), []
    for start in range(0, len(these), _BLOCK):
        block = these[start : start + _BLOCK]
        # `eps` lets the search skip cells that can hold only a slightly nearer neighbour.
        _, found = tree.query(_outlines(block), _NEIGHBOURS, 1, 2, _PROPOSED, workers=-1)
        rows, others = np.nonzero(found < len(those))[0], found[found < len(those)]
        distances = _distances(block[rows], those[others])
        near = (distances <= limit) & (np.abs(tones(block[rows]) - tones(those[others])) <= _TONES).all(1)
        parts.append((start + rows[near], others[near], distances[near]))
    rows, others, distances = map(np.concatenate, zip(*parts, strict=True))
    return rows, others, distances


def _outlines(signatures: Signatures) -> Float[np.ndarray, "n d"]:
    """The broad part of the pattern, which blur changes least, and the tones."""
    broad = signatures[:, np.flatnonzero(BROAD)] * np.exp(-FREQUENCIES[BROAD] / 40, dtype=np.float32)
    return np.hstack([unit_length(broad), tones(signatures) / _TONES * _PROPOSED / 4])


def _distances(these: Signatures, those: Signatures) -> Float[np.ndarray, " n"]:
    """Without the part that a blur explains: resizing damps each cosine by about its squared frequency."""
    a, b = patterns(these), patterns(those)
    middle = unit_length(a + b)
    blur = FREQUENCIES.astype(np.float32) * middle
    blur = unit_length(blur - middle * np.sum(blur * middle, axis=1, keepdims=True))
    return np.linalg.norm(a - b - blur * np.sum(blur * (a - b), axis=1, keepdims=True), axis=1)
