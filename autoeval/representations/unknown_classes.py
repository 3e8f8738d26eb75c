"""Finds the images of a set that seem to belong to none of the model's classes.

An image's likeness is its cosine to the nearest seed image in the encoder's features, scaled so that 1 is
usual for a clear example of that class. A shift lowers every likeness, so each is judged beside the others.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from autoeval.core.storage import Arrays
from autoeval.representations.base import Encoded
from autoeval.representations.features import unit_length

# The likeness at this quantile stands for the clear examples of a class or of a set.
_CLEAR = 0.75

# Copies and bursts among the seed images would raise their class's scale. So cosines from `_COPY` up are left
# out, and the scale is at most `_WIDEST_SPREAD` times the lower quartile.
_COPY, _WIDEST_SPREAD, _SMALLEST_USUAL = 0.98, 1.5, 0.05

# With fewer seed images of the predicted class, its real members would seem unknown.
_FEWEST_REFERENCES = 10

# An image is unknown below this share of its class's clear examples.
_OF_ITS_CLASS = 0.6

# Unknown images can fill a class on their own, so there is also a limit for the whole set. It falls steeply
# with the set's likeness, because a shift lowers the likeness of some classes much more than of others.
_OF_THE_SET, _STEEPNESS = 0.65, 4

# A new class forms a cluster, so each likeness is averaged with those of the image's neighbours in the set.
_MOST_NEIGHBOURS, _IMAGES_FOR_A_NEIGHBOUR = 10, 20

# Cosines are computed for this many images at a time, to bound the memory.
_BLOCK = 512


def fit_references(encoded: Encoded, classes: int) -> Arrays:
    """Scales the seed images' features, so that a product with a row of unit length is a likeness."""
    rows, usual = np.asarray(unit_length(jnp.asarray(encoded.features))), np.ones(classes, np.float32)
    for each in np.unique(encoded.labels):
        cosines = rows[encoded.labels == each] @ rows.T
        nearest = np.where(cosines < _COPY, cosines, 0).max(axis=1)
        low, clear = np.quantile(nearest, [1 - _CLEAR, _CLEAR])
        usual[each] = max(min(clear, _WIDEST_SPREAD * low), _SMALLEST_USUAL)
    return {
        "references": rows / usual[encoded.labels, None],
        "has_references": np.bincount(encoded.labels, minlength=classes) >= _FEWEST_REFERENCES,
    }


def seem_unknown(
    state: Any, rows: Float[Array, "n d"], assigned: Int[Array, " n"], predicted: Int[Array, " n"]
) -> Bool[Array, " n"]:
    """`rows` have unit length. The probe `assigned` each to a class, and the model `predicted` one."""
    centred = unit_length(rows - rows.mean(axis=0))
    _, neighbours = _nearest(
        centred, centred, 1 + min(_MOST_NEIGHBOURS, len(rows) // _IMAGES_FOR_A_NEIGHBOUR)
    )
    likeness = _nearest(rows, state["references"], 1)[0][neighbours, 0].mean(axis=1)
    for_the_set = _OF_THE_SET * jnp.quantile(likeness, _CLEAR).clip(0, 1) ** _STEEPNESS
    for_the_class = _OF_ITS_CLASS * _clear_in_own_class(likeness, assigned, len(state["has_references"]))
    return (likeness < jnp.maximum(for_the_set, for_the_class)) & state["has_references"][predicted]


def _clear_in_own_class(
    likeness: Float[Array, " n"], assigned: Int[Array, " n"], classes: int
) -> Float[Array, " n"]:
    counts = jnp.bincount(assigned, length=classes)
    places = jnp.cumsum(counts) - counts + jnp.floor(_CLEAR * (counts - 1)).astype(jnp.int32)
    return likeness[jnp.lexsort((likeness, assigned))][places[assigned]]


def _nearest(
    rows: Float[Array, "n d"], others: Float[Array, "m d"], count: int
) -> tuple[Float[Array, "n count"], Int[Array, "n count"]]:
    """Returns each row's largest products with the others, and those others' indices."""
    return jax.lax.map(lambda row: jax.lax.top_k(others @ row, count), rows, batch_size=_BLOCK)
