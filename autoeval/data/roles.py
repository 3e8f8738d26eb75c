"""Assigns whole subjects to roles, such as training and test, so that each gets its share of each class."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from autoeval.data.images import Indices

# Moves and swaps are tried only up to this many subjects. With more, the greedy assignment is good enough.
_MOST_TO_IMPROVE = 400


def assign_roles(subject_ids: Indices, classes: Indices, shares: Sequence[float]) -> Indices:
    """Returns the role of each image. Pass the images in a random order, since their order breaks ties.

    The assignment aims for a low chi-square distance between each role's class counts and its share. Every
    role with a share above 0 gets a subject, if there are enough.
    """
    from scipy.sparse import csr_array  # slow to import

    roles = np.flatnonzero(shares)
    wanted = np.array(shares)[roles] / np.sum(shares)
    _, first, subject_ids = np.unique(subject_ids, return_index=True, return_inverse=True)
    _, classes, totals = np.unique(classes, return_inverse=True, return_counts=True)
    # With counts divided by the square root of their class's size, the distance is a weighted Euclidean one.
    counts = csr_array((totals[classes] ** -0.5, (subject_ids, classes)))
    surplus, assigned = -wanted[:, None] * totals**0.5, np.zeros(len(first), int)
    for subject in np.lexsort((first, -np.bincount(subject_ids))):
        row = slice(*counts.indptr[subject : subject + 2])
        its_classes, amounts = counts.indices[row], counts.data[row]
        assigned[subject] = np.argmin((2 * surplus[:, its_classes] + amounts) @ amounts / wanted)
        surplus[assigned[subject], its_classes] += amounts
    if len(first) <= _MOST_TO_IMPROVE:
        order = first.argsort()
        assigned[order] = _improve_by_swaps(counts.toarray()[order], assigned[order], wanted)
    return roles[_fill_empty_roles(assigned, np.bincount(subject_ids), len(roles))][subject_ids]


def _improve_by_swaps(
    counts: Float[np.ndarray, "subjects k"], assigned: Indices, wanted: Float[np.ndarray, " roles"]
) -> Indices:
    """Swaps the best pair of subjects until no swap helps.

    Each role gets an extra subject without images, so that moving a subject is also a swap.
    """
    subject_count, roles = len(assigned), np.arange(len(wanted))
    counts, assigned = np.pad(counts, ((0, len(roles)), (0, 0))), np.append(assigned, roles)
    products = counts @ counts.T
    squared_distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    for _ in range(subject_count):
        excess = ((assigned == roles[:, None]) / wanted[:, None] - 1) @ products
        gain = excess[assigned] - excess[assigned, np.arange(len(assigned))][:, None]
        change = 2 * (gain + gain.T) + squared_distances * (
            1 / wanted[assigned][:, None] + 1 / wanted[assigned]
        )
        a, b = np.unravel_index(
            np.where(assigned[:, None] == assigned, 0, change.round(9)).argmin(), change.shape
        )
        if assigned[a] == assigned[b]:
            break
        assigned[[a, b]] = assigned[[b, a]]
        assigned[subject_count:] = roles
    return assigned[:subject_count]


def _fill_empty_roles(assigned: Indices, sizes: Indices, roles: int) -> Indices:
    for role in np.setdiff1d(np.arange(roles), assigned):
        if (spare := np.flatnonzero(np.bincount(assigned)[assigned] > 1)).size:
            assigned[spare[sizes[spare].argmin()]] = role
    return assigned
