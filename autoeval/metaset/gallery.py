"""How the sample sets look, so that a report can name and show the shifts that are most like a target."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int

from autoeval.core.loops import track
from autoeval.core.storage import Content
from autoeval.data.thumbnails import IMAGES_IN_A_STRIP, Appearance, appearance_of, strip_of
from autoeval.shifts.sampler import SMALL_DRAW, Sampler

_MOST_SHIFTS = 3

# A shift is named if it explains this share of the target's squared change.
_SMALLEST_SHARE = 0.2

# A match is clear if one shift, or several, explain this share of the change, and none is much stronger than
# it is in the sample sets. Unless it is nearly exact, no other shift may come within the margin.
_CLEAR_FOR_ONE, _CLEAR_FOR_SEVERAL, _STRONGEST = 0.7, 0.85, 3.5
_NEARLY_EXACT, _MARGIN = 0.9, 0.08

# Ridge terms. They damp the effects of rare shifts, and the weight of measures with almost no residual.
_EFFECT_RIDGE, _SCATTER_RIDGE = 3.0, 0.5


def explaining_shifts(
    change: Float[np.ndarray, " measures"],
    changes: Float[np.ndarray, "sets measures"],
    shifts: list[list[str]],
) -> list[str]:
    """Returns up to three shifts whose effects add up to the target's `change` in appearance.

    Each set mixes several shifts, so a regression on the sets' `changes` first separates the effects. The
    shifts are then chosen greedily, and none is returned unless the match is clear.
    """
    from scipy.optimize import nnls  # slow to import, and only reports need it

    names = sorted({shift for shift_names in shifts for shift in shift_names})
    if not names:
        return []
    has_shift = np.array([[name in shift for name in names] for shift in shifts], float)
    effects = np.linalg.solve(
        has_shift.T @ has_shift + _EFFECT_RIDGE * np.eye(len(names)), has_shift.T @ changes
    )
    scatter = np.cov((changes - has_shift @ effects).T) + _SCATTER_RIDGE * np.eye(len(change))
    whitening = np.linalg.inv(np.linalg.cholesky(scatter))
    effects, change = effects @ whitening.T, whitening @ change

    def explained(indices: list[int]) -> float:
        return 1 - nnls(effects[indices].T, change)[1] ** 2 / (change @ change + 1e-12)

    chosen, share = list[int](), 0.0
    for _ in range(_MOST_SHIFTS):
        share_with = [explained([*chosen, index]) for index in range(len(names))]
        best = int(np.argmax(share_with))
        if share_with[best] - share <= _SMALLEST_SHARE:
            break
        chosen, share = [*chosen, best], share_with[best]
    if share < (_CLEAR_FOR_SEVERAL if len(chosen) > 1 else _CLEAR_FOR_ONE):
        return []
    rivals = (
        explained([other if shift == replaced else shift for shift in chosen])
        for replaced in chosen
        for other in range(len(names))
        if other not in chosen
    )
    stands_out = share >= _NEARLY_EXACT or max(rivals, default=0) < share - _MARGIN
    is_plausible = nnls(effects[chosen].T, change)[0].max() <= _STRONGEST
    return [names[index] for index in chosen] if stands_out and is_plausible else []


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
        drawn = sampler.draw(number, count, with_masks=False)
        appearances.append(appearance_of(drawn.images).means)
        ops.append(list(drawn.ops))
        strips.append(strip_of(drawn.images[:IMAGES_IN_A_STRIP]) if pictures else b"")
    return Gallery(numbers, np.stack(appearances), ops, sampler.phrases(numbers), strips)


def pack_gallery(gallery: Gallery, pictures: bool) -> Content:
    strips = [strip if pictures else b"" for strip in gallery.strips]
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
