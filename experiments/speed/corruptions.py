"""The common corruptions, by `corrupt` and by imagecorruptions, on photographs and on all cores."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image
from sklearn.datasets import load_sample_images

import autoeval
from experiments.datasets import open_rgb
from experiments.speed.timing import new_process

_ROUNDS = 5
_SEVERITIES = range(1, 6)


def both_sides(
    folder: Path, side: int, count: int, cores: int
) -> tuple[Float[np.ndarray, "2 rounds corruptions"], Float[np.ndarray, "2 corruptions"]]:
    """Returns our and the peer's seconds an image, and the root mean square of the changes that each makes.

    We use a thread for each core. The peer holds Python's lock, so it gets a process for each.
    """
    images, times, changes = _photographs(folder, side, count), [], []
    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(cores))
        workers = ([threads] * cores, [stack.enter_context(new_process()) for _ in range(cores)])

        def on_all_cores(which: int, name: str, compared: bool) -> list[float]:
            work = partial(_corrupt_all, which == 0, folder, side, count, name, compared)
            return [future.result() for future in [worker.submit(work) for worker in workers[which]]]

        def seconds(which: int, name: str) -> float:
            return max(on_all_cores(which, name, False)) / (cores * len(images) * len(_SEVERITIES))

        for name in autoeval.CORRUPTIONS:
            changes.append([np.mean(on_all_cores(which, name, True)) for which in (0, 1)])
            times.append([[seconds(which, name) for which in (0, 1)] for _ in range(_ROUNDS)])
    return np.transpose(times), np.transpose(changes)


def _corrupt_all(is_ours: bool, folder: Path, side: int, count: int, name: str, compared: bool) -> float:
    """Corrupts bytes on the host. Returns the change if `compared`, or else the time."""
    images, start = _photographs(folder, side, count), time.perf_counter()
    results = [(_ours if is_ours else _theirs)(images, name, severity) for severity in _SEVERITIES]
    if not compared:
        return time.perf_counter() - start
    return float(np.sqrt(np.mean(np.square(np.subtract(results, images, dtype=np.float32)))))


def _ours(images: UInt8[np.ndarray, "n h w 3"], name: str, severity: int) -> UInt8[np.ndarray, "n h w 3"]:
    import jax  # The peer's processes do without it.

    return np.asarray(
        autoeval.corrupt(jax.random.key(severity), images, name, severity, strengths="imagenet")
    )


def _theirs(images: UInt8[np.ndarray, "n h w 3"], name: str, severity: int) -> UInt8[np.ndarray, "n h w 3"]:
    import cv2
    import imagecorruptions

    cv2.setNumThreads(1)
    return np.stack([imagecorruptions.corrupt(image, severity, name) for image in images])


@cache
def _photographs(folder: Path, side: int, count: int) -> UInt8[np.ndarray, "n h w 3"]:
    with np.load(folder / "seed.npz") as stored:
        paths = stored["backgrounds"][:count].tolist()
    pictures = map(open_rgb, map(Path, paths)) if paths else map(Image.fromarray, load_sample_images().images)
    return np.resize(np.array([picture.resize((side, side)) for picture in pictures]), (count, side, side, 3))
