"""Table rows by torchvision's batched transforms, on the GPU if there is one.

They take one magnitude for a whole batch, which is less work than one for each image.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits
from torchvision.transforms.v2 import InterpolationMode, functional

from experiments.speed.peers import Script
from experiments.speed.timing import Work
from experiments.speed.with_torch import CPU_BATCH_SIZE, Batches, LeNet, rows_work

_GPU_BATCH_SIZE = 2500

_OPS: dict[str, Callable[[torch.Tensor, Any], torch.Tensor]] = {
    "autocontrast": lambda batch, share: batch.lerp(functional.autocontrast(batch), share),
    "rotation": lambda batch, degrees: functional.rotate(batch, degrees, InterpolationMode.BILINEAR),
    "colour": functional.adjust_saturation,
    "brightness": functional.adjust_brightness,
    "sharpness": functional.adjust_sharpness,
    "translation": lambda batch, move: functional.crop(batch, -move[1], -move[0], *batch.shape[2:]),
}


def rows(path: Path, model: Path, numbers: range, compared: int) -> Work:
    device, size = ("cuda", _GPU_BATCH_SIZE) if torch.cuda.is_available() else ("cpu", CPU_BATCH_SIZE)
    torch.set_num_threads(1)
    threadpool_limits(1)
    torch.backends.cudnn.benchmark = True
    script = Script.read(path)
    images, masks, photographs, chosen, crops = (
        torch.tensor(array, device=device)
        for array in (script.images, script.masks, script.photographs, script.chosen, script.crops)
    )
    # Every possible crop, as a view.
    windows = photographs.unfold(1, images.shape[1], 1).unfold(2, images.shape[2], 1)
    images, masks = images.permute(0, 3, 1, 2), masks.permute(0, 3, 1, 2)
    steps = {n: [order.steps for order in script.orders(n)[::size]] for n in {*numbers, *range(compared)}}

    def draw(number: int) -> Batches:
        for index, crop, ops in zip(
            chosen[number].split(size), crops[number].split(size), steps[number], strict=True
        ):
            batch = torch.where(masks[index], images[index], windows[crop.unbind(1)]) / 255
            for name, magnitude in ops:
                batch = _OPS[name](batch, magnitude)
            yield batch.contiguous(memory_format=torch.channels_last)

    seed_set = (batch / 255 for batch in images.split(size))
    return rows_work(LeNet(model, device), script, seed_set, draw, numbers, compared)


def has_gpu() -> bool:
    return torch.cuda.is_available()
