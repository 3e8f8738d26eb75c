"""The benchmark's parts. Each gives rows of figures, by the name of the work and then of the side."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from experiments.speed.timing import in_new_processes, measure

Figures = dict[str, Any]
Results = dict[str, dict[str, Figures]]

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


def images(folder: Path, sizes: Sizes) -> Results:
    results = {}
    for side, (sets, size) in sizes.images.items():
        (script,) = in_new_processes("inputs:write_script", (folder, side, sets, size))
        shares = [(script, numbers, _COMPARED) for numbers in _shares(sets)]
        sides = {
            OURS: measure("ours:images", (folder, side, sets, size, _COMPARED)),
            "Pillow": measure("peers.with_pillow:images", *shares),
        }
        if find_spec("albumentations"):
            sides["albumentations"] = measure("peers.with_albumentations:images", *shares)
        if find_spec("dm_pix"):
            sides["dm_pix"] = measure("peers.with_dm_pix:images", (folder, side, sets, size, _COMPARED))
        for name, (figures, drawn) in sides.items():
            difference = np.abs(drawn.astype(np.int16) - sides[OURS][1]).mean(axis=(1, 2, 3, 4)).max()
            limit = _MOST_GREY_LEVELS_FOR_DM_PIX if name == "dm_pix" else _MOST_GREY_LEVELS
            figures |= _likeness("grey levels", difference, limit)
        results[f"The `paper` recipe at {side} x {side}, {sets:,} sets of {size:,}"] = _figures(sides)
    return results


def rows(folder: Path, sizes: Sizes) -> Results:
    sets, size = sizes.rows
    (script,) = in_new_processes("inputs:write_script", (folder, 28, sizes.peer_rows, size))
    shares = [(script, folder / "model", numbers, _COMPARED) for numbers in _shares(sizes.peer_rows)]
    sides = {
        OURS: measure("ours:rows", (folder, sets, size, _COMPARED)),
        f"{OURS} in bfloat16": measure("ours:rows", (folder, sizes.peer_rows, size, _COMPARED, True)),
    }
    if find_spec("torch"):
        sides["Pillow, PyTorch and SciPy"] = measure("peers.with_torch:rows", *shares)
    if find_spec("torchvision"):
        (on_gpu,) = in_new_processes("peers.with_torchvision:has_gpu", ())
        whole = (script, folder / "model", range(sizes.peer_rows), _COMPARED)
        sides["torchvision, PyTorch and SciPy"] = measure(
            "peers.with_torchvision:rows", *([whole] if on_gpu else shares)
        )
    accuracy, distance = sides[OURS][1].T
    for name, (figures, found) in sides.items():
        # With one magnitude for a batch, torchvision's sets are like ours only on average.
        across_sets = np.mean if name.startswith("torchvision") else np.abs
        points, percent = (
            100 * np.abs(across_sets(each)).max()
            for each in (found[:, 0] - accuracy, found[:, 1] / distance - 1)
        )
        figures |= _likeness("points", points, _MOST_POINTS)
        figures["alike"] &= bool(percent <= _MOST_DISTANCE_PERCENT)
        figures["difference"] |= {"% of FD": float(percent)}
    alone = {
        name: measure("ours:classifier_alone", (folder, sizes.peer_rows, size, tuned))
        for name, tuned in (("our classifier alone", True), ("the same without our compiler option", False))
    }
    return {f"Seed images to table rows, LeNet-5, {sets:,} sets of {size:,}": _figures(sides | alone)}


def distance(folder: Path, sizes: Sizes) -> Results:
    results = {}
    for count in sizes.distance_images:
        sides = {
            OURS: measure("ours:distance", (count, sizes.features)),
            "`frechet_distance`, with the work on both sets": measure(
                "ours:distance_from_scratch", (count, sizes.features)
            ),
            "SciPy's sqrtm": measure("peers.with_scipy:distance", (count, sizes.features)),
        }
        for figures, value in sides.values():
            figures |= _likeness("% of FD", 100 * abs(value / sides[OURS][1] - 1), 0.01)
        results[f"FD at {sizes.features:,} features, {count:,} images, to a known training set"] = _figures(
            sides
        )
    return results


def wide(folder: Path, sizes: Sizes) -> Results:
    arguments = (folder, *sizes.wide)
    stages = {
        "The `wide` shifts": measure("wide_costs:shifts", arguments),
        "LeNet-5 and the paper's representations": measure("wide_costs:rows", (*arguments, False, False)),
        "The companion and the default scores": measure("wide_costs:rows", (*arguments, True, True)),
    }
    paper = {"The `paper` recipe, LeNet-5 and its representations": measure("ours:rows", (*arguments, 2))}
    (ops,) = in_new_processes("wide_costs:op_costs", (folder, max(2, sizes.wide[0] // 4), sizes.wide[1]))
    return {"stages": _figures(stages), "paper": _figures(paper), "ops": ops}


def growth(folder: Path, sizes: Sizes) -> Results:
    sets, size = sizes.usual
    tables = {
        f"{sets:,} sets of {size:,}": measure("growth:rows", (folder, sets, size))
        for sets, size in ((sets, size), (10 * sets, size), (sets, 10 * size))
    }
    targets = {
        f"A target of {count:,}": measure("growth:target", (folder, count))
        for count in (sizes.usual_target, 10 * sizes.usual_target)
    }
    sets, size = sizes.natural
    natural = f"All of `fit` at {sizes.features:,} features, {sets:,} sets of {size:,}"
    return {
        "sizes": _figures(
            tables
            | targets
            | {natural: measure("growth:wide_features", (folder, sets, size, sizes.features))}
        )
    }


def files(folder: Path, sizes: Sizes) -> Results:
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


def resnet(folder: Path, sizes: Sizes) -> Results:
    side, sets, size = sizes.resnet
    sides = {
        OURS: measure("accelerator:resnet_rows", (folder, *sizes.resnet)),
        "the model alone": measure("accelerator:resnet_alone", (folder, *sizes.resnet)),
    }
    return {f"Seed images to table rows, ResNet-50 at {side} px, {sets:,} sets of {size:,}": _figures(sides)}


def accelerator(folder: Path, sizes: Sizes) -> Results:
    def figures(function: str, *arguments: Any) -> Figures:
        return in_new_processes(f"accelerator:{function}", (folder, *arguments))[0]

    host = {
        f"`{recipe}`, {sets:,} sets of {size:,}": figures("host_costs", recipe, sets, size)
        for recipe in ("paper", "wide")
        for sets, size in sizes.queued
    }
    return {"host": host, "weights": {f"{each:,} MB": figures("compilation", each) for each in sizes.weights}}


def large(folder: Path, sizes: Sizes) -> Results:
    count, side, classes = sizes.large
    in_new_processes("large:write_seed_set", (folder, count, side, classes))
    (figures,) = in_new_processes("large:fit_seed_set", (folder, count, classes))
    return {"fits": {f"{count:,} images of {side} px, {classes:,} classes": figures}}


def _shares(sets: int) -> list[range]:
    """Divides the sets among processes, one for each core."""
    cores = min(os.cpu_count() or 1, sets)
    return [range(core, sets, cores) for core in range(cores)]


def _likeness(unit: str, difference: float, limit: float) -> Figures:
    return {"difference": {unit: float(difference)}, "alike": bool(difference <= limit)}


def _figures(sides: dict[str, tuple[Figures, Any]]) -> dict[str, Figures]:
    return {name: figures for name, (figures, _) in sides.items()}
