"""Estimate a classifier's accuracy on data that has no labels. Only the names below are public."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Names are imported when first used, so that `autoeval --help` does not wait for JAX.
_MODULES = {
    "Background": "shifts.background",
    "Estimate": "result",
    "Estimator": "estimators.base",
    "Evaluator": "evaluator",
    "InputError": "errors",
    "MaskScores": "segmentation.scoring",
    "MetaSet": "stored_metaset",
    "Op": "shifts.ops",
    "Recipe": "shifts.recipe",
    "Representation": "representations.base",
    "Score": "metrics.score",
    "Split": "splitting",
    "Step": "shifts.step",
    "check_recipe": "label_check",
    "compare": "report.comparison",
    "draw_set": "drawing",
    "estimate_from_outputs": "saved_outputs",
    "fit": "fitting",
    "frechet_distance": "representations.frechet",
    "load": "evaluator",
    "load_metaset": "stored_metaset",
    "load_model": "models.files",
    "load_onnx": "models.onnx",
    "load_resnet": "models.pretrained",
    "read_coco": "data.coco_choice",
    "save_model": "models.files",
    "score": "scoring",
    "score_masks": "segmentation.scoring",
    "split": "splitting",
    "train": "models.training",
    "write_report": "report.writing",
}

__all__ = list(_MODULES)

if TYPE_CHECKING:
    from autoeval.data.coco_choice import read_coco as read_coco
    from autoeval.drawing import draw_set as draw_set
    from autoeval.errors import InputError as InputError
    from autoeval.estimators.base import Estimator as Estimator
    from autoeval.evaluator import Evaluator as Evaluator
    from autoeval.evaluator import load as load
    from autoeval.fitting import fit as fit
    from autoeval.label_check import check_recipe as check_recipe
    from autoeval.metrics.score import Score as Score
    from autoeval.models.files import load_model as load_model
    from autoeval.models.files import save_model as save_model
    from autoeval.models.onnx import load_onnx as load_onnx
    from autoeval.models.pretrained import load_resnet as load_resnet
    from autoeval.models.training import train as train
    from autoeval.report.comparison import compare as compare
    from autoeval.report.writing import write_report as write_report
    from autoeval.representations.base import Representation as Representation
    from autoeval.representations.frechet import frechet_distance as frechet_distance
    from autoeval.result import Estimate as Estimate
    from autoeval.saved_outputs import estimate_from_outputs as estimate_from_outputs
    from autoeval.scoring import score as score
    from autoeval.segmentation.scoring import MaskScores as MaskScores
    from autoeval.segmentation.scoring import score_masks as score_masks
    from autoeval.shifts.background import Background as Background
    from autoeval.shifts.ops import Op as Op
    from autoeval.shifts.recipe import Recipe as Recipe
    from autoeval.shifts.step import Step as Step
    from autoeval.splitting import Split as Split
    from autoeval.splitting import split as split
    from autoeval.stored_metaset import MetaSet as MetaSet
    from autoeval.stored_metaset import load_metaset as load_metaset
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'autoeval' has no attribute {name!r}")
        return getattr(import_module(f"autoeval.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
