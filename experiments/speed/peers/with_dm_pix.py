"""dm_pix under `jit` and `vmap`, in our own frame: ops chosen for a set, small batches and threads.

Its rotation and translation match the recipe's. For the other four ops, it gets ours.
"""

from dataclasses import replace
from pathlib import Path

import dm_pix
import jax.numpy as jnp
from jaxtyping import Array

from autoeval import Op, Recipe
from autoeval.shifts.ops import Image, direction
from experiments.speed import ours
from experiments.speed.timing import Work


def _rotate(image: Image, degrees: Array, key: Array) -> Image:
    return dm_pix.rotate(image, jnp.deg2rad(degrees), order=1, mode="constant")  # type: ignore[arg-type]


def _translate(image: Image, distance: Array, key: Array) -> Image:
    move = jnp.round(distance * jnp.append(direction(key)[::-1], 0) * jnp.array(image.shape))
    return dm_pix.affine_transform(image, jnp.ones(3), offset=-move, order=0, mode="constant")


def images(folder: Path, side: int, sets: int, set_size: int, compared: int) -> Work:
    paper, theirs = Recipe.named("paper"), {"rotation": _rotate, "translation": _translate}
    steps = [replace(s, op=Op(s.op, theirs[s.op])) if s.op in theirs else s for s in paper.steps]  # type: ignore[arg-type, index]
    return ours.images(folder, side, sets, set_size, compared, replace(paper, steps=steps))
