"""6 x 6 images of a vertical (1) or horizontal (0) bar, two views for each subject."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

import autoeval
from autoeval import Recipe, Step

SIDE, VIEWS, NOISE = 6, 2, 0.04
SWAP = {0: 1, 1: 0}


class Bars(NamedTuple):
    images: Float[np.ndarray, "n 6 6 1"]
    labels: Int[np.ndarray, " n"]
    groups: np.ndarray


def draw_bars(collection: str, subjects: int, seed: int, noise: float = NOISE) -> Bars:
    """Draws a collection of subjects. Each collection has its own random stream, and numbers from 0."""
    rng = np.random.default_rng([seed, *collection.encode()])
    labels, places = np.arange(subjects) % 2, rng.integers(1, SIDE - 1, subjects)
    columns = np.broadcast_to((np.arange(SIDE) == places[:, None])[:, None], (subjects, SIDE, SIDE))
    bars = np.where(labels[:, None, None] == 1, columns, columns.swapaxes(1, 2))
    clean = rng.uniform(0, 0.15, (subjects, 1, 1)) + rng.uniform(0.6, 1, (subjects, 1, 1)) * bars
    numbers = np.repeat(np.arange(subjects), VIEWS)
    views = (clean[numbers] + rng.normal(0, noise, (len(numbers), SIDE, SIDE))).clip(0, 1)
    groups = np.stack([np.full(len(numbers), collection), numbers.astype(str)], axis=1)
    return Bars(views[..., None].astype(np.float32), labels[numbers], groups)


def transformed(bars: Bars, op: str, rule: object) -> Bars:
    """Applies `op` once to each image, and `rule` to its label."""
    recipe, count = Recipe(op, [Step(op, 1, 1)], rules={op: rule}), len(bars.labels)
    drawn = autoeval.draw_set(bars.images, bars.labels, 0, set_size=count, recipe=recipe)
    # A set's order depends only on the seed and its number, so this one shows where each image came from.
    unchanged = Recipe(op, [Step(op, 0, 0)], rules={op: "keep"})
    origins = autoeval.draw_set(bars.images, np.arange(count), 0, set_size=count, recipe=unchanged).labels
    return Bars(drawn.images, drawn.labels, bars.groups[origins])


def with_mirrored_copies(bars: Bars) -> Bars:
    return Bars(*map(np.concatenate, zip(bars, transformed(bars, "mirror", "keep"), strict=True)))
