"""Pictures of sample sets, kept so that a report can show those that are most like a target."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int

from autoeval.core.progress import track
from autoeval.core.storage import Content
from autoeval.data.appearance import IMAGES_IN_A_STRIP, Appearance, appearance_of, strip_of
from autoeval.metaset.similar_shifts import explaining_shifts
from autoeval.shifts.sampler import SMALL_DRAW, Sampler

# These limit the time to draw the sets again, and the size of the evaluator's file.
_MOST_SETS = 1000
_MOST_PIXELS = 2**28

# An appearance differs from the clean one if any of its measures is this many standard errors away.
_STANDARD_ERRORS = 4

# Measures are of order 1, and differences below this mean nothing.
_SMALLEST_SCALE = 0.02


@dataclass(frozen=True, eq=False)
class Gallery:
    """Each set's appearance, ops and picture. The first set is unshifted.

    `shifts` describes each set's `ops` in everyday words.
    """

    numbers: Int[np.ndarray, " sets"]
    appearances: Float[np.ndarray, "sets measures"]
    ops: list[list[str]]
    shifts: list[list[str]]
    strips: list[bytes]

    def nearest(self, appearance: Float[np.ndarray, " measures"]) -> Int[np.ndarray, " sets"]:
        """Returns the sets' indices, with the most similar in appearance first."""
        return np.argsort(
            np.linalg.norm((self.appearances - appearance) / self._scale, axis=1), kind="stable"
        )

    def similar_shifts(self, appearance: Appearance) -> list[str] | None:
        """Names up to three shifts that explain an appearance, or None if it is like the unshifted set's."""
        clean = self.appearances[0]
        by_chance = appearance.deviations * np.sqrt(1 / appearance.images + 1 / SMALL_DRAW)
        if np.all(
            np.abs(appearance.means - clean) < _STANDARD_ERRORS * np.hypot(by_chance, _SMALLEST_SCALE / 2)
        ):
            return None
        return explaining_shifts(
            (appearance.means - clean) / self._scale, (self.appearances - clean) / self._scale, self.shifts
        )

    @property
    def _scale(self) -> Float[np.ndarray, " measures"]:
        return np.maximum(self.appearances.std(axis=0), _SMALLEST_SCALE)


def draw_gallery(sampler: Sampler, sets: int, set_size: int, pictures: bool) -> Gallery:
    count, (height, width) = min(SMALL_DRAW, set_size), sampler.source.images.shape[1:3]
    sets = min(sets, sampler.recipe.shifts or sets)  # A remix shows nothing new.
    numbers = np.arange(-1, min(sets, _MOST_SETS, max(100, _MOST_PIXELS // (count * height * width))))
    appearances, ops, strips = [], [], []
    for number in track(numbers.tolist(), "Drawing pictures for reports"):
        drawn = sampler.draw(number, count)
        appearances.append(appearance_of(drawn.images).means)
        ops.append(list(drawn.ops))
        strips.append(strip_of(drawn.images[:IMAGES_IN_A_STRIP]) if pictures else b"")
    return Gallery(numbers, np.stack(appearances), ops, sampler.phrases(numbers), strips)


def pack_gallery(gallery: Gallery, pictures: bool) -> Content:
    strips = [each if pictures else b"" for each in gallery.strips]
    arrays = {
        "numbers": gallery.numbers,
        "looks": gallery.appearances,
        "strips": np.frombuffer(b"".join(strips), np.uint8),
        "ends": np.cumsum([0, *map(len, strips)]),
    }
    return Content({"ops": gallery.ops, "shifts": gallery.shifts}, arrays)


def unpack_gallery(content: Content) -> Gallery:
    description, arrays = content
    strips = [arrays["strips"][start:end].tobytes() for start, end in pairwise(arrays["ends"])]
    return Gallery(arrays["numbers"], arrays["looks"], description["ops"], description["shifts"], strips)
