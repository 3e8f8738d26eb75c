"""Notices a set whose images show nothing, which usually means that its files were misread."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from autoeval.core.errors import Notice
from autoeval.data.images import Indices

_LOOKED_AT, _FEWEST = 100, 5
_NEARLY_ALL = 0.9

# A blank image varies by less than this, which is five grey levels. A saturated one has this mean or more.
_BLANK, _SATURATED = 0.02, 0.995


class PixelCheck:
    """Looks at some evenly spaced images of a set of `count`, as they are read."""

    def __init__(self, count: int) -> None:
        self._count, self._step = count, max(1, count // _LOOKED_AT)
        # For each image, a word for its fault, or else a hash of its pixels.
        self._found: dict[int, str | int] = {}

    @property
    def sample(self) -> Indices:
        return np.arange(0, self._count, self._step)

    def add(self, indices: Indices, images: Float[np.ndarray, "n h w c"]) -> None:
        for place in np.flatnonzero(indices % self._step == 0):
            if (index := int(indices[place])) not in self._found:
                self._found[index] = _fault_of(images[place]) or hash(images[place].tobytes())

    def notices(self) -> Iterator[Notice]:
        if not self._found or len(self._found) < min(self._count, _FEWEST):
            return
        counts = Counter(self._found.values())
        faults = {kind: count for kind, count in counts.items() if isinstance(kind, str)}
        copies = max((count for kind, count in counts.items() if not isinstance(kind, str)), default=0)
        faults |= {"identical": copies} if copies >= _FEWEST else {}
        if sum(faults.values()) >= _NEARLY_ALL * len(self._found):
            yield Notice(
                "blank_images",
                f"Nearly all of the images are {' or '.join(sorted(faults))} after conversion "
                f"({sum(faults.values())} of {len(self._found)} checked), so a result says little. Check "
                "their range of values, bit depth and transparency.",
            )


def _fault_of(image: Float[np.ndarray, "h w c"]) -> str | None:
    if image.mean() >= _SATURATED and image.min() > 0.5:  # A thin line on white is a drawing.
        return "saturated"
    return "blank" if np.ptp(image - image[0, 0]) < _BLANK else None
