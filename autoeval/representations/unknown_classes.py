"""Finds the images of a set that seem to belong to none of the model's classes.

An image's likeness is its cosine to the nearest seed image in the encoder's features, scaled so that 1 is
usual for a clear example of that class. A shift lowers every likeness, so each is judged beside the others.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from autoeval.representations.base import Encoded
from autoeval.representations.features import unit_length

# The likeness at this quantile stands for the clear examples of a class or of a set.
_CLEAR = 0.75

# An image is unknown below this share of its class's clear examples.
_OF_ITS_CLASS = 0.6

# Unknown images can fill a class on their own, so there is also a limit for the whole set. It falls steeply
# with the set's likeness, because a shift lowers the likeness of some classes much more than of others.
_OF_THE_SET, _STEEPNESS = 0.65, 4

# A new class forms a cluster, so each likeness is averaged with those of the image's neighbours in the set.
_MOST_NEIGHBOURS, _IMAGES_FOR_A_NEIGHBOUR = 10, 20

# Cosines are computed for this many images at a time, to bound the memory.
_BLOCK = 512


def scaled_references(encoded: Encoded) -> Float[np.ndarray, "m d"]:
    """Returns the seed images' features, scaled so that a product with a unit row is a likeness."""
    rows = np.asarray(unit_length(jnp.asarray(encoded.features)))
    nearest = np.asarray(_nearest(rows, rows, 2)[0])[:, 1]
    classes, of_rows = np.unique(encoded.labels, return_inverse=True)
    usual = np.array([np.quantile(nearest[encoded.labels == each], _CLEAR) for each in classes])
    return (rows / np.maximum(usual, 0.05)[of_rows, None]).astype(np.float32)


def seem_unknown(
    rows: Float[Array, "n d"], references: Float[Array, "m d"], assigned: Int[Array, " n"], classes: int
) -> Bool[Array, " n"]:
    """`rows` have unit length, and `assigned` is the class that each resembles most."""
    centred = unit_length(rows - rows.mean(axis=0))
    _, neighbours = _nearest(
        centred, centred, 1 + min(_MOST_NEIGHBOURS, len(rows) // _IMAGES_FOR_A_NEIGHBOUR)
    )
    likeness = _nearest(rows, references, 1)[0][neighbours, 0].mean(axis=1)
    for_the_set = _OF_THE_SET * jnp.quantile(likeness, _CLEAR).clip(0, 1) ** _STEEPNESS
    return likeness < jnp.maximum(
        for_the_set, _OF_ITS_CLASS * _clear_in_own_class(likeness, assigned, classes)
    )


def _clear_in_own_class(
    likeness: Float[Array, " n"], assigned: Int[Array, " n"], classes: int
) -> Float[Array, " n"]:
    counts = jnp.bincount(assigned, length=classes)
    places = jnp.cumsum(counts) - counts + jnp.floor(_CLEAR * (counts - 1)).astype(jnp.int32)
    return likeness[jnp.lexsort((likeness, assigned))][places[assigned]]


def _nearest(
    rows: Float[Array | np.ndarray, "n d"], others: Float[Array | np.ndarray, "m d"], count: int
) -> tuple[Float[Array, "n count"], Int[Array, "n count"]]:
    """Returns each row's largest products with the others, and those others' indices."""
    return jax.lax.map(lambda row: jax.lax.top_k(others @ row, count), rows, batch_size=_BLOCK)
