"""Our speed beside Pillow, albumentations, dm_pix, PyTorch and SciPy, and how time and memory grow."""

import json
import sys
import tempfile
from dataclasses import asdict, replace
from enum import StrEnum
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from autoeval.cli.running import new_app
from autoeval.core.defaults import DEFAULT_SET_SIZE, DEFAULT_SETS
from experiments import common
from experiments.common import Preset
from experiments.speed import parts
from experiments.speed.page import speed_page
from experiments.speed.parts import Sizes
from experiments.speed.timing import in_new_processes

_CPU = Sizes(
    images={28: (120, 1024), 224: (60, 32)},
    rows=(80, 2048),
    peer_rows=40,
    wide=(120, 512),
    features=2048,
    distance_images=(500, 5000),
    usual=(DEFAULT_SETS, DEFAULT_SET_SIZE),
    usual_target=10_000,
    natural=(1600, DEFAULT_SET_SIZE),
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


app = new_app()


@app.command(help=__doc__)
def main(
    data: common.DataOption,
    out: common.OutOption,
    preset: common.PresetOption = Preset.QUICK,
    part: Annotated[
        list[Part] | None, Option(help="Run this part alone, and keep the others' results. May be repeated.")
    ] = None,
) -> None:
    common.check_out(out)
    chosen = part or ([Part.IMAGES, Part.ROWS, Part.DISTANCE] if preset == Preset.QUICK else list(Part))
    measured = _earlier_parts(out, preset) if part else {}
    # This process starts no device before the end, so that each side has an accelerator to itself.
    with tempfile.TemporaryDirectory() as folder:
        in_new_processes("inputs:write_inputs", (data, Path(folder)))
        for name in dict.fromkeys(chosen):
            print(f"Timing: {name}.", flush=True)
            measured[name] = getattr(parts, name)(Path(folder), SIZES[preset])
    missing = [name for name in _PEERS if not find_spec(name)]
    versions = {name: version(name) for name in ("pillow", "scipy", *_PEERS) if name not in missing}
    results: dict[str, Any] = {"preset": preset, "sizes": asdict(SIZES[preset]), "peers": versions}
    results |= {"missing": missing, "parts": measured}
    common.write_results(out, results, speed_page(results))
    sides = [side for each in measured.values() for work in each.values() for side in work.values()]
    if not all(side.get("alike", True) for side in sides):
        sys.exit("Error: some outputs are not alike, so their ratios mean nothing. See the table.")


def _earlier_parts(out: Path, preset: Preset) -> dict[str, parts.Results]:
    path = out / "results.json"
    earlier = json.loads(path.read_text("utf-8")) if path.exists() else {}
    return earlier.get("parts", {}) if earlier.get("preset") == preset else {}
