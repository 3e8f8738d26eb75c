"""Our speed beside other libraries and an earlier release, and how time and memory grow."""

import os
import sys
import tempfile
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pandas import DataFrame, concat
from scipy.stats import gmean
from typer import Option

import autoeval
from experiments import common
from experiments.common import Preset, Workspace
from experiments.render import DATA, Page, Record, Results, groups, number, read_results, timing_rows, where
from experiments.speed.timing import Side, in_a_new_process, measure, side_by_side
from experiments.tables import Table

TITLE = "Speed"
_OPS_SHOWN = 8

Figures = dict[str, Any]
# By the name of the work, and then of the side.
Works = dict[str, dict[str, Figures]]

OURS, ALONE = "autoeval", "the networks alone"
# The release whose waits are compared with ours.
RELEASE = "0b495f1"

# Outputs are compared on this many sets, which between them have every op.
_COMPARED = 6

# Peers round to 8 bits after each op and treat borders in their own ways.
_MOST_GREY_LEVELS = 3.0
# dm_pix's rotation blackens the outermost half pixel too, which is 4% of a small image.
_MOST_GREY_LEVELS_FOR_DM_PIX = 6.0
_MOST_POINTS = 3.0
_MOST_DISTANCE_PERCENT = 5.0
# A few random images get fog and frost of quite different densities.
_MOST_CHANGE = 20.0


@dataclass(frozen=True)
class Sizes:
    """Pairs are sets and images in a set. Peers get a part of the `rows` sets, since they take longer.

    Attributes:
        files: The JPEG files of one estimate.
        resnet: The images' side, and a pair, for ResNet-50's rows.
        queued: Pairs for which the accelerator's path is measured.
        weights: Sizes of a model in MB, whose compilation is timed.
        large: For each recipe, a large seed set's images, their side and their classes.
        corrupted: For each side, the images that each core corrupts at each severity.
        days: The monitor's days, and their mean size.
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
    large: dict[str, tuple[int, int, int]] = field(
        default_factory=lambda: {"photo": (50_000, 224, 1000), "paper": (20_000, 224, 10)}
    )
    corrupted: dict[int, int] = field(default_factory=lambda: {32: 128, 224: 8})
    days: tuple[int, int] = (40, 300)
    files: int = 256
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

_PEERS = ("albumentations", "dm_pix", "imagecorruptions", "torch", "torchvision")


class Part(StrEnum):
    IMAGES = "images"
    CORRUPTIONS = "corruptions"
    ROWS = "rows"
    WAITING = "waiting"
    MONITOR = "monitor"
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
    release: Annotated[str, Option(help="The commit that the part `waiting` compares with.")] = RELEASE,
) -> None:
    workspace = Workspace(out, preset)
    chosen = part or ([Part.IMAGES, Part.ROWS, Part.DISTANCE] if preset == Preset.QUICK else list(Part))
    kept = [row for row in earlier_rows(out, preset) if row["kind"] not in chosen] if part else []
    measured = list[Record]()
    # This process starts no device before the end, so that each side has an accelerator to itself.
    with tempfile.TemporaryDirectory() as folder:
        in_a_new_process("ours:write_inputs", data, Path(folder))
        if Part.WAITING in chosen:
            print(f"The release is {release}.", flush=True)
            in_a_new_process("waiting:write_inputs", data, Path(folder), release)
        for name in dict.fromkeys(chosen):
            print(f"Timing: {name}.", flush=True)
            measured += timing_rows(name, _PARTS[name](Path(folder), SIZES[preset]))
    missing = [name for name in _PEERS if not find_spec(name)]
    versions = {
        name: version(name.replace("corruptions", "corruptions-imaug"))
        for name in ("pillow", "scipy", *_PEERS)
        if name not in missing
    }
    workspace.finish(
        "speed.benchmark",
        kept + measured,
        sizes=asdict(SIZES[preset]),
        peers=versions,
        missing=missing,
        release=release,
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
        script = in_a_new_process("ours:write_script", folder, side, sets, size)
        shares = [(script, numbers, _COMPARED) for numbers in _shares(sets)]
        asked: dict[str, Side] = {
            OURS: ("ours:images", (folder, side, sets, size, _COMPARED)),
            "Pillow": ("peers:images", *shares),
        }
        if find_spec("albumentations"):
            asked["albumentations"] = ("with_albumentations:images", *shares)
        if find_spec("dm_pix"):
            asked["dm_pix"] = ("with_dm_pix:images", (folder, side, sets, size, _COMPARED))
        sides = side_by_side(asked)
        for name, (figures, drawn) in sides.items():
            difference = np.abs(drawn.astype(np.int16) - sides[OURS][1]).mean(axis=(1, 2, 3, 4)).max()
            limit = _MOST_GREY_LEVELS_FOR_DM_PIX if name == "dm_pix" else _MOST_GREY_LEVELS
            figures |= _likeness("grey levels", difference, limit)
        results[f"The `paper` recipe at {side} x {side}, {sets:,} sets of {size:,}"] = _figures(sides)
    return results


def rows(folder: Path, sizes: Sizes) -> Works:
    sets, size = sizes.rows
    script = in_a_new_process("ours:write_script", folder, 28, sizes.peer_rows, size)
    shares = [(script, folder / "model", numbers, _COMPARED) for numbers in _shares(sizes.peer_rows)]
    asked: dict[str, Side] = {
        OURS: ("ours:rows", (folder, sets, size, _COMPARED)),
        f"{OURS} in bfloat16": ("ours:rows", (folder, sizes.peer_rows, size, _COMPARED, True)),
    }
    if find_spec("torch"):
        asked["Pillow, PyTorch and SciPy"] = ("with_torch:rows", *shares)
    if find_spec("torchvision"):
        on_gpu = in_a_new_process(
            "with_torchvision:has_gpu",
        )
        whole = (script, folder / "model", range(sizes.peer_rows), _COMPARED)
        asked["torchvision, PyTorch and SciPy"] = ("with_torchvision:rows", *([whole] if on_gpu else shares))
    asked[ALONE] = "ours:classifier_alone", (folder, sets, size)
    sides = side_by_side(asked)
    accuracy, distance = sides[OURS][1].T
    for name, (figures, found) in sides.items():
        if name == ALONE:
            continue
        # With one magnitude for a batch, torchvision's sets are like ours only on average.
        across_sets = np.mean if name.startswith("torchvision") else np.abs
        off, percent = (
            100 * np.abs(across_sets(gaps)).max()
            for gaps in (found[:, 0] - accuracy, found[:, 1] / distance - 1)
        )
        figures |= _likeness("points", off, _MOST_POINTS)
        figures["alike"] &= bool(percent <= _MOST_DISTANCE_PERCENT)
        figures["difference"] |= {"% of FD": float(percent)}
    return {f"Seed images to table rows, LeNet-5, {sets:,} sets of {size:,}": _figures(sides)}


def distance(folder: Path, sizes: Sizes) -> Works:
    results = {}
    for count in sizes.distance_images:
        asked: dict[str, Side] = {
            OURS: ("ours:distance", (count, sizes.features)),
            "`frechet_distance`, with the work on both sets": (
                "ours:distance_from_scratch",
                (count, sizes.features),
            ),
            "SciPy's sqrtm": ("peers:distance", (count, sizes.features)),
        }
        sides = side_by_side(asked)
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
    ops = in_a_new_process("ours:op_costs", folder, max(2, sizes.wide[0] // 4), sizes.wide[1])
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
    in_a_new_process("files:write_inputs", folder, sizes.files)
    results = {}
    for with_encoder in (False, True):
        arguments = (folder, sizes.files, with_encoder)
        asked: dict[str, Side] = {
            OURS: ("files:estimate", arguments),
            ALONE: ("files:networks_alone", arguments),
        }
        if not with_encoder:
            asked["a `DataLoader` loop"] = "files:data_loader", (folder, sizes.files)
        work = f"{sizes.files:,} JPEG files to an estimate, PyTorch's ResNet-18 at 224 px"
        results[work + " and the encoder" * with_encoder] = _figures(side_by_side(asked))
    return results


def corruptions(folder: Path, sizes: Sizes) -> Works:
    """The peer has only ImageNet-C's strengths, so both sides use those at every size."""
    if not find_spec("imagecorruptions"):
        return {}
    results, cores = Works(), os.cpu_count() or 1
    for side, count in sizes.corrupted.items():
        (times, peer_times), changes = in_a_new_process("corruptions:both_sides", folder, side, count, cores)
        ratios = peer_times / times
        for place, name in enumerate(autoeval.CORRUPTIONS):
            own = ratios[:, place]
            results.setdefault(f"{side} px", {})[name] = {
                "rate": 1 / np.median(times[:, place]),
                "ratio": np.median(own),
                "lowest": own.min(),
                "highest": own.max(),
                **_likeness(
                    "% of the change", 100 * abs(changes[0, place] / changes[1, place] - 1), _MOST_CHANGE
                ),
            }
    return results


def waiting(folder: Path, sizes: Sizes) -> Works:
    works = {
        "Default `fit`, LeNet-5 on 10,000 digits": "digits",
        "Default `fit`, ResNet-18 at 96 px on PACS's photographs": "photographs",
        "`autoeval demo`": "demo",
        "`autoeval estimate` on 10,000 digits": "estimate",
    }
    return {
        work: _figures(
            side_by_side(
                {
                    OURS: (f"waiting:{name}", (folder, False)),
                    "the release": (f"waiting:{name}", (folder, True)),
                }
            )
        )
        for work, name in works.items()
        if name != "photographs" or (folder / "photographs").exists()
    }


def monitor(folder: Path, sizes: Sizes) -> Works:
    in_a_new_process("waiting:write_days", folder, *sizes.days)
    asked = {
        "days of one size": ("waiting:monitor", (folder, "equal")),
        "days of different sizes": ("waiting:monitor", (folder, "unequal")),
    }
    return {
        f"`autoeval monitor` on {sizes.days[0]} days of {sizes.days[1]} digits on average": _figures(
            side_by_side(asked)
        )
    }


def resnet(folder: Path, sizes: Sizes) -> Works:
    side, sets, size = sizes.resnet
    asked: dict[str, Side] = {
        OURS: ("ours:resnet_rows", (folder, *sizes.resnet)),
        ALONE: ("ours:resnet_alone", (folder, *sizes.resnet)),
    }
    return {
        f"Seed images to table rows, ResNet-50 at {side} px, {sets:,} sets of {size:,}": _figures(
            side_by_side(asked)
        )
    }


def accelerator(folder: Path, sizes: Sizes) -> Works:
    def figures(function: str, *arguments: Any) -> Figures:
        return in_a_new_process(f"ours:{function}", folder, *arguments)

    host = {
        f"`{recipe}`, {sets:,} sets of {size:,}": figures("host_costs", recipe, sets, size)
        for recipe in ("paper", "wide")
        for sets, size in sizes.queued
    }
    return {"host": host, "weights": {f"{size:,} MB": figures("compilation", size) for size in sizes.weights}}


def large(folder: Path, sizes: Sizes) -> Works:
    fits = {}
    for recipe, (count, side, classes) in sizes.large.items():
        in_a_new_process("ours:write_seed_set", folder, count, side, classes)
        name = f"`{recipe}`, {count:,} images of {side} px, {classes:,} classes"
        fits[name] = in_a_new_process("ours:fit_seed_set", folder, count, classes, recipe)
    return {"fits": fits}


def _shares(sets: int) -> list[range]:
    """Divides the sets among processes, one for each core."""
    cores = min(os.cpu_count() or 1, sets)
    return [range(core, sets, cores) for core in range(cores)]


def _likeness(unit: str, difference: float, limit: float) -> Figures:
    return {"difference": {unit: float(difference)}, "alike": bool(difference <= limit)}


def _figures(sides: dict[str, tuple[Figures, Any]]) -> dict[str, Figures]:
    return {name: figures for name, (figures, _) in sides.items()}


_PARTS = {
    work.__name__: work
    for work in (
        images,
        corruptions,
        rows,
        waiting,
        monitor,
        distance,
        wide,
        growth,
        files,
        resnet,
        accelerator,
        large,
    )
}


def page(results: Results) -> Page:
    yield (
        "Each side runs in new processes on all cores, and the sides take turns. A rate is the median of "
        "up to five rounds after compilation and warm-up. A ratio is the median over the rounds, with its "
        "range. Memory is the peak on the host, over all of a side's processes. The difference is to our "
        "output, for the worst of the compared sets."
    )
    if len(waits := concat([results.of(Part.WAITING), results.of(Part.MONITOR)])):
        yield "## Time to an answer"
        yield f"Each is a new process with no compiled program. The release is {results.settings['release']}."
        cells = [
            [work, first.side, f"{1 / first.rate:.1f}", second.side, f"{1 / second.rate:.1f}", _ratio(second)]
            for work, sides in groups(waits, "work")
            for first, second in [sides.itertuples()]
        ]
        yield Table(
            "waiting", ["Work", "Side", "Seconds", "Other side", "Its seconds", "Times as long"], cells
        )
    for size, rows in groups(results.of(Part.CORRUPTIONS), "work"):
        yield f"## The corruptions at {size}"
        yield (
            f"Over the five severities, the geometric mean is **{gmean(rows.ratio):.1f}** times "
            "imagecorruptions' rate. The difference is in the root mean square change of the pixels."
        )
        cells = [
            [
                row.side,
                f"{row.rate:,.0f}",
                _ratio(row),
                f"{row['difference in % of the change']:.1f}" + ("" if row.alike else ": NOT ALIKE"),
            ]
            for _, row in rows.iterrows()
        ]
        yield Table(
            f"corruptions {size}", ["Corruption", "Images/s", "Ours over theirs", "Difference, %"], cells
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


def _ratio(row: Any) -> str:
    return f"{row.ratio:.2f} ({row.lowest:.2f} to {row.highest:.2f})"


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
                "-" if row.side == OURS else _ratio(row),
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
