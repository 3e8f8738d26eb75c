"""The steps that data sets share: decoding, choosing a subset and saving."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, TypeVar

import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import Image

from autoeval.core.storage import atomic_path

T = TypeVar("T")
Integers = Shaped[np.ndarray, " n"] | Sequence[int]

SUBSET_SIZE = 3000
_RESIZED = (32, 32)


def decode(content: bytes, mode: Literal["L", "RGB"]) -> Image.Image:
    return Image.open(io.BytesIO(content)).convert(mode)


def resize(picture: Image.Image) -> Image.Image:
    return picture.resize(_RESIZED, Image.Resampling.LANCZOS)


def stack(pictures: Iterable[Image.Image]) -> UInt8[np.ndarray, "n h w c"]:
    return np.stack([np.atleast_3d(np.asarray(picture)) for picture in pictures])


def random_subset(items: Sequence[T], size: int | None = None) -> list[T]:
    """At most `size` of the items (by default `SUBSET_SIZE`), in their order, and the same in every run."""
    count = min(size or SUBSET_SIZE, len(items))
    chosen = np.random.default_rng(0).choice(len(items), count, replace=False)
    return [items[index] for index in sorted(chosen)]


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """The experiments take any folder that exists as complete, so it is built aside and renamed."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as aside:
        new = Path(aside, "new")
        new.mkdir()
        yield new
        if folder.exists():
            folder.rename(Path(aside, "old"))
        new.rename(folder)


def save_digits(
    path: Path, images: UInt8[np.ndarray, "n h w c"], labels: Integers, groups: Integers | None = None
) -> None:
    arrays: dict[str, Shaped[np.ndarray, " n"]] = {"labels": np.asarray(labels, np.uint8)}
    if groups is not None:
        arrays["groups"] = np.asarray(groups, np.int32)
    save_arrays(path, images, **arrays)


def save_arrays(path: Path, images: UInt8[np.ndarray, "n h w c"], **others: Shaped[np.ndarray, " n"]) -> None:
    with atomic_path(path) as scratch:
        np.savez_compressed(scratch, images=np.ascontiguousarray(images), **others)  # type: ignore[arg-type]
    print(f"Wrote {len(images):,} images to {path}")
