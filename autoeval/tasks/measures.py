"""What `fit` can learn to estimate: a classifier's accuracy, or a segmenter's Dice."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from autoeval.core import defaults
from autoeval.core.errors import InputError, Notice
from autoeval.data.images import Images
from autoeval.models.classifier import Classifier
from autoeval.representations.base import Clean
from autoeval.tasks.classification.seed_set import SeedSet, clean_outputs, read_seed_labels
from autoeval.tasks.classification.warnings import doubt_seed_set
from autoeval.tasks.methods import DEFAULT_METHODS, DICE_METHODS, Methods
from autoeval.tasks.request import Request
from autoeval.tasks.segmentation.seed_set import (
    clean_masks,
    doubt_seed_masks,
    explain_missing_masks,
    is_for_a_segmenter,
    read_seed_masks,
)


class Measure(NamedTuple):
    """Its defaults, and how its seed set is read, run through the model and checked."""

    sets: int
    set_size: int
    recipe: str
    methods: Methods
    read: Callable[[Request], SeedSet]
    clean: Callable[[Classifier, Images, np.ndarray, Images | None, bool], Clean]
    doubt: Callable[[Clean, Sequence[str] | None, bool], Iterator[Notice]]


def _read_labels(request: Request) -> SeedSet:
    try:
        return read_seed_labels(request)
    except InputError:
        explain_missing_masks(request)
        raise


ACCURACY = Measure(
    defaults.DEFAULT_SETS,
    defaults.DEFAULT_SET_SIZE,
    defaults.DEFAULT_RECIPE,
    DEFAULT_METHODS,
    _read_labels,
    clean_outputs,
    doubt_seed_set,
)
DICE = Measure(
    defaults.SEGMENTER_SETS,
    defaults.SEGMENTER_SET_SIZE,
    defaults.SEGMENTER_RECIPE,
    DICE_METHODS,
    read_seed_masks,
    clean_masks,
    doubt_seed_masks,
)


def measure_for(request: Request) -> Measure:
    return DICE if is_for_a_segmenter(request) else ACCURACY
