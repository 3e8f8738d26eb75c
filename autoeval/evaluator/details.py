"""What a report shows of a target beside its figures: its appearance, and pictures of its images."""

from dataclasses import dataclass

import numpy as np

from autoeval.data.images import Indices
from autoeval.data.thumbnails import IMAGES_IN_A_STRIP, Appearance, appearance_of, strip_of
from autoeval.evaluator.state import EvaluatorState
from autoeval.methods.estimator import ImageEstimates
from autoeval.tasks.task import Findings, Target

_IMAGES_LOOKED_AT = 64
_MOST_PIXELS = 2**24
_LIKELY_ERRORS = 12


@dataclass(frozen=True, eq=False)
class Details:
    """What a report needs to know about one estimate's target.

    Attributes:
        evaluator: The identity of the evaluator that made the estimate.
        appearance: Measures of the target's appearance, such as brightness and sharpness.
        strip: A picture of a few of the target's images, side by side.
        findings: The likeliest errors. It is None if no estimator gives per-image estimates.
        examined: How many images the likeliest errors were picked from.
        unreadable: How many of the target's files could not be read.
    """

    evaluator: str
    appearance: Appearance
    strip: bytes
    findings: Findings | None
    examined: int
    unreadable: int


def gather_details(
    state: EvaluatorState, target: Target, indices: Indices, by_image: ImageEstimates | None
) -> Details:
    """Collects the details for a report. `indices` are the target's readable images, in random order."""
    convert, findings = state.model.preprocessing, None
    count = np.clip(_MOST_PIXELS // (convert.height * convert.width), IMAGES_IN_A_STRIP, _IMAGES_LOOKED_AT)
    sample = target.source.read(indices[:count], convert.sparse()).images
    if by_image is not None:
        at_hand = target.source.has_pixels(by_image.indices)
        by_image = ImageEstimates(*(array[at_hand] for array in by_image))
        worst = np.argsort(by_image.values, kind="stable")[:_LIKELY_ERRORS]
        findings = state.task.findings(target, ImageEstimates(*(array[worst] for array in by_image)))
    examined = len(by_image.indices) if by_image else 0
    return Details(
        state.identity,
        appearance_of(sample),
        strip_of(sample[:IMAGES_IN_A_STRIP]),
        findings,
        examined,
        target.source.unreadable,
    )
