"""What an estimate keeps of its target's images, for a report to show."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from autoeval.data.appearance import IMAGES_IN_A_STRIP, look_of, strip_of
from autoeval.data.images import Indices
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.sources import ImageSource

_LOOKED_AT = 64
_MOST_PIXELS = 2**24
_SUSPECTS = 12


class Verdicts(NamedTuple):
    """For a random sample of a target's images: the predicted class, and the chance that it is right."""

    indices: Indices
    predicted: Int[np.ndarray, " n"]
    chances: Float[np.ndarray, " n"]


class Suspect(NamedTuple):
    """A segmenter's prediction is in the picture, and its `chance` is the estimated Dice."""

    name: str
    predicted: int | None
    chance: float
    picture: bytes


@dataclass(frozen=True, eq=False)
class Evidence:
    """`suspects` are the likeliest to be wrong among `examined` images. `origin` names the evaluator."""

    origin: str
    look: Float[np.ndarray, " measures"]
    strip: bytes
    suspects: tuple[Suspect, ...]
    examined: int
    prior: Float[np.ndarray, " k"] | None


def gather_evidence(
    origin: str,
    source: ImageSource,
    verdicts: Verdicts,
    convert: Preprocessing,
    prior: Float[np.ndarray, " k"],
) -> Evidence:
    places = most_suspect(verdicts.indices, verdicts.chances)
    suspects = [
        Suspect(
            source.name(index),
            int(verdicts.predicted[places[index]]),
            float(verdicts.chances[places[index]]),
            strip_of(image[None]),
        )
        for index, image in zip(*source.read(np.array(list(places)), convert), strict=True)
    ]
    return evidence_with(suspects, origin, source, verdicts.indices, convert, prior)


def most_suspect(indices: Indices, chances: Float[np.ndarray, " n"]) -> dict[int, int]:
    """From the worst image on, each one's place in `indices`."""
    return {int(indices[at]): at for at in np.argsort(chances, kind="stable")[:_SUSPECTS]}


def evidence_with(
    suspects: list[Suspect],
    origin: str,
    source: ImageSource,
    examined: Indices,
    convert: Preprocessing,
    prior: Float[np.ndarray, " k"] | None,
) -> Evidence:
    count = np.clip(_MOST_PIXELS // (convert.height * convert.width), IMAGES_IN_A_STRIP, _LOOKED_AT)
    sample = source.read(examined[:count], convert).images
    strip = strip_of(sample[:IMAGES_IN_A_STRIP])
    return Evidence(origin, look_of(sample), strip, tuple(suspects), len(examined), prior)
