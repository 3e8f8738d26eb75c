"""Estimates a classifier's accuracy, or a segmenter's Dice, on data that has no labels.

Start with `fit`, in `evaluator/fitting.py`. Only the names in `__all__` are public; submodules are not.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from autoeval.core.version import __version__ as __version__

# Otherwise JAX takes three quarters of a GPU's memory when it starts, and leaves a PyTorch model too little.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Names are imported when first used, so that `autoeval --help` does not wait for JAX.
_MODULES = {
    "Background": "shifts.background",
    "Comparison": "audit.comparison",
    "Estimate": "evaluator.result",
    "Estimator": "estimators.base",
    "Evaluator": "evaluator.evaluator",
    "Files": "io.selection",
    "InputError": "core.errors",
    "MaskScores": "audit.score_masks",
    "MetaSet": "evaluator.stored_metaset",
    "Op": "shifts.ops",
    "RankedModel": "evaluator.ranking",
    "Recipe": "shifts.recipe",
    "Representation": "representations.base",
    "Score": "audit.score_result",
    "Split": "audit.split",
    "Step": "shifts.step",
    "check_recipe": "audit.check_recipe",
    "compare": "audit.compare",
    "draw_set": "evaluator.drawing",
    "estimate_from_outputs": "evaluator.saved_outputs",
    "fit": "evaluator.fitting",
    "frechet_distance": "representations.frechet",
    "load": "evaluator.evaluator",
    "load_metaset": "evaluator.stored_metaset",
    "load_model": "models.files",
    "load_onnx": "models.onnx",
    "load_resnet": "models.pretrained",
    "make_bank": "audit.make_bank",
    "rank": "evaluator.ranking",
    "read_coco": "io.coco_choice",
    "save_model": "models.files",
    "score": "audit.score",
    "score_masks": "audit.score_masks",
    "split": "audit.split",
    "train": "models.training",
    "try_methods": "audit.try_methods",
    "write_report": "report.writing",
}

__all__ = list(_MODULES)

if TYPE_CHECKING:
    from autoeval.audit.check_recipe import check_recipe as check_recipe
    from autoeval.audit.compare import compare as compare
    from autoeval.audit.comparison import Comparison as Comparison
    from autoeval.audit.make_bank import make_bank as make_bank
    from autoeval.audit.score import score as score
    from autoeval.audit.score_masks import MaskScores as MaskScores
    from autoeval.audit.score_masks import score_masks as score_masks
    from autoeval.audit.score_result import Score as Score
    from autoeval.audit.split import Split as Split
    from autoeval.audit.split import split as split
    from autoeval.audit.try_methods import try_methods as try_methods
    from autoeval.core.errors import InputError as InputError
    from autoeval.estimators.base import Estimator as Estimator
    from autoeval.evaluator.drawing import draw_set as draw_set
    from autoeval.evaluator.evaluator import Evaluator as Evaluator
    from autoeval.evaluator.evaluator import load as load
    from autoeval.evaluator.fitting import fit as fit
    from autoeval.evaluator.ranking import RankedModel as RankedModel
    from autoeval.evaluator.ranking import rank as rank
    from autoeval.evaluator.result import Estimate as Estimate
    from autoeval.evaluator.saved_outputs import estimate_from_outputs as estimate_from_outputs
    from autoeval.evaluator.stored_metaset import MetaSet as MetaSet
    from autoeval.evaluator.stored_metaset import load_metaset as load_metaset
    from autoeval.io.coco_choice import read_coco as read_coco
    from autoeval.io.selection import Files as Files
    from autoeval.models.files import load_model as load_model
    from autoeval.models.files import save_model as save_model
    from autoeval.models.onnx import load_onnx as load_onnx
    from autoeval.models.pretrained import load_resnet as load_resnet
    from autoeval.models.training import train as train
    from autoeval.report.writing import write_report as write_report
    from autoeval.representations.base import Representation as Representation
    from autoeval.representations.frechet import frechet_distance as frechet_distance
    from autoeval.shifts.background import Background as Background
    from autoeval.shifts.ops import Op as Op
    from autoeval.shifts.recipe import Recipe as Recipe
    from autoeval.shifts.step import Step as Step
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'autoeval' has no attribute {name!r}")
        return getattr(import_module(f"autoeval.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
