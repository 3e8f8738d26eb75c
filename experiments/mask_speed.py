"""The time to count a pair of 2,000 x 2,000 masks, beside scikit-learn's `confusion_matrix`."""

import timeit
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix

from autoeval.cli.running import new_app, run
from autoeval.metrics.masks import count_pixels
from experiments import common
from experiments.common import Preset
from experiments.pages import Table

_SIDE = 2000
_REPEATS = {Preset.QUICK: 2, Preset.CPU: 10, Preset.PAPER: 30}

app = new_app()


@app.command(help=__doc__)
def main(
    out: common.OutOption,
    data: common.UnreadDataOption = None,
    preset: common.PresetOption = Preset.QUICK,
) -> None:
    common.check_out(out)
    cases = [_timed(labels, patch, _REPEATS[preset]) for labels in (1, 20, 150) for patch in (1, 100)]
    rows = [
        [
            str(c["labels"]),
            str(c["patch"]),
            *(f"{1000 * c[name]:.1f}" for name in ("ours", "scikit_learn")),
            f"{c['scikit_learn'] / c['ours']:.0f}",
        ]
        for c in cases
    ]
    page = [
        f"# Counting pixels, preset `{preset}`",
        f"Random {_SIDE:,} x {_SIDE:,} masks of square patches, from NumPy arrays to counts on the host. "
        f"Times are the medians of {_REPEATS[preset]} calls after a first one, which compiles.",
        Table("times", [["Labels", "Patch, px", "autoeval, ms", "scikit-learn, ms", "Ratio"], *rows]),
    ]
    common.write_results(out, {"preset": preset, "cases": cases}, page)  # type: ignore[arg-type]


def _timed(labels: int, patch: int, repeats: int) -> dict[str, Any]:
    patches = np.random.default_rng(0).integers(0, labels + 1, (2, _SIDE // patch, _SIDE // patch), np.uint8)
    predicted, annotated = patches.repeat(patch, axis=1).repeat(patch, axis=2)
    ours = partial(count_pixels, predicted, annotated, labels)
    theirs = partial(confusion_matrix, annotated.ravel(), predicted.ravel(), labels=np.arange(labels + 1))
    np.testing.assert_array_equal(ours()[:, 0], theirs().diagonal()[1:])
    seconds = [float(np.median(timeit.repeat(each, number=1, repeat=repeats))) for each in (ours, theirs)]
    return {"labels": labels, "patch": patch, "ours": seconds[0], "scikit_learn": seconds[1]}


if __name__ == "__main__":
    run(app, "python -m experiments.mask_speed")
