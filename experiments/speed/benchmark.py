"""Our speed beside Pillow, albumentations, dm_pix, PyTorch and SciPy, and how time and memory grow."""

import os
import sys
import tempfile
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pandas import DataFrame
from typer import Option

from experiments import common
from experiments.common import Preset, Workspace
from experiments.render import (
    DATA,
    Page,
    Record,
    Results,
    Table,
    groups,
    number,
    read_results,
    timing_rows,
    where,
)
from experiments.speed.timing import in_new_processes, measure

TITLE = "Speed"
_OPS_SHOWN = 8

Figures = dict[str, Any]
# By the name of the work, and then of the side.
Works = dict[str, dict[str, Figures]]

OURS = "autoeval"

# Outputs are compared on this many sets, which between them have every op.
_COMPARED = 6

# Peers round to 8 bits after each op and treat borders in their own ways.
_MOST_GREY_LEVELS = 3.0
# dm_pix's rotation blackens the outermost half pixel too, which is 4% of a small image.
_MOST_GREY_LEVELS_FOR_DM_PIX = 6.0
_MOST_POINTS = 3.0
_MOST_DISTANCE_PERCENT = 5.0


@dataclass(frozen=True)
class Sizes:
    """Pairs are sets and images in a set. Peers get a part of the `rows` sets, since they take longer.

    Attributes:
        files: The JPEG files of one estimate.
        resnet: The images' side, and a pair, for ResNet-50's rows.
        queued: Pairs for which the accelerator's path is measured.
        weights: Sizes of a model in MB, whose compilation is timed.
        large: The large seed set's images, their side and their classes.
    """

    images: dict[int, tuple[int, int]]
    rows: tuple[int, int]
    peer_rows: int
    wide: tuple[int, int]
    features: int
    distance_images: tuple[int, ...]
    usual: tuple[int, int]
    usual_target: int
    natural: tuple[int, int]
    large: tuple[int, int, int] = (50_000, 224, 1000)
    files: int = 1024
    resnet: tuple[int, int, int] = (224, 4, 32)
    queued: tuple[tuple[int, int], ...] = ((64, 500), (4, 10_000))
    weights: tuple[int, ...] = (1, 100, 400)


_CPU = Sizes(
    images={28: (120, 1024), 224: (60, 32)},
    rows=(80, 2048),
    peer_rows=40,
    wide=(120, 512),
    features=2048,
    distance_images=(500, 5000),
    usual=(1000, 500),
    usual_target=10_000,
    natural=(1600, 500),
)
SIZES = {
    Preset.QUICK: Sizes({28: (20, 512)}, (12, 2048), 6, (16, 256), 512, (200,), (8, 100), 1000, (60, 100)),
    Preset.CPU: _CPU,
    Preset.PAPER: replace(_CPU, rows=(4000, 10_000), files=20_000, resnet=(224, 100, 1024)),
}

_PEERS = ("albumentations", "dm_pix", "torch", "torchvision")


class Part(StrEnum):
    IMAGES = "images"
    ROWS = "rows"
    DISTANCE = "distance"
    WIDE = "wide"
    GROWTH = "growth"
    FILES = "files"
    RESNET = "resnet"
    ACCELERATOR = "accelerator"
    LARGE = "large"


def main(
    data: common.DataOption,
    out: common.OutOption,
    preset: common.PresetOption = Preset.QUICK,
    part: Annotated[
        list[Part] | None, Option(help="Run this part alone, and keep the others' results. May be repeated.")
    ] = None,
) -> None:
    workspace = Workspace(out, preset)
    chosen = part or ([Part.IMAGES, Part.ROWS, Part.DISTANCE] if preset == Preset.QUICK else list(Part))
    kept = [row for row in earlier_rows(out, preset) if row["kind"] not in chosen] if part else []
    measured = list[Record]()
    # This process starts no device before the end, so that each side has an accelerator to itself.
    with tempfile.TemporaryDirectory() as folder:
        in_new_processes("ours:write_inputs", (data, Path(folder)))
        for name in dict.fromkeys(chosen):
            print(f"Timing: {name}.", flush=True)
            measured += timing_rows(name, _PARTS[name](Path(folder), SIZES[preset]))
    missing = [name for name in _PEERS if not find_spec(name)]
    versions = {name: version(name) for name in ("pillow", "scipy", *_PEERS) if name not in missing}
    workspace.finish(
        "speed.benchmark", kept + measured, sizes=asdict(SIZES[preset]), peers=versions, missing=missing
    )
    if not all(row.get("alike", True) for row in kept + measured):
        sys.exit("Error: some outputs are not alike, so their ratios mean nothing. See the table.")


def earlier_rows(out: Path, preset: Preset) -> list[Record]:
    """Reads what an earlier run at this preset left in the folder, in either format."""
    paths = [path for path in (out / DATA, out / "results.json") if path.exists()]
    if not paths or (earlier := read_results(paths[0])).settings.get("preset") != preset:
        return []
    return [row.dropna().to_dict() for _, row in earlier.table.iterrows()]


def images(folder: Path, sizes: Sizes) -> Works:
    results = {}
    for side, (sets, size) in sizes.images.items():
        (script,) = in_new_processes("ours:write_script", (folder, side, sets, size))
        shares = [(script, numbers, _COMPARED) for numbers in _shares(sets)]
        sides = {
            OURS: measure("ours:images", (folder, side, sets, size, _COMPARED)),
            "Pillow": measure("peers:images", *shares),
        }
        if find_spec("albumentations"):
            sides["albumentations"] = measure("with_albumentations:images", *shares)
        if find_spec("dm_pix"):
            sides["dm_pix"] = measure("with_dm_pix:images", (folder, side, sets, size, _COMPARED))
        for name, (figures, drawn) in sides.items():
            difference = np.abs(drawn.astype(np.int16) - sides[OURS][1]).mean(axis=(1, 2, 3, 4)).max()
            limit = _MOST_GREY_LEVELS_FOR_DM_PIX if name == "dm_pix" else _MOST_GREY_LEVELS
            figures |= _likeness("grey levels", difference, limit)
        results[f"The `paper` recipe at {side} x {side}, {sets:,} sets of {size:,}"] = _figures(sides)
    return results


def rows(folder: Path, sizes: Sizes) -> Works:
    sets, size = sizes.rows
    (script,) = in_new_processes("ours:write_script", (folder, 28, sizes.peer_rows, size))
    shares = [(script, folder / "model", numbers, _COMPARED) for numbers in _shares(sizes.peer_rows)]
    sides = {
        OURS: measure("ours:rows", (folder, sets, size, _COMPARED)),
        f"{OURS} in bfloat16": measure("ours:rows", (folder, sizes.peer_rows, size, _COMPARED, True)),
    }
    if find_spec("torch"):
        sides["Pillow, PyTorch and SciPy"] = measure("with_torch:rows", *shares)
    if find_spec("torchvision"):
        (on_gpu,) = in_new_processes("with_torchvision:has_gpu", ())
        whole = (script, folder / "model", range(sizes.peer_rows), _COMPARED)
        sides["torchvision, PyTorch and SciPy"] = measure(
            "with_torchvision:rows", *([whole] if on_gpu else shares)
        )
    accuracy, distance = sides[OURS][1].T
    for name, (figures, found) in sides.items():
        # With one magnitude for a batch, torchvision's sets are like ours only on average.
        across_sets = np.mean if name.startswith("torchvision") else np.abs
        off, percent = (
            100 * np.abs(across_sets(gaps)).max()
            for gaps in (found[:, 0] - accuracy, found[:, 1] / distance - 1)
        )
        figures |= _likeness("points", off, _MOST_POINTS)
        figures["alike"] &= bool(percent <= _MOST_DISTANCE_PERCENT)
        figures["difference"] |= {"% of FD": float(percent)}
    alone = {
        name: measure("ours:classifier_alone", (folder, sizes.peer_rows, size, tuned))
        for name, tuned in (("our classifier alone", True), ("the same without our compiler option", False))
    }
    return {f"Seed images to table rows, LeNet-5, {sets:,} sets of {size:,}": _figures(sides | alone)}


def distance(folder: Path, sizes: Sizes) -> Works:
    results = {}
    for count in sizes.distance_images:
        sides = {
            OURS: measure("ours:distance", (count, sizes.features)),
            "`frechet_distance`, with the work on both sets": measure(
                "ours:distance_from_scratch", (count, sizes.features)
            ),
            "SciPy's sqrtm": measure("peers:distance", (count, sizes.features)),
        }
        for figures, value in sides.values():
            figures |= _likeness("% of FD", 100 * abs(value / sides[OURS][1] - 1), 0.01)
        results[f"FD at {sizes.features:,} features, {count:,} images, to a known training set"] = _figures(
            sides
        )
    return results


def wide(folder: Path, sizes: Sizes) -> Works:
    arguments = (folder, *sizes.wide)
    stages = {
        "The `wide` shifts": measure("ours:wide_shifts", arguments),
        "LeNet-5 and the paper's representations": measure("ours:wide_rows", (*arguments, False, False)),
        "The companion and the default scores": measure("ours:wide_rows", (*arguments, True, True)),
    }
    paper = {"The `paper` recipe, LeNet-5 and its representations": measure("ours:rows", (*arguments, 2))}
    (ops,) = in_new_processes("ours:op_costs", (folder, max(2, sizes.wide[0] // 4), sizes.wide[1]))
    return {"stages": _figures(stages), "paper": _figures(paper), "ops": ops}


def growth(folder: Path, sizes: Sizes) -> Works:
    sets, size = sizes.usual
    tables = {
        f"{sets:,} sets of {size:,}": measure("ours:growing_rows", (folder, sets, size))
        for sets, size in ((sets, size), (10 * sets, size), (sets, 10 * size))
    }
    targets = {
        f"A target of {count:,}": measure("ours:target", (folder, count))
        for count in (sizes.usual_target, 10 * sizes.usual_target)
    }
    sets, size = sizes.natural
    natural = f"All of `fit` at {sizes.features:,} features, {sets:,} sets of {size:,}"
    return {
        "sizes": _figures(
            tables | targets | {natural: measure("ours:wide_features", (folder, sets, size, sizes.features))}
        )
    }


def files(folder: Path, sizes: Sizes) -> Works:
    if not find_spec("torchvision"):
        return {}
    arguments = (folder, sizes.files)
    in_new_processes("files:write_inputs", arguments)
    sides = {
        OURS: measure("files:estimate", arguments),
        "a `DataLoader` loop": measure("files:data_loader", arguments),
        "the model alone": measure("files:model_alone", arguments),
    }
    return {f"{sizes.files:,} JPEG files to an estimate, PyTorch's ResNet-18 at 224 px": _figures(sides)}


def resnet(folder: Path, sizes: Sizes) -> Works:
    side, sets, size = sizes.resnet
    sides = {
        OURS: measure("ours:resnet_rows", (folder, *sizes.resnet)),
        "the model alone": measure("ours:resnet_alone", (folder, *sizes.resnet)),
    }
    return {f"Seed images to table rows, ResNet-50 at {side} px, {sets:,} sets of {size:,}": _figures(sides)}


def accelerator(folder: Path, sizes: Sizes) -> Works:
    def figures(function: str, *arguments: Any) -> Figures:
        return in_new_processes(f"ours:{function}", (folder, *arguments))[0]

    host = {
        f"`{recipe}`, {sets:,} sets of {size:,}": figures("host_costs", recipe, sets, size)
        for recipe in ("paper", "wide")
        for sets, size in sizes.queued
    }
    return {"host": host, "weights": {f"{size:,} MB": figures("compilation", size) for size in sizes.weights}}


def large(folder: Path, sizes: Sizes) -> Works:
    count, side, classes = sizes.large
    in_new_processes("ours:write_seed_set", (folder, count, side, classes))
    (figures,) = in_new_processes("ours:fit_seed_set", (folder, count, classes))
    return {"fits": {f"{count:,} images of {side} px, {classes:,} classes": figures}}


def _shares(sets: int) -> list[range]:
    """Divides the sets among processes, one for each core."""
    cores = min(os.cpu_count() or 1, sets)
    return [range(core, sets, cores) for core in range(cores)]


def _likeness(unit: str, difference: float, limit: float) -> Figures:
    return {"difference": {unit: float(difference)}, "alike": bool(difference <= limit)}


def _figures(sides: dict[str, tuple[Figures, Any]]) -> dict[str, Figures]:
    return {name: figures for name, (figures, _) in sides.items()}


_PARTS = {
    work.__name__: work for work in (images, rows, distance, wide, growth, files, resnet, accelerator, large)
}


def page(results: Results) -> Page:
    yield (
        "Each side runs in new processes on all cores. A rate is the median of three runs after "
        "compilation and warm-up; memory is the peak on the host, over all of a side's processes. "
        "The difference is to our output, for the worst of the compared sets."
    )
    for part in (Part.IMAGES, Part.ROWS, Part.RESNET, Part.FILES, Part.DISTANCE):
        for work, sides in groups(results.of(part), "work"):
            yield f"## {work}"
            yield _comparison(work, sides, "Distances/s" if part == Part.DISTANCE else "Images/s")
    if len(results.of(Part.WIDE)):
        yield "## The default path, part by part"
        yield from _wide(*(results.of(Part.WIDE, work=work) for work in ("stages", "paper", "ops")))
    if len(sizes := results.of(Part.GROWTH)):
        yield "## Growth"
        yield "Sets are the `paper` recipe's; the targets and `fit` have the default scores."
        cells = [
            [row.side, f"{row.items / row.rate:.1f}", f"{row.rate:,.0f}", f"{row.peak_gigabytes:.2f}"]
            for row in sizes.itertuples()
        ]
        yield Table("growth", ["Work", "Seconds", "Images/s", "Memory, GB"], cells)
    if len(host := results.of(Part.ACCELERATOR, work="host")):
        yield "## What predicts an accelerator's speed"
        yield (
            "LeNet-5 and its default scores take the accelerator's path. On a CPU, the batches are those for "
            "60 GiB. The host's time is that of our Python threads. A wait is a read from the device."
        )
        cells = [
            [
                row.side,
                f"{row.batch:,}",
                f"{100 * row.padding:.1f}",
                f"{row.host_milliseconds:.1f}",
                f"{row.waits:.2f}",
            ]
            for row in host.itertuples()
        ]
        yield Table(
            "host", ["Sets", "Batch", "Padding, %", "The host's ms for a set", "Waits for a set"], cells
        )
        yield "The time to check, compile and first run a function that closes over its weights:"
        cells = [
            [row.side, f"{row.seconds:.1f}"]
            for row in results.of(Part.ACCELERATOR, work="weights").itertuples()
        ]
        yield Table("weights", ["Weights", "Seconds"], cells)
    if len(fits := results.of(Part.LARGE)):
        yield "## A large seed set"
        yield "All of `fit` with a tiny model, without the encoder and the companion."
        cells = [
            [row.side, f"{row.seconds:.0f}", f"{row.unmapped_gigabytes:.2f}"] for row in fits.itertuples()
        ]
        yield Table("large", ["Seed set", "Seconds", "Memory not mapped from disk, GB"], cells)


def _comparison(work: str, sides: DataFrame, unit: str) -> Table:
    (ours,), cells = where(sides, side=OURS).itertuples(), []
    for _, row in sides.iterrows():
        gaps = row.filter(like="difference in ").dropna()
        difference = ", ".join(
            f"{gap:.2g} {name.removeprefix('difference in ')}" for name, gap in gaps.items()
        )
        cells.append(
            [
                row.side,
                f"{row.rate:,.0f}" if row.rate >= 100 else f"{row.rate:.3g}",
                f"{ours.rate / row.rate:.2f}",
                f"{ours.items / row.rate:.2f}",
                number(row.compile_seconds, ".1f"),
                f"{row.warm_up_seconds:.1f}",
                f"{row.peak_gigabytes:.2f}",
                difference + ("" if row.alike else ": NOT ALIKE") if difference and row.side != OURS else "-",
            ]
        )
    return Table(
        work,
        ["Side", unit, "Ours over it", "Seconds", "Compilation, s", "Warm-up, s", "Memory, GB", "Difference"],
        cells,
    )


def _wide(stages: DataFrame, paper: DataFrame, ops: DataFrame) -> Page:
    stages = stages.assign(added=np.diff(1e6 / stages.rate, prepend=0))
    cells = [
        [row.side, f"{row.added:.1f}", f"{row.rate:,.0f}", number(row.compile_seconds, ".1f")]
        for row in stages.itertuples()
    ]
    yield Table("stages", ["Part", "µs an image", "Images/s with the parts above", "Compilation, s"], cells)
    (row,) = paper.itertuples()
    yield f"{row.side} give {row.rate:,.0f} images/s, {row.rate / stages.rate.iloc[-1]:.1f} times as many."
    yield f"The {_OPS_SHOWN} slowest of the {len(ops)} ops:"
    expected = ops.microseconds * ops.sets
    slowest = ops.assign(share=expected / expected.sum()).nlargest(_OPS_SHOWN, "share")
    cells = [
        [op.side, f"{op.microseconds:.1f}", f"{100 * op.sets:.0f}", f"{100 * op.share:.0f}"]
        for op in slowest.itertuples()
    ]
    yield Table("ops", ["Op", "µs an image", "Sets with it, %", "Share of all ops' time, %"], cells)
