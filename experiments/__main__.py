"""Reproduces every recorded table of a preset. Give the command again to continue a stopped run."""

import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from autoeval import InputError
from experiments import common, datasets
from experiments.common import Preset


class Study(NamedTuple):
    """`minutes` is about what the preset `cpu` takes on two cores. `options` are its further ones."""

    minutes: int
    about: str
    options: tuple[str, ...] = ("data", "preset")


_SHARING = ("data", "preset", "work")
STUDIES = {
    "digits": Study(10, "The paper's digit table"),
    "cifar": Study(30, "CIFAR-10 and its corruptions"),
    "natural": Study(18, "The paper's natural-image table", _SHARING),
    "benchmark": Study(8, "Every method on 16 digit domains"),
    "fields": Study(25, "Photographs from eight fields", _SHARING),
    "ranking": Study(25, "Ranking models", ("collection", "preset", "work")),
    "few_labels": Study(6, "Estimates with a few labels"),
    "deployment": Study(6, "Classes, chosen labels and alerts"),
    "slices": Study(20, "Planted faults in part of a target", _SHARING),
    "metrics": Study(12, "Thresholds, AUROC, multi-label and top-5", _SHARING),
    "segmentation": Study(45, "Dice"),
    "digit_choices": Study(11, "What the paper leaves open"),
    "replication": Study(40, "Our set-up and the authors'"),
    "robustness": Study(40, "Transformed test sets", _SHARING),
    "ablations": Study(40, "Fewer and smaller sets", _SHARING),
    "duplicates": Study(2, "Finding copies"),
    "bars": Study(3, "Leaks and label rules"),
    "score_cost": Study(2, "The cost of the scores", ("preset",)),
    "mask_speed": Study(1, "Scoring masks"),
    "speed": Study(35, "Speed beside the peers"),
    "accelerator": Study(4, "The check of a device", ()),
}
_BESIDE_CPU = {
    Preset.QUICK: "The preset quick takes a small part of that.",
    Preset.CPU: "",
    Preset.PAPER: "The preset paper takes ten to a thousand times the work, and is meant for an accelerator.",
}


def main(
    names: Annotated[list[str] | None, Argument(help="The studies to run. By default, all.")] = None,
    data: common.DataOption = Path("data"),
    out: Annotated[Path, Option(help="Each study writes to OUT/PRESET/NAME.")] = Path("out"),
    preset: common.PresetOption = Preset.CPU,
    plan: Annotated[bool, Option("--plan", help="Only say what is left to run, and its cost.")] = False,
) -> None:
    if unknown := [name for name in names or () if name not in STUDIES]:
        raise InputError(f"There is no study {unknown[0]!r}; there are {', '.join(STUDIES)}.")
    chosen, folder = list(dict.fromkeys(names or STUDIES)), out / preset
    # A study's results.csv does not show that it is whole, since the speed benchmark adds to its own.
    marks = {name: folder / name / "work" / "finished" for name in chosen}
    left = [name for name in chosen if not marks[name].exists()]
    for name in chosen:
        cost = f"{STUDIES[name].minutes} min" if name in left else "done"
        print(f"{name:14}{cost:>7}  {STUDIES[name].about}")
    total = sum(STUDIES[name].minutes for name in left)
    print(
        f"At the preset cpu, about {total} minutes are left on two cores. {_BESIDE_CPU[preset]}".strip(),
        flush=True,
    )
    if plan:
        return
    if left and not data.is_dir():
        raise InputError(f"There is no data folder {data}. Run python -m data_scripts --all --out {data}")
    failed = []
    for name in left:
        command = command_for(name, data, folder, preset)
        print(f"\npython {' '.join(command)}", flush=True)
        # Each study has a process of its own, since some time their compilations or measure their memory.
        if subprocess.run([sys.executable, *command], check=False).returncode:
            failed.append(name)
        else:
            marks[name].parent.mkdir(parents=True, exist_ok=True)
            marks[name].touch()
    if failed:
        raise InputError(
            f"These studies failed, for the causes above: {', '.join(failed)}. The others are in {folder}."
        )
    print(f"Every table is in {folder}.")


def command_for(name: str, data: Path, folder: Path, preset: Preset) -> list[str]:
    values: dict[str, list[Any]] = {
        "data": [data],
        "preset": [preset],
        "work": [folder],
        "collection": datasets.subfolders(data / "photos"),
        "out": [folder / name],
    }
    options = (
        f"--{option}={value}" for option in (*STUDIES[name].options, "out") for value in values[option]
    )
    return ["-m", f"experiments.{name}", *options]


if __name__ == "__main__":
    common.run(main, cache=False)
