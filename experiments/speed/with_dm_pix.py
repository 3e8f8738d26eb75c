"""dm_pix under `jit` and `vmap`, in our own frame: ops chosen for a set, small batches and threads.

Its rotation and translation match the recipe's. For the other four ops, it gets ours.
"""

import math
from dataclasses import replace
from pathlib import Path

import dm_pix
import jax
import jax.numpy as jnp
from jaxtyping import Array

from autoeval import Op, Recipe
from autoeval.shifts.ops.arrays import Image, direction
from experiments.speed import ours
from experiments.speed.timing import Work

_FARTHEST = next(step.high for step in Recipe.named("paper").steps if step.op == "translation")


def _rotate(image: Image, degrees: Array, key: Array) -> Image:
    return dm_pix.rotate(image, jnp.deg2rad(degrees), order=1, mode="constant")  # type: ignore[arg-type]


def _translate(image: Image, distance: Array, key: Array) -> Image:
    """Padding and cropping is several times faster than `affine_transform`."""
    margin = math.ceil(_FARTHEST * max(image.shape))
    move = jnp.round(distance * direction(key)[::-1] * jnp.array(image.shape[:2])).astype(jnp.int32)
    padded = dm_pix.pad_to_size(image, image.shape[0] + 2 * margin, image.shape[1] + 2 * margin)
    return jax.lax.dynamic_slice(padded, (*(margin - move), 0), image.shape)


def images(folder: Path, side: int, sets: int, set_size: int, compared: int) -> Work:
    paper, theirs = Recipe.named("paper", version=1), {"rotation": _rotate, "translation": _translate}
    steps = [replace(s, op=Op(s.op, theirs[s.op])) if s.op in theirs else s for s in paper.steps]  # type: ignore[arg-type, index]
    return ours.images(folder, side, sets, set_size, compared, replace(paper, steps=steps))
