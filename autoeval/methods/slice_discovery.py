"""Slice discovery without labels: finds clusters of a target's images that the seed set lacks.

A hard class forms a cluster too, but so it did in the seed set. An image's features less those of its class
have a mean of zero there, so a cluster is new only if it accounts for a move of the target's mean.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from autoeval.core.arrays import unit_length
from autoeval.data.images import Indices
from autoeval.methods.class_mix import Probabilities
from autoeval.methods.evidence import Network

Points = Float[np.ndarray, "n d"]
Members = Bool[np.ndarray, " n"]

_COMPONENTS = 16
# The components and the first clusters come from this many images. All images then join a cluster.
_CLUSTERED = 1000
_CLUSTER_COUNTS = (2, 4, 8, 12)
_STEPS = 10
# The share of the mean variance that is added to the diagonal of the pooled covariance.
_SHRINKAGE = 0.3
_FEWEST_IMAGES = 8
_LEAST_NOVELTY = 0.05
# A new cluster is more common than in the seed set by this many standard errors.
_STANDARD_ERRORS = 3.0
# It lies this many times as far from the seed set as the other images do, and that ratio times their gap is
# at least `_CLEAR`. A shift of all images hits some harder than others, but leaves no wide gap.
_FARTHER, _CLEAR = 1.3, 9.0


def residuals(networks: Sequence[Network], classes: Probabilities) -> Points:
    """Joins the networks' features, less the seed set's mean for each image's probable classes."""
    return np.hstack(
        [
            (unit_length(features) - classes.astype(np.float32) @ state["class_means"])
            / np.sqrt(state["within"] + 1e-9)
            for (_, features), state in networks
            if features is not None and "class_means" in state
        ]
    )


def novelty(points: Points, members: Indices, seed_images: float) -> float:
    """Returns the share of a slice's move from the seed set's mean that may be new, at most 1.

    A camera that the seed set had too has a look of its own, but the other cameras make up for it. Only a
    new look moves the whole target's mean. One standard error of that move is added, to be safe.
    """
    own = points[members].sum(axis=0)
    if not own.any():
        return 1
    along = points @ own
    moved = along.mean() + along.std() * np.sqrt(1 / len(points) + 1 / seed_images)
    return float(np.clip(moved * len(points) / (own @ own), _LEAST_NOVELTY, 1))


def new_cluster(points: Points, seed_images: float) -> Members | None:
    """Returns the clearest new cluster, if there is one. `points` are `residuals` in random order."""
    found = [split for split in _splits(points) if split.has_grown(seed_images) and split.stands_out(points)]
    return max(found, key=lambda split: split.explained).members if found else None


class _Split(NamedTuple):
    """Two groups, along the line that best separates them. The seed set's mean lies at 0.

    The `members` lie at `inside` and the others at `outside`, in standard deviations within the groups.
    """

    members: Members
    inside: float
    outside: float

    @property
    def explained(self) -> float:
        """The variance between the groups."""
        return float(self.members.var()) * (self.inside - self.outside) ** 2

    def has_grown(self, seed_images: float) -> bool:
        """Tests the members' share against the share of them that would give the seed set its mean."""
        gap, count = self.inside - self.outside, len(self.members)
        in_seed_set = -self.outside / gap
        pooled = np.average([self.members.mean(), np.clip(in_seed_set, 0, 1)], weights=[count, seed_images])
        variance = (pooled * (1 - pooled) + gap**-2) * (1 / count + 1 / seed_images)
        return bool(self.members.mean() - in_seed_set > _STANDARD_ERRORS * np.sqrt(variance))

    def stands_out(self, points: Points) -> bool:
        """Whether the members have moved more than the others, in all dimensions and not only on the line."""
        own, others = (
            np.linalg.norm(rows.astype(points.dtype) @ points) / rows.sum()
            for rows in (self.members, ~self.members)
        )
        return bool(own > max(_FARTHER, _CLEAR / (self.inside - self.outside)) * others)


def _splits(points: Points) -> Iterator[_Split]:
    """Sets each of Ward's clusters against all other images, in the leading principal components."""
    from scipy.cluster.hierarchy import fcluster, linkage  # slow to import
    from scipy.linalg import eigh

    centred = points[:_CLUSTERED] - points[:_CLUSTERED].mean(axis=0)
    if (count := len(centred)) < max(_COMPONENTS, 2 * _FEWEST_IMAGES):
        return
    _, by_image = eigh(centred @ centred.T, subset_by_index=[count - _COMPONENTS, count - 1])
    reduced = (points @ unit_length(by_image.T @ centred).T).astype(float)
    tree = linkage(reduced[:_CLUSTERED], "ward")
    for clusters in (fcluster(tree, most, "maxclust") for most in _CLUSTER_COUNTS):
        for cluster in np.unique(clusters):
            if split := _refined(reduced, clusters == cluster):
                yield split


def _refined(points: Points, members: Members) -> _Split | None:
    """Moves images between two groups by Fisher's discriminant. `members` may cover only the first images."""
    for _ in range(_STEPS):
        if not 1 < members.sum() < len(members) - 1:
            return None
        known = points[: len(members)]
        inside, outside = known[members].mean(axis=0), known[~members].mean(axis=0)
        scatter = np.cov((known - np.where(members[:, None], inside, outside)).T)
        ridge = (_SHRINKAGE * scatter.diagonal().mean() + 1e-9) * np.eye(len(scatter))
        direction = np.linalg.solve(scatter + ridge, inside - outside)
        members, before = (points - (inside + outside) / 2) @ direction > 0, members
        if np.array_equal(members, before):
            break
    if not _FEWEST_IMAGES <= members.sum() <= len(members) - _FEWEST_IMAGES:
        return None
    places = points @ direction
    centres = places[members].mean(), places[~members].mean()
    deviation = np.std(places - np.where(members, *centres)) + 1e-6 * np.ptp(centres)
    return _Split(members, *(float(centre / deviation) for centre in centres))
