"""How images are sampled: from a set at random or with equal classes, and from a stream."""

import heapq
import math
import tempfile
import weakref
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Int

from autoeval.core.storage import naming_errors
from autoeval.data.images import Indices


def sample_order(count: int) -> Int[np.ndarray, " count"]:
    """Returns a fixed shuffle, since files are often sorted by class.

    NumPy never changes `RandomState`'s stream, so the sample is the same in every release.
    """
    return np.random.RandomState(0).permutation(count)


# Bounds the result's length where one class is far larger than the others.
_MOST_GROWTH = 4


def class_by_class(order: Int[np.ndarray, " n"], labels: Int[np.ndarray, " all"]) -> Int[np.ndarray, " m"]:
    """Reorders the images in `order` to take one of each class in turn. A class that runs out repeats."""
    _, first, counts = np.unique(labels[order], return_index=True, return_counts=True)
    by_class, starts = order[labels[order].argsort(kind="stable")], counts.cumsum() - counts
    turns = np.arange(min(counts.max(), math.ceil(_MOST_GROWTH * counts.mean())))[:, None]
    # Classes go in the order of their first appearance, so that their names do not affect the result.
    return by_class[starts + turns % counts][:, first.argsort()].ravel()


_HELD_IN_MEMORY = 2**23


class Reservoir:
    """A uniform random sample of at most `capacity` rows of a stream, in a temporary file.

    Each row gets a random key, and those with the largest keys stay. So the stream's order cannot bias the
    sample. The keys are fixed, so a larger sample of the same stream includes a smaller one.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity, self._rng = capacity, np.random.RandomState(0)
        self._heap: list[tuple[float, int]] = []
        self._slots: dict[int, int] = {}
        self._row = np.zeros(0)
        self._file = tempfile.SpooledTemporaryFile(_HELD_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(
        self, indices: Indices, rows: np.ndarray, packed: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> None:
        """Offers the next rows, each with its index in the stream. `packed` converts one that is kept."""
        keys = self._rng.random_sample(len(indices)).tolist()
        with naming_errors(f"{tempfile.gettempdir()}, where a sample of the stream is held"):
            for place, (key, index) in enumerate(zip(keys, indices.tolist(), strict=True)):
                if len(self._heap) < self._capacity:
                    heapq.heappush(self._heap, (key, index))
                    self._slots[index] = len(self._slots)
                elif self._heap and key > self._heap[0][0]:
                    self._slots[index] = self._slots.pop(heapq.heapreplace(self._heap, (key, index))[1])
                else:
                    continue
                self._row = packed(rows[place : place + 1])
                self._file.seek(self._slots[index] * self._row.nbytes)
                self._file.write(self._row.tobytes())

    @property
    def indices(self) -> Indices:
        return np.array(sorted(self._slots), int)

    def has(self, indices: Indices) -> Bool[np.ndarray, " n"]:
        return np.fromiter(map(self._slots.__contains__, indices.tolist()), bool, len(indices))

    def __getitem__(self, indices: Indices) -> np.ndarray:
        content = bytearray()
        for index in indices.tolist():
            self._file.seek(self._slots[index] * self._row.nbytes)
            content += self._file.read(self._row.nbytes)
        return np.frombuffer(content, self._row.dtype).reshape(len(indices), *self._row.shape[1:])
