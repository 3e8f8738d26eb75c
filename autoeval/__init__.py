"""Estimates a classifier's accuracy, or a segmenter's Dice, on data that has no labels.

Start with `fit`, in `evaluator/fit.py`. Only the names in `__all__` are public; submodules are not.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from autoeval.core.version import __version__ as __version__

# Otherwise JAX takes three quarters of a GPU's memory when it starts, and leaves a PyTorch model too little.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# A seed set that stays on the host reaches an accelerator through JAX's CPU device.
if os.environ.get("JAX_PLATFORMS") and "cpu" not in os.environ["JAX_PLATFORMS"]:
    os.environ["JAX_PLATFORMS"] += ",cpu"
    if "jax" in sys.modules:
        sys.modules["jax"].config.update("jax_platforms", os.environ["JAX_PLATFORMS"])

# Names are imported when first used, so that `autoeval --help` does not wait for JAX.
_MODULES = {
    "Background": "shifts.backgrounds",
    "Benchmark": "io.benchmarks",
    "CORRUPTIONS": "shifts.batches",
    "Comparison": "analysis.compare",
    "Estimate": "evaluator.results",
    "Estimator": "methods.estimator",
    "Evaluator": "evaluator.evaluator",
    "Files": "io.files",
    "InputError": "core.errors",
    "METHODS": "methods.references",
    "MaskScores": "analysis.score_masks",
    "MetaSet": "evaluator.metaset",
    "OPS": "shifts.ops.catalogue",
    "Op": "shifts.ops.op",
    "RankedModel": "analysis.rank",
    "Recipe": "shifts.recipe",
    "Representation": "metaset.representation",
    "Score": "analysis.score",
    "Slice": "evaluator.results",
    "Split": "analysis.split",
    "Step": "shifts.steps",
    "benchmark": "analysis.benchmark",
    "check_recipe": "analysis.recipes",
    "compare": "analysis.compare",
    "corrupt": "shifts.batches",
    "draw_set": "analysis.recipes",
    "estimate_from_outputs": "analysis.saved_outputs",
    "fit": "evaluator.fit",
    "fit_estimators": "evaluator.fit",
    "frechet_distance": "methods.frechet",
    "load": "evaluator.evaluator",
    "load_encoder": "opinions.encoder",
    "load_metaset": "evaluator.metaset",
    "load_model": "models.networks.files",
    "load_onnx": "models.onnx",
    "load_resnet": "models.networks.resnet",
    "make_bank": "analysis.bank",
    "make_metaset": "evaluator.fit",
    "rank": "analysis.rank",
    "read_benchmark": "io.benchmarks",
    "read_coco": "io.coco",
    "save_model": "models.networks.files",
    "score": "analysis.score",
    "score_masks": "analysis.score_masks",
    "split": "analysis.split",
    "train": "models.networks.training",
    "try_methods": "analysis.bank",
    "write_report": "report.writing",
}

__all__ = list(_MODULES)

if TYPE_CHECKING:
    from autoeval.analysis.bank import make_bank as make_bank
    from autoeval.analysis.bank import try_methods as try_methods
    from autoeval.analysis.benchmark import benchmark as benchmark
    from autoeval.analysis.compare import Comparison as Comparison
    from autoeval.analysis.compare import compare as compare
    from autoeval.analysis.rank import RankedModel as RankedModel
    from autoeval.analysis.rank import rank as rank
    from autoeval.analysis.recipes import check_recipe as check_recipe
    from autoeval.analysis.recipes import draw_set as draw_set
    from autoeval.analysis.saved_outputs import estimate_from_outputs as estimate_from_outputs
    from autoeval.analysis.score import Score as Score
    from autoeval.analysis.score import score as score
    from autoeval.analysis.score_masks import MaskScores as MaskScores
    from autoeval.analysis.score_masks import score_masks as score_masks
    from autoeval.analysis.split import Split as Split
    from autoeval.analysis.split import split as split
    from autoeval.core.errors import InputError as InputError
    from autoeval.evaluator.evaluator import Evaluator as Evaluator
    from autoeval.evaluator.evaluator import load as load
    from autoeval.evaluator.fit import fit as fit
    from autoeval.evaluator.fit import fit_estimators as fit_estimators
    from autoeval.evaluator.fit import make_metaset as make_metaset
    from autoeval.evaluator.metaset import MetaSet as MetaSet
    from autoeval.evaluator.metaset import load_metaset as load_metaset
    from autoeval.evaluator.results import Estimate as Estimate
    from autoeval.evaluator.results import Slice as Slice
    from autoeval.io.benchmarks import Benchmark as Benchmark
    from autoeval.io.benchmarks import read_benchmark as read_benchmark
    from autoeval.io.coco import read_coco as read_coco
    from autoeval.io.files import Files as Files
    from autoeval.metaset.representation import Representation as Representation
    from autoeval.methods.estimator import Estimator as Estimator
    from autoeval.methods.frechet import frechet_distance as frechet_distance
    from autoeval.methods.references import METHODS as METHODS
    from autoeval.models.networks.files import load_model as load_model
    from autoeval.models.networks.files import save_model as save_model
    from autoeval.models.networks.resnet import load_resnet as load_resnet
    from autoeval.models.networks.training import train as train
    from autoeval.models.onnx import load_onnx as load_onnx
    from autoeval.opinions.encoder import load_encoder as load_encoder
    from autoeval.report.writing import write_report as write_report
    from autoeval.shifts.backgrounds import Background as Background
    from autoeval.shifts.batches import CORRUPTIONS as CORRUPTIONS
    from autoeval.shifts.batches import corrupt as corrupt
    from autoeval.shifts.ops.catalogue import OPS as OPS
    from autoeval.shifts.ops.op import Op as Op
    from autoeval.shifts.recipe import Recipe as Recipe
    from autoeval.shifts.steps import Step as Step
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'autoeval' has no attribute {name!r}")
        return getattr(import_module(f"autoeval.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
