"""A contact sheet that shows example images from some sample sets."""

from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from autoeval.core.storage import PathLike
from autoeval.data.images import Images
from autoeval.data.masks import checked_masks
from autoeval.evaluator.evaluator import Evaluator
from autoeval.io.photographs import Backgrounds
from autoeval.report.figures import save_figure
from autoeval.shifts.pools import renumbered
from autoeval.shifts.recipe import as_recipe
from autoeval.shifts.sampler import SeedImages, make_sampler

_SETS = 12
_IMAGES = 14


def save_sheet(
    evaluator: Evaluator,
    seed_images: Images,
    labels: np.ndarray,
    backgrounds: Backgrounds,
    path: PathLike,
    masks: Any = None,
) -> None:
    """Saves the first images of some sets, which are evenly spaced from the easiest to the hardest."""
    metaset, settings = evaluator.metaset, evaluator.settings
    convert, recipe = evaluator._state.model.preprocessing, as_recipe(settings["recipe"])
    masks = None if masks is None else checked_masks(masks, seed_images, convert)
    sampler = make_sampler(
        recipe, SeedImages(convert(seed_images), renumbered(labels), masks), backgrounds, settings["seed"]
    )
    ranks = np.linspace(0, len(metaset) - 1, min(_SETS, len(metaset))).round().astype(int)
    rows = np.argsort(-metaset.accuracy, kind="stable")[ranks]
    figure = Figure(figsize=(9.6, 0.55 * len(rows) + 0.45))
    figure.subplots_adjust(0.26, 0.01, 0.995, 1 - 0.4 / figure.get_figheight(), hspace=0.1)
    figure.suptitle("Sample sets, from the easiest to the hardest")
    for axes, row in zip(figure.subplots(len(rows), squeeze=False)[:, 0], rows, strict=True):
        drawn = sampler.draw(int(metaset.numbers[row]), _IMAGES)
        framed = np.pad(drawn.images, ((0, 0), (0, 0), (1, 1), (0, 0)), constant_values=1)
        axes.imshow(np.hstack(list(framed)), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        label = (
            f"Set {metaset.numbers[row]}: {metaset.accuracy[row]:.1%} right\n{fill(', '.join(drawn.ops), 40)}"
        )
        axes.set_ylabel(label, rotation=0, ha="right", va="center", fontsize=8, parse_math=False)
        axes.set(xticks=[], yticks=[], frame_on=False)
    save_figure(figure, path)
