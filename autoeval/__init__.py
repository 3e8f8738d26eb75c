"""Estimate a classifier's accuracy on data that has no labels. Only the names below are public."""

from autoeval.drawing import draw_set
from autoeval.errors import InputError
from autoeval.estimators.base import Estimator
from autoeval.evaluator import Estimate, Evaluator, load
from autoeval.fitting import fit
from autoeval.models.files import load_model, save_model
from autoeval.models.training import train
from autoeval.report.comparison import compare
from autoeval.representations.base import Representation
from autoeval.representations.frechet import frechet_distance
from autoeval.shifts.background import Background
from autoeval.shifts.ops import Op
from autoeval.shifts.recipe import Recipe, Step
from autoeval.stored_metaset import MetaSet, load_metaset

__version__ = "0.1.0"

__all__ = [
    "Background",
    "Estimate",
    "Estimator",
    "Evaluator",
    "InputError",
    "MetaSet",
    "Op",
    "Recipe",
    "Representation",
    "Step",
    "compare",
    "draw_set",
    "fit",
    "frechet_distance",
    "load",
    "load_metaset",
    "load_model",
    "save_model",
    "train",
]
