"""Deals whole subjects out to roles, so that each role has its share of each class."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from autoeval.data.images import Indices

# Moves and swaps are tried among this many subjects. With more, the first deal is near enough.
_MOST_TO_IMPROVE = 400


def assign_roles(subject_ids: Indices, classes: Indices, shares: Sequence[float]) -> Indices:
    """The role of each image. Images come in a random order, which breaks ties.

    This lowers the chi-square distance between the roles' class counts and their shares. Each role with a
    share gets a subject, if there are enough.
    """
    from scipy.sparse import csr_array  # slow to import

    roles = np.flatnonzero(shares)
    wanted = np.array(shares)[roles] / np.sum(shares)
    _, first, subject_ids = np.unique(subject_ids, return_index=True, return_inverse=True)
    _, classes, totals = np.unique(classes, return_inverse=True, return_counts=True)
    # With a class's images divided by the root of their number, the distance is a weighted Euclidean one.
    counts = csr_array((totals[classes] ** -0.5, (subject_ids, classes)))
    surplus, dealt = -wanted[:, None] * totals**0.5, np.zeros(len(first), int)
    for unit in np.lexsort((first, -np.bincount(subject_ids))):
        row = slice(*counts.indptr[unit : unit + 2])
        has, amounts = counts.indices[row], counts.data[row]
        dealt[unit] = np.argmin((2 * surplus[:, has] + amounts) @ amounts / wanted)
        surplus[dealt[unit], has] += amounts
    if len(first) <= _MOST_TO_IMPROVE:
        order = first.argsort()
        dealt[order] = _improved(counts.toarray()[order], dealt[order], wanted)
    return roles[_none_empty(dealt, np.bincount(subject_ids), len(roles))][subject_ids]


def _improved(
    counts: Float[np.ndarray, "units k"], dealt: Indices, wanted: Float[np.ndarray, " roles"]
) -> Indices:
    """Swaps the best pair of subjects while that helps. An empty subject in each role makes a move a swap."""
    real, roles = len(dealt), np.arange(len(wanted))
    counts, dealt = np.pad(counts, ((0, len(roles)), (0, 0))), np.append(dealt, roles)
    products = counts @ counts.T
    apart = products.diagonal()[:, None] + products.diagonal() - 2 * products
    for _ in range(real):
        excess = ((dealt == roles[:, None]) / wanted[:, None] - 1) @ products
        gain = excess[dealt] - excess[dealt, np.arange(len(dealt))][:, None]
        change = 2 * (gain + gain.T) + apart * (1 / wanted[dealt][:, None] + 1 / wanted[dealt])
        a, b = np.unravel_index(np.where(dealt[:, None] == dealt, 0, change.round(9)).argmin(), change.shape)
        if dealt[a] == dealt[b]:
            break
        dealt[[a, b]] = dealt[[b, a]]
        dealt[real:] = roles
    return dealt[:real]


def _none_empty(dealt: Indices, sizes: Indices, roles: int) -> Indices:
    for role in np.setdiff1d(np.arange(roles), dealt):
        if (spare := np.flatnonzero(np.bincount(dealt)[dealt] > 1)).size:
            dealt[spare[sizes[spare].argmin()]] = role
    return dealt
