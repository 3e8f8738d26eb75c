"""Checks a GPU or TPU against the CPU, and times it. It needs no data and no network.

On a machine without one, the CPU takes the accelerator's path through the code, at a small size.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from experiments import common
from experiments.common import Preset, Workspace
from experiments.render import Page, Record, Results, groups, number
from experiments.speed.timing import Side, in_a_new_process, side_by_side
from experiments.tables import Table

TITLE = "Accelerator"

# The largest differences from the CPU. An op's rounding can carry a pixel over a threshold, and an image over
# a class's border. Training magnifies such differences, so two fits agree less well than one that is moved.
_LIMITS = {
    "recipe": (1.0, "grey levels"),
    "representation": (2.0, "% of its size"),
    "default": (5.0, "points"),
    "moved evaluator": (1.0, "points"),
}

# Sets and their size: for LeNet-5 on digits, and with the images' side for ResNet-50.
_SIZES = {True: ((4000, 10_000), (224, 24, 1024)), False: ((8, 1000), (64, 2, 16))}


def main(data: common.UnreadDataOption = None, out: common.OutOption = Path("out/accelerator")) -> None:
    start = time.perf_counter()
    # This process starts no device before the end, so that each of the others has it to itself.
    has_accelerator = in_a_new_process("devices:has_accelerator")
    workspace = Workspace(out, Preset.PAPER if has_accelerator else Preset.QUICK)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print("Computing on the CPU.", flush=True)
        expected = in_a_new_process("devices:on_the_cpu", folder, "values")
        print("Computing on the accelerator's path.", flush=True)
        found = in_a_new_process("devices:on_the_accelerator", folder)
        returned = in_a_new_process("devices:on_the_cpu", folder, "moved")
        rows = list(_checks(expected, found, returned))
        print("Timing.", flush=True)
        rows += _timings(folder, *_SIZES[has_accelerator])
    workspace.finish(
        "accelerator", rows, has_accelerator=has_accelerator, seconds=time.perf_counter() - start
    )
    if failed := [row["name"] for row in rows if not row.get("agrees", True)]:
        sys.exit(f"Error: the devices disagree on {', '.join(failed)}.")


Values = dict[tuple[str, str], np.ndarray]


def _checks(expected: Values, found: Values, returned: Values) -> Iterator[Record]:
    def check(part: str, name: str, ours: np.ndarray, theirs: np.ndarray) -> Record:
        gaps = np.abs(np.subtract(ours, theirs, dtype=float))
        if part == "recipe":
            difference = gaps.reshape(len(gaps), -1).mean(axis=1).max()
        else:
            difference = 100 * gaps.mean() / (np.abs(ours).mean() + 1e-6 if part == "representation" else 1)
        return {
            "kind": "check",
            "part": part,
            "name": name,
            "difference": difference,
            "agrees": bool(difference <= _LIMITS[part][0]),
        }

    for (part, name), values in expected.items():
        yield check(part, name, values, found[part, name])
        if part == "default":
            yield check("moved evaluator", f"{name}, to the accelerator", values, found["moved", name])
            yield check("moved evaluator", f"{name}, to the CPU", returned["moved", name], found[part, name])


def _timings(folder: Path, digits: tuple[int, int], resnet: tuple[int, int, int]) -> Iterator[Record]:
    works: dict[str, dict[str, Side]] = {
        f"LeNet-5, {digits[0]:,} sets of {digits[1]:,} digits": {
            "ours": ("devices:digit_rows", (folder, *digits))
        },
        f"ResNet-50 at {resnet[0]} px, {resnet[1]:,} sets of {resnet[2]:,}": {
            "ours": ("ours:resnet_rows", (folder, *resnet)),
            "alone": ("ours:resnet_alone", (folder, *resnet)),
        },
    }
    for name, sides in works.items():
        measured = side_by_side(sides)
        share = {"share": measured["alone"][0]["ratio"]} if "alone" in sides else {}
        yield {"kind": "time", "name": name, **measured["ours"][0], **share}


def page(results: Results) -> Page:
    settings = results.settings
    where = "" if settings["has_accelerator"] else "**There was no accelerator**, so a CPU took its path. "
    yield f"{where}The run took {settings['seconds'] / 60:.1f} minutes."
    yield "## Seed images to table rows"
    cells = [
        [
            row.name,
            f"{row.items / row.rate:.1f}",
            f"{row.compile_seconds + row.warm_up_seconds:.1f}",
            f"{row.rate:,.0f}",
            number(100 * row.share, ".0f"),
        ]
        for row in results.of("time").itertuples()
    ]
    yield Table(
        "times", ["Work", "Seconds", "Compiling and warm-up, s", "Images/s", "% of the model alone"], cells
    )
    for part, rows in groups(results.of("check"), "part"):
        limit, unit = _LIMITS[part]
        yield f"## Each {part}"
        cells = [
            [row.name, f"{row.difference:.2g}", "yes" if row.agrees else "NO"] for row in rows.itertuples()
        ]
        yield Table(part, [part.capitalize(), f"Difference, {unit}", f"Within {limit:g}"], cells)


if __name__ == "__main__":
    common.run(main, cache=False)
