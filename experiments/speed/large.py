"""All of `fit` on a seed set like ImageNet's validation set, for the memory that it takes."""

import re
import threading
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

import autoeval

_KNOTS = 8
_IMAGES_IN_A_BLOCK = 250


def write_seed_set(folder: Path, count: int, side: int, classes: int) -> None:
    """Writes noisy copies of a coarse pattern for each class."""
    rng, labels = np.random.default_rng(1), _labels(count, classes)
    images = np.lib.format.open_memmap(folder / "large.npy", "w+", np.uint8, (count, side, side, 3))
    for start in range(0, count, _IMAGES_IN_A_BLOCK):
        patterns = _patterns(classes)[labels[start : start + _IMAGES_IN_A_BLOCK]]
        coarse = (255 * (patterns + 0.5 * rng.standard_normal(patterns.shape)).clip(0, 1)).astype(np.uint8)
        images[start : start + len(coarse)] = coarse.repeat(side // _KNOTS, 1).repeat(side // _KNOTS, 2)
    images.flush()


def fit_seed_set(folder: Path, count: int, classes: int) -> dict[str, float]:
    """Fits with the defaults, but without the encoder and the companion. The model matches the patterns."""
    weights = (_patterns(classes) - 0.5).reshape(classes, -1).T

    def model(images: Float[Array, "n h w 3"]) -> tuple[Array, Array]:
        step = images.shape[1] // _KNOTS
        features = images[:, step // 2 :: step, step // 2 :: step].reshape(len(images), -1) - 0.5
        return jnp.matmul(features, weights), features

    peak, done, start = 0.0, threading.Event(), time.perf_counter()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.05):
            peak = max(peak, _unmapped_gigabytes())

    threading.Thread(target=watch, daemon=True).start()
    autoeval.fit(model, folder / "large.npy", _labels(count, classes), encoder=None, companion=False)
    done.set()
    return {"seconds": time.perf_counter() - start, "unmapped_gigabytes": peak}


def _labels(count: int, classes: int) -> Int[np.ndarray, " count"]:
    return np.arange(count) % classes


def _patterns(classes: int) -> Float[np.ndarray, "classes knots knots 3"]:
    return np.random.default_rng(0).random((classes, _KNOTS, _KNOTS, 3), np.float32)


def _unmapped_gigabytes() -> float:
    """The memory that no file on disk backs. Only Linux tells it apart."""
    status = Path("/proc/self/status").read_text("ascii")
    return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))) * 1024 / 1e9
