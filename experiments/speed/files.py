"""From JPEG files to an estimate, with a PyTorch ResNet-18 at 224 px."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import torch
from jaxtyping import Int
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.utils.data import DataLoader
from torchvision import datasets, models
from torchvision.transforms import v2

import autoeval
from autoeval.data.preprocessing import Preprocessing
from autoeval.opinions.encoder import DEFAULT_ENCODER, encoder_model
from experiments.speed.ours import read_sampler
from experiments.speed.timing import Work

_SIDE = 224
_CLASSES = 4
_SEED_IMAGES = 32
_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_BATCH_SIZE = 256 if torch.cuda.is_available() else 16

# ImageNet's commonest size.
_FILE_SIZE = (500, 375)

_TO_TENSOR = v2.Compose([v2.Resize((_SIDE, _SIDE)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])


def write_inputs(folder: Path, count: int) -> None:
    """Writes the files, an evaluator and the model. Its weights are random, which changes no work."""
    photographs = np.asarray(read_sampler(folder, side=_SIDE).source.photographs)
    files, rng = folder / "files" / "all", np.random.default_rng(0)
    files.mkdir(parents=True)
    for index in range(count):
        moved = np.roll(photographs[index % len(photographs)], rng.integers(_SIDE, size=2), (0, 1))
        Image.fromarray(moved).resize(_FILE_SIZE).save(files / f"{index}.jpg", quality=90)

    seed_images = torch.stack(
        [_TO_TENSOR(Image.open(path)) for path in sorted(files.iterdir())[:_SEED_IMAGES]]
    )
    torch.manual_seed(0)
    network = models.resnet18(num_classes=_CLASSES).eval()
    with torch.no_grad():
        # Otherwise it would give every image the same class.
        network.fc.bias -= network(seed_images).mean(dim=0)
        labels = network(seed_images).argmax(dim=1).numpy()
    save_file(network.state_dict(), folder / "resnet18.safetensors")
    images = seed_images.permute(0, 2, 3, 1).numpy()
    for encoder in (None, "auto"):
        settings = {
            "recipe": replace(autoeval.Recipe.named("photo"), shifts=4),
            "sets": 24,
            "set_size": 16,
            "intervals": False,
            "companion": False,
        }
        evaluator = autoeval.fit(_network(folder), images, labels, mean=0, std=1, encoder=encoder, **settings)
        evaluator.save(folder / f"files {bool(encoder)}.autoeval")


def estimate(folder: Path, count: int, with_encoder: bool) -> Work:
    evaluator = autoeval.load(folder / f"files {with_encoder}.autoeval", model=_network(folder))
    run = partial(evaluator.estimate, folder / "files" / "all")
    return Work(count, run, lambda: run().accuracy)


def data_loader(folder: Path, count: int) -> Work:
    files = datasets.ImageFolder(folder / "files", _TO_TENSOR)
    workers = min(16, os.cpu_count() or 1)
    loader = DataLoader(files, _BATCH_SIZE, num_workers=workers, pin_memory=_DEVICE == "cuda")
    predict = _predictor(folder)

    def run() -> Int[np.ndarray, " n"]:
        return _classes(predict, (images for images, _ in loader))

    return Work(count, run, run)


def networks_alone(folder: Path, count: int, with_encoder: bool) -> Work:
    predict, batch = _predictor(folder), torch.rand(_BATCH_SIZE, 3, _SIDE, _SIDE, device=_DEVICE)
    batches = [batch.contiguous(memory_format=torch.channels_last)] * max(1, count // _BATCH_SIZE)
    encoder = encoder_model(DEFAULT_ENCODER, Preprocessing(_SIDE, _SIDE, 3)) if with_encoder else None
    images = jax.device_put(batch.permute(0, 2, 3, 1).cpu().numpy())

    def run(batches: list[torch.Tensor]) -> None:
        _classes(predict, batches)
        if encoder:
            jax.block_until_ready([encoder.compiled(encoder.params, images) for _ in batches])

    return Work(len(batches) * _BATCH_SIZE, partial(run, batches), partial(run, batches[:2]))


def _classes(predict: Callable[[torch.Tensor], torch.Tensor], batches: Iterable[torch.Tensor]) -> np.ndarray:
    return torch.cat([predict(batch).argmax(dim=1) for batch in batches]).cpu().numpy()


def _network(folder: Path) -> torch.nn.Module:
    """Every side gets the layout with channels last, which is the faster one."""
    network = models.resnet18(num_classes=_CLASSES).eval()
    network.load_state_dict(load_file(folder / "resnet18.safetensors"))
    return network.to(_DEVICE, memory_format=torch.channels_last)


def _predictor(folder: Path) -> Callable[[torch.Tensor], torch.Tensor]:
    network = _network(folder)

    @torch.no_grad()
    def predict(images: torch.Tensor) -> torch.Tensor:
        return network(images.to(_DEVICE, memory_format=torch.channels_last, non_blocking=True))

    return predict
