"""What the engine needs to know of labels by pixel."""

from dataclasses import replace

import numpy as np
from jaxtyping import Int

from autoeval.data.masks import Annotations
from autoeval.shifts.recipe import Recipe

_ON_SURROUNDINGS = ("crop", "difference", "lines", "neighbours", "overlay", "photograph", "texture")


def for_annotations(recipe: Recipe) -> Recipe:
    """`thickness` moves edges by their brightness, which a mask cannot follow. Companions classify."""
    steps = [replace(each, probability=0) if each.op == "thickness" else each for each in recipe.steps]
    return replace(recipe, steps=steps, companion_images=0)


def needs_foreground(recipe: Recipe) -> bool:
    """Whether it has a use for photographs, or for a mask of all that is annotated."""
    return bool(recipe.background) or any(s.probability and s.op in _ON_SURROUNDINGS for s in recipe.steps)


def pixel_values(annotations: Annotations, background: int) -> Int[np.ndarray, " values"]:
    """The background's first."""
    others = np.setdiff1d(np.arange(int(annotations.max()) + 1), [background])
    return np.array([background, *others], annotations.dtype)


def rarest_labels(annotations: Annotations, values: Int[np.ndarray, " values"]) -> Int[np.ndarray, " n"]:
    """An image counts for the rarest label that it has, so that both pools get each label."""
    has = np.stack([(annotations == value).any(axis=(1, 2)) for value in values[1:]], axis=1)
    return np.where(has.any(axis=1), np.where(has, has.sum(axis=0), np.inf).argmin(axis=1), -1)
