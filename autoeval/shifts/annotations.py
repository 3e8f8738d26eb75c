"""Adapts recipes and seed sets to segmentation, where every pixel has a label."""

from dataclasses import replace

import numpy as np
from jaxtyping import Int

from autoeval.data.masks import Annotations
from autoeval.shifts.recipe import Recipe

_ON_SURROUNDINGS = ("crop", "difference", "lines", "neighbours", "overlay", "photograph", "texture")


def for_annotations(recipe: Recipe) -> Recipe:
    """Adapts a recipe to a segmenter.

    `thickness` is switched off, since it moves edges by their brightness, which a mask cannot follow. No
    images are kept for the companion, since it is a classifier.
    """
    steps = [replace(each, probability=0) if each.op == "thickness" else each for each in recipe.steps]
    return replace(recipe, steps=steps, companion_images=0)


def needs_foreground(recipe: Recipe) -> bool:
    """Whether the recipe needs photographs, or a mask of all annotated pixels."""
    return bool(recipe.background) or any(s.probability and s.op in _ON_SURROUNDINGS for s in recipe.steps)


def pixel_values(annotations: Annotations, background: int) -> Int[np.ndarray, " values"]:
    """Returns the labels that a pixel may have, with the background first."""
    others = np.setdiff1d(np.arange(int(annotations.max()) + 1), [background])
    return np.array([background, *others], annotations.dtype)


def rarest_labels(annotations: Annotations, values: Int[np.ndarray, " values"]) -> Int[np.ndarray, " n"]:
    """Returns each image's rarest label. Splitting by it gives training and validation sets every label."""
    has = np.stack([(annotations == value).any(axis=(1, 2)) for value in values[1:]], axis=1)
    return np.where(has.any(axis=1), np.where(has, has.sum(axis=0), np.inf).argmin(axis=1), -1)
