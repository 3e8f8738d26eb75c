"""Ways into the library's inner steps, for tests that need less than a whole `fit`."""

from dataclasses import replace
from unittest.mock import patch

import autoeval
from autoeval.evaluator import fit as fitting
from autoeval.io.sources import ArrayImages
from autoeval.methods.builtin import PAPER_ESTIMATORS
from autoeval.methods.paper import PAPER_REPRESENTATIONS
from autoeval.models.inspection import GivenModel
from autoeval.models.outputs import ClassScores
from autoeval.tasks.classification import CLASSIFICATION
from autoeval.tasks.task import Methods

# The paper's methods alone, which compile in a fraction of the time.
PAPER_TASK = replace(CLASSIFICATION, methods=Methods(PAPER_REPRESENTATIONS, PAPER_ESTIMATORS), method=None)


def generate(*data, **settings):
    """`fit`, stopped when it has its meta-set."""
    with (
        patch.object(fitting, "learn", lambda generated, _: generated),
        patch.object(fitting, "Evaluator", lambda generated: generated),
    ):
        return autoeval.fit(*data, **settings)


def checked_model(model, images, output=None, **options):
    given = GivenModel(model, **options)
    return given.checked_on(images, given.preprocessing_for(ArrayImages(images)), output or ClassScores())
