"""Times an estimate from each kind of source, and with slices, beside a folder and the network alone.

It uses public names only, and needs no data. Run it as `python -m experiments.speed.sources`.
"""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import datasets
import numpy as np
import torch
import typer
import webdataset
from PIL import Image
from sklearn.datasets import load_sample_images
from torchvision import models
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import autoeval

ALONE, FOLDER = "The network alone", "A folder"

_CLASSES, _SEED_IMAGES, _SHARDS = 4, 32, 4

# The sources hold the same files, so their estimates may differ only by rounding.
_MOST_DIFFERENCE = 1e-3


def main(
    images: Annotated[int, typer.Option(help="The images in each source.")] = 256,
    side: Annotated[int, typer.Option(help="The side of the network's input.")] = 224,
    width: Annotated[int, typer.Option(help="The files' width. 500 is ImageNet's usual one.")] = 500,
    batch_size: Annotated[int, typer.Option(help="How many images the network gets at once.")] = 16,
    rounds: Annotated[int, typer.Option(help="How often the sources take turns.")] = 5,
) -> None:
    logging.getLogger("autoeval").setLevel("ERROR")
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as folder:
        files = _write_files(Path(folder, "files", "all"), images, (width, width * 3 // 4))
        network, evaluator = _fitted(files[:_SEED_IMAGES], side, batch_size)
        sources = _sources(Path(folder), files, batch_size)
        works = {ALONE: partial(_run_alone, network, images, side, batch_size)} | {
            name: partial(_estimate, evaluator, source) for name, source in sources.items()
        }
        for name, by in {"4 named slices": np.arange(images) % 4, '`by="auto"`': "auto"}.items():
            works[f"{FOLDER}, with {name}"] = partial(_estimate, evaluator, sources[FOLDER], by)
        _, *values = (work() for work in works.values())
        if np.ptp(np.array(values)) > _MOST_DIFFERENCE:
            raise SystemExit(f"The sources' estimates differ: {dict(zip([*works][1:], values, strict=True))}")
        timed = np.array([[_seconds(work) for work in works.values()] for _ in range(rounds)])
    print(_table(list(works), images, *timed.T))


def _write_files(folder: Path, count: int, size: tuple[int, int]) -> list[Path]:
    photographs, rng = load_sample_images().images, np.random.default_rng(0)
    folder.mkdir(parents=True)
    for index in range(count):
        moved = np.roll(photographs[index % len(photographs)], rng.integers(400, size=2), (0, 1))
        Image.fromarray(moved).resize(size).save(folder / f"{index:07}.jpg", quality=90)
    return sorted(folder.iterdir())


def _fitted(files: list[Path], side: int, batch_size: int) -> tuple[torch.nn.Module, autoeval.Evaluator]:
    """The weights are random, which changes no work."""
    images = np.stack([np.asarray(picture.resize((side, side))) for picture in _pictures(files)])
    torch.manual_seed(0)
    network = models.resnet18(num_classes=_CLASSES).eval().to(memory_format=torch.channels_last)
    with torch.no_grad():
        logits = network(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)
        network.fc.bias -= logits.mean(dim=0)  # Otherwise it would give every image the same class.
    labels = (logits - logits.mean(dim=0)).argmax(dim=1).numpy()
    recipe = replace(autoeval.Recipe.named("photo"), shifts=4)
    brief: dict[str, Any] = {"sets": 24, "set_size": 16, "intervals": False, "companion": False}
    brief |= {"recipe": recipe, "encoder": None, "batch_size": batch_size}
    return network, autoeval.fit(network, images, labels, mean=0, std=1, **brief)


def _pictures(files: list[Path]) -> Iterator[Image.Image]:
    for file in files:
        with Image.open(file) as picture:
            yield picture


def _sources(folder: Path, files: list[Path], batch_size: int) -> dict[str, Callable[[], Any]]:
    records = {"image": [{"bytes": file.read_bytes(), "path": file.name} for file in files]}
    data_set = datasets.Dataset.from_dict(records, datasets.Features(image=datasets.Image()))
    data_set.to_parquet(folder / "all.parquet")
    for number, part in enumerate(np.array_split(np.array(files), _SHARDS)):
        with webdataset.TarWriter(str(folder / f"shard-{number}.tar")) as shard:
            for file in part:
                shard.write({"__key__": file.stem, "jpg": file.read_bytes()})
    tensors = ImageFolder(folder / "files", v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]))
    return {
        FOLDER: lambda: folder / "files" / "all",
        "A generator of PIL images": lambda: _pictures(files),
        "A `DataLoader` of float tensors": lambda: torch.utils.data.DataLoader(tensors, batch_size),
        "A Hugging Face `Dataset`": lambda: data_set,
        "A Hugging Face `IterableDataset`": data_set.to_iterable_dataset,
        "A Parquet file": lambda: folder / "all.parquet",
        "Tar shards": lambda: folder / f"shard-{{0..{_SHARDS - 1}}}.tar",
    }


def _estimate(evaluator: autoeval.Evaluator, source: Callable[[], Any], by: Any = None) -> float:
    return evaluator.estimate(source(), by=by).value


@torch.no_grad()
def _run_alone(network: torch.nn.Module, count: int, side: int, batch_size: int) -> None:
    batch = torch.rand(batch_size, 3, side, side).contiguous(memory_format=torch.channels_last)
    for start in range(0, count, batch_size):
        network(batch[: count - start])


def _seconds(work: Callable[[], Any]) -> tuple[float, float]:
    """Returns the time on the clock, and that of all of this process's threads."""
    start, used = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - start, time.process_time() - used


def _table(names: list[str], count: int, wall: np.ndarray, cpu: np.ndarray) -> str:
    """The times are by source and round. A share is the median of those within each round."""

    def share(times: np.ndarray, of: str) -> str:
        shares = 100 * wall[names.index(of)] / times
        return f"{np.median(shares):.0f} ({shares.min():.0f} to {shares.max():.0f})"

    lines = [
        "| Source | Images/s | Of the folder's rate, % | Of the network's, % | CPU ms an image |",
        "| --- | ---: | ---: | ---: | ---: |",
        *(
            f"| {name} | {count / np.median(times):,.0f} | {share(times, FOLDER)} | {share(times, ALONE)} "
            f"| {1000 * np.median(used) / count:.1f} |"
            for name, times, used in zip(names, wall, cpu, strict=True)
        ),
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    typer.run(main)
