"""Settings that make fits quick, and short ways into the readers and the model's adapter."""

from dataclasses import replace

from autoeval import Recipe, Step
from autoeval.io.dataset import Dataset, hold
from autoeval.io.label_tables import NO_SUBJECTS
from autoeval.io.labelled import open_dataset
from autoeval.io.readers import open_images
from autoeval.io.sources import ArrayImages
from autoeval.models.inspection import GivenModel
from autoeval.models.model import MAIN, outputs_of
from autoeval.models.outputs import ClassScores

# The interval and the paper's network get less work, for tests about something else.
BRIEF_TUNING = {"folds": 1, "slow_folds": 0, "mlp_checkpoints": 2, "rule_check_share": 0}

# These compile in a fraction of the time that all methods take.
PAPERS_METHODS = {"only": ["threshold_0.7", "linear", "mlp"], "tuning": BRIEF_TUNING}

# A recipe's ops take most of the time to compile. These have few, in enough families to calibrate on.
FEW_OPS = [
    Step(*each, probability=0.15, spread=0.3, family=str(n))
    for n, each in enumerate([("rotation", -60, 60), ("brightness", 0, 1), ("translation", 0, 0.3)] * 4)
]
LIGHT_WIDE = replace(Recipe.named("wide"), steps=FEW_OPS, companion_images=0)
DIMMING = Recipe("dim", [Step("brightness", 0, 1)])


def checked_model(model, images, output=None, **options):
    given = GivenModel(model, **options)
    return given.checked_on(images, given.preprocessing_for(ArrayImages(images)), output or ClassScores())


def outputs_on(model, images):
    return outputs_of({MAIN: model}, images, "the images")


def open_labelled(given, labels=None, classes=None):
    found = open_dataset(given, labels, NO_SUBJECTS, classes)
    return found.source, found.indices, found.labels


def read_images(given, preprocessing, labelled=False):
    found = open_dataset(given, None, NO_SUBJECTS, None) if labelled else Dataset.of(open_images(given))
    return hold(found, preprocessing, with_masks=labelled, may_round=False)
