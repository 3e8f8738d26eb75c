"""Chooses how many images a model gets at once, and halves that if memory runs out."""

import logging
from dataclasses import dataclass

from autoeval.core.devices import accelerator_memory, is_out_of_memory
from autoeval.core.errors import InputError, one_line, whole_number

LARGEST_BATCH = 2**16

# A CPU is fastest on a batch that fits its cache.
_PIXELS_IN_A_CACHE = 2**15

# A ResNet-50 needs about 256 bytes for each pixel of its input. It may have a quarter of the memory.
_MEMORY_FOR_A_PIXEL = 4 * 256
_LARGEST_DEFAULT = 2**13


@dataclass(eq=False)
class Batching:
    """The state of a batch size. The models that run together share one, so that a halving holds for all.

    Attributes:
        asked: The user's `batch_size`.
        limit: Half of the last size at which memory ran out.
    """

    asked: int | None = None
    limit: int = LARGEST_BATCH

    def __post_init__(self) -> None:
        if self.asked is not None:
            self.asked = whole_number("batch_size", self.asked, 1, LARGEST_BATCH)

    def size(self, default: int) -> int:
        return min(self.asked or default, self.limit)

    def halve_after(self, error: Exception, size: int) -> None:
        """Lowers the limit if `error` says that a batch of this size did not fit, and raises it otherwise."""
        if not is_out_of_memory(error):
            raise error
        if size == 1:
            raise InputError(f"Memory runs out even on one image at a time: {one_line(error)}") from error
        self.limit = size // 2
        logging.getLogger("autoeval").warning(
            f"Memory ran out on {size:,} images at a time, so {self.limit:,} are tried. "
            "To start with fewer, give `batch_size` or --batch-size."
        )


def batch_size_for(height: int, width: int) -> int:
    """Picks the power of two that suits the device."""
    memory = accelerator_memory()
    pixels = _PIXELS_IN_A_CACHE if memory is None else memory // _MEMORY_FOR_A_PIXEL
    size = 1 << max(0, (pixels // (height * width)).bit_length() - 1)
    return max(4, min(size, _LARGEST_DEFAULT))
