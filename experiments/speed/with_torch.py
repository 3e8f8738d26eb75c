"""Table rows by PyTorch and SciPy, from images that Pillow draws in memory."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from threadpoolctl import threadpool_limits
from torch.nn import functional

from experiments.speed.peers import Script, distance_between, gaussian, set_drawer
from experiments.speed.timing import Work

# Larger batches, up to 512, are no faster on a CPU.
CPU_BATCH_SIZE = 64

Batches = Iterable[torch.Tensor]


class LeNet:
    """Our model's weights, in PyTorch's channels-last layout."""

    def __init__(self, path: Path, device: str) -> None:
        self.weights = {
            k: torch.tensor(v, device=device) for k, v in safetensors.numpy.load_file(path).items()
        }
        for name in ("conv1/kernel", "conv2/kernel"):
            self.weights[name] = (
                self.weights[name].permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
            )

    def __call__(self, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        for name, padding in (("conv1", 2), ("conv2", 0)):
            values = functional.conv2d(values, *self._layer(name), padding=padding)
            values = functional.max_pool2d(values, 2).relu_()
        values = values.permute(0, 2, 3, 1).flatten(1)
        for name in ("dense1", "dense2"):
            values = self._dense(name, values).relu_()
        return self._dense("head", values), values

    def _layer(self, name: str) -> tuple[torch.Tensor, torch.Tensor]:
        return self.weights[f"{name}/kernel"], self.weights[f"{name}/bias"]

    def _dense(self, name: str, values: torch.Tensor) -> torch.Tensor:
        kernel, bias = self._layer(name)
        return torch.addmm(bias, values, kernel)


def rows_work(
    model: LeNet,
    script: Script,
    seed_set: Batches,
    draw: Callable[[int], Batches],
    numbers: range,
    compared: int,
) -> Work:
    def outputs(batches: Batches) -> tuple[np.ndarray, np.ndarray]:
        with torch.inference_mode():
            logits, features = map(torch.cat, zip(*map(model, batches), strict=True))
            return logits.argmax(dim=1).cpu().numpy(), functional.normalize(features).cpu().numpy()

    reference = gaussian(outputs(seed_set)[1])

    def rows(wanted: range) -> np.ndarray:
        found = []
        for number in wanted:
            predicted, features = outputs(draw(number))
            accuracy = np.mean(predicted == script.labels[script.chosen[number]])
            found.append((accuracy, distance_between(reference, gaussian(features))))
        return np.array(found)

    return Work(len(numbers) * script.chosen.shape[1], lambda: rows(numbers), lambda: rows(range(compared)))


def rows(path: Path, model: Path, numbers: range, compared: int) -> Work:
    torch.set_num_threads(1)
    threadpool_limits(1)
    script = Script.read(path)
    draw_set, orders = set_drawer(script), {n: script.orders(n) for n in {*numbers, *range(compared)}}

    def batches(images: np.ndarray) -> Batches:
        return (batch.permute(0, 3, 1, 2) / 255 for batch in torch.tensor(images).split(CPU_BATCH_SIZE))

    network = LeNet(model, "cpu")
    return rows_work(
        network, script, batches(script.images), lambda n: batches(draw_set(orders[n])), numbers, compared
    )
