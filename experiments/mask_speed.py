"""The time to count a pair of 2,000 x 2,000 masks, beside scikit-learn's `confusion_matrix`."""

import timeit
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix

from autoeval.metrics.masks import count_pixels
from experiments import common
from experiments.common import Preset, Workspace
from experiments.render import Page, Results
from experiments.tables import Table

TITLE = "Counting pixels"
_SIDE = 2000
_REPEATS = {Preset.QUICK: 2, Preset.CPU: 10, Preset.PAPER: 30}


def main(
    out: common.OutOption,
    data: common.UnreadDataOption = None,
    preset: common.PresetOption = Preset.QUICK,
) -> None:
    workspace = Workspace(out, preset)
    rows = [_timed(labels, patch, _REPEATS[preset]) for labels in (1, 20, 150) for patch in (1, 100)]
    workspace.finish("mask_speed", rows, repeats=_REPEATS[preset])


def _timed(labels: int, patch: int, repeats: int) -> dict[str, Any]:
    patches = np.random.default_rng(0).integers(0, labels + 1, (2, _SIDE // patch, _SIDE // patch), np.uint8)
    predicted, annotated = patches.repeat(patch, axis=1).repeat(patch, axis=2)
    ours = partial(count_pixels, predicted, annotated, labels)
    theirs = partial(confusion_matrix, annotated.ravel(), predicted.ravel(), labels=np.arange(labels + 1))
    np.testing.assert_array_equal(ours()[:, 0], theirs().diagonal()[1:])
    seconds = [float(np.median(timeit.repeat(side, number=1, repeat=repeats))) for side in (ours, theirs)]
    return {"kind": "time", "labels": labels, "patch": patch, "ours": seconds[0], "scikit_learn": seconds[1]}


def page(results: Results) -> Page:
    yield (
        f"Random {_SIDE:,} x {_SIDE:,} masks of square patches, from NumPy arrays to counts on the host. "
        f"Times are the medians of {results.settings['repeats']} calls after a first one, which compiles."
    )
    cells = [
        [
            row.labels,
            row.patch,
            f"{1000 * row.ours:.1f}",
            f"{1000 * row.scikit_learn:.1f}",
            f"{row.scikit_learn / row.ours:.0f}",
        ]
        for row in results.of("time").itertuples()
    ]
    yield Table("times", ["Labels", "Patch, px", "autoeval, ms", "scikit-learn, ms", "Ratio"], cells)


if __name__ == "__main__":
    common.run(main)
