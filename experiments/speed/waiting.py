"""What a user waits for, from the start of a process to its end, here and in an earlier release."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import autoeval
from experiments.datasets import read_mnist
from experiments.speed.timing import Work

_ROOT = Path(__file__).parents[2]
_ROUNDS = 3

_FIT = "import autoeval, sys; autoeval.fit(autoeval.load_model(sys.argv[1]), sys.argv[2]).save(sys.argv[3])"


def write_inputs(data: Path, folder: Path, release: str) -> None:
    """Unpacks the release from git's history, and prepares the manual's example on photographs."""
    archive = subprocess.run(["git", "archive", release, "autoeval"], cwd=_ROOT, capture_output=True)
    if archive.returncode:
        raise autoeval.InputError(f"The part `waiting` needs a clone that has the commit {release}.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / "release", filter="data")
    for released in (False, True):  # Python's own byte code is then stored, as after an installation.
        _python(
            folder,
            released,
            "-m",
            "compileall",
            "-q",
            (folder / "release" if released else _ROOT) / "autoeval",
        )
    digits = read_mnist(data)[1]
    np.savez(folder / "digits.npz", images=digits.images, labels=digits.labels)
    if (pacs := data / "photos" / "pacs" / "photo").exists():
        parts = folder / "photographs"
        _python(folder, False, "-m", "autoeval", "split", pacs.resolve(), "--shares", "2,3,0", "--out", parts)
        model = autoeval.train(parts / "training.csv", pretrained="resnet18", size=96)
        autoeval.save_model(model, folder / "resnet")
        autoeval.load_encoder()  # No side waits for the download.


def digits(folder: Path, released: bool) -> Work:
    return _waiting_for(
        partial(_python, folder, released, "-c", _FIT, "model", "digits.npz", f"{released}.autoeval")
    )


def photographs(folder: Path, released: bool) -> Work:
    seed_set = Path("photographs", "validation.csv")
    return _waiting_for(
        partial(_python, folder, released, "-c", _FIT, "resnet", seed_set, f"resnet {released}.autoeval")
    )


def demo(folder: Path, released: bool) -> Work:
    return _waiting_for(
        partial(_python, folder, released, "-m", "autoeval", "demo", "--out", f"demo {released}")
    )


def estimate(folder: Path, released: bool) -> Work:
    """Each side estimates with the evaluator that it has fitted in `digits`."""
    command = "-m", "autoeval", "estimate", f"{released}.autoeval", "digits.npz"
    return _waiting_for(partial(_python, folder, released, *command))


def write_days(folder: Path, days: int, size: int) -> None:
    """Writes a default evaluator, and two folders of days with the same number of images in all."""
    with np.load(folder / "seed.npz") as stored:
        images, labels = stored["images"], stored["labels"]
    half = len(images) // 2
    autoeval.fit(autoeval.load_model(folder / "model"), images[:half], labels[:half]).save(
        folder / "days.autoeval"
    )
    rng = np.random.default_rng(0)
    sizes = {
        "equal": np.full(days, size),
        "unequal": np.linspace(size / 3, 5 * size / 3, days).round().astype(int),
    }
    for name, counts in sizes.items():
        for day, count in enumerate(counts):
            (own := folder / name / str(np.datetime64("2027-01-01") + day)).mkdir(parents=True)
            for number, index in enumerate(rng.choice(np.arange(half, len(images)), count, replace=False)):
                Image.fromarray(images[index, ..., 0]).save(own / f"{number}.png")


def monitor(folder: Path, days: str) -> Work:
    def run() -> None:
        shutil.rmtree(history := folder / f"{days} history", ignore_errors=True)
        history.mkdir()
        # Status 3 is an alert, which may come by chance.
        _python(
            folder,
            False,
            "-m",
            "autoeval",
            "monitor",
            "days.autoeval",
            days,
            "--history",
            history / "history.json",
            allowed=(0, 3),
        )

    return _waiting_for(run)


def _waiting_for(run: Callable[[], None]) -> Work:
    return Work(1, run, lambda: None, repeats=_ROUNDS)


def _python(folder: Path, released: bool, *arguments: str | Path, allowed: tuple[int, ...] = (0,)) -> None:
    changes = {
        "PYTHONPATH": str(folder / "release" if released else _ROOT),
        "JAX_ENABLE_COMPILATION_CACHE": "false",
    }
    ran = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=os.environ | changes, capture_output=True, text=True
    )
    if ran.returncode not in allowed:
        raise OSError(f"A timed command has failed: {ran.stderr}")
