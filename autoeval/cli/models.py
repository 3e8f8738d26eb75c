"""Opens the model that --model names, and imports the Python files that a user names."""

import importlib.util
import inspect
import pkgutil
import re
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from autoeval.cli.options import parse_numbers
from autoeval.cli.running import stdout_to_stderr
from autoeval.core.defaults import Layout
from autoeval.core.errors import InputError, one_line
from autoeval.metaset.representation import Representation
from autoeval.methods.estimator import Estimator
from autoeval.models.hubs import is_hub_name
from autoeval.models.networks.files import open_model_file
from autoeval.models.onnx import lacks_normalisation, load_onnx
from autoeval.models.pytorch import is_bare, is_torch_model, torch_model
from autoeval.shifts.ops.base import Op
from autoeval.shifts.recipe import Recipe, read_description


@dataclass(frozen=True)
class Parts:
    """A user's own methods and shifts."""

    representations: tuple[Representation, ...] = ()
    estimators: tuple[Estimator, ...] = ()
    ops: tuple[Op, ...] = ()
    recipes: tuple[Recipe, ...] = ()

    @property
    def methods(self) -> dict[str, Any]:
        """The arguments for `fit` and `load`."""
        return {"representations": self.representations, "estimators": self.estimators}

    def recipe(self, name: str | None) -> Recipe | str | None:
        """Resolves --recipe, which may name one of these recipes, or a file that needs these ops."""
        if name is not None and self.ops and Path(name).is_file():
            return Recipe.from_dict(read_description(name), ops=self.ops)
        return next((each for each in self.recipes if each.name == name), name)


def read_parts(file: Path | None) -> Parts:
    """Collects the parts that a Python file gives names to, unless a name starts with an underscore."""
    if file is None:
        return Parts()
    if not file.is_file() or file.suffix != ".py":
        raise InputError(f"--parts must name a Python file; got {file}.")
    try:
        with stdout_to_stderr():
            named = vars(_imported_file(file))
    except Exception as error:  # It is the user's code.
        raise InputError(f"{file} cannot be loaded: {one_line(error)}") from error
    values = {id(value): value for name, value in named.items() if not name.startswith("_")}.values()
    kinds = (Representation, Estimator, Op, Recipe)
    found: list[Any] = [tuple(each for each in values if isinstance(each, kind)) for kind in kinds]
    if not any(found):
        raise InputError(
            f"{file} has no Representation, Estimator, Op or Recipe. Name each at the top level, as in "
            "margin = autoeval.Representation(...)."
        )
    return Parts(*found)


def names_code(name: str) -> bool:
    """Whether a name has the form `module:attribute`, or `file.py:attribute`."""
    return not Path(name).exists() and bool(re.fullmatch(r"(.+\.py|[\w.]+):[\w.]+", name))


def from_code(name: str, what: str) -> Any:
    """Loads `module:attribute`. A function without parameters is taken to be a factory, and is called."""
    module, _, attribute = name.rpartition(":")
    try:
        if module.endswith(".py"):
            module = _imported_file(Path(module)).__name__
        else:
            sys.path.insert(0, str(Path.cwd()))
        value = pkgutil.resolve_name(f"{module}:{attribute}")
        return value() if inspect.isfunction(value) and not inspect.signature(value).parameters else value
    except Exception as error:  # It is the user's code.
        raise InputError(f"The {what} {name} cannot be loaded: {one_line(error)}") from error


def own_parts_in(file: Path | None, recipe: str | None, encoder: str) -> dict[str, Any]:
    """Turns --parts, --recipe and --encoder into arguments of `fit`."""
    parts = read_parts(file)
    return {**parts.methods, "recipe": parts.recipe(recipe), "encoder": open_encoder(encoder)}


def open_encoder(name: str | None) -> Any:
    """Resolves --encoder."""
    if name is None or name.lower() == "none":
        return None
    return from_code(name, "encoder") if names_code(name) else name


def _imported_file(path: Path) -> ModuleType:
    """Runs a Python file as a module. Its own name may clash with a loaded one, or be no identifier."""
    sys.path.insert(0, str(path.resolve().parent))
    spec = importlib.util.spec_from_file_location(f"_autoeval_file_{len(sys.modules)}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@dataclass(frozen=True)
class ModelChoice:
    """--model and the options that describe its input, as typed."""

    name: str
    layout: Layout | None = None
    bgr: bool = False
    scale: float | None = None
    mean: str | None = None
    std: str | None = None
    outputs: str | None = None

    @property
    def is_onnx(self) -> bool:
        return self.name.lower().endswith(".onnx")

    @property
    def file(self) -> Path:
        """The path of the model's file. It need not exist, since --model can name a module."""
        return Path(self.name.rpartition(":")[0] if ".py:" in self.name else self.name)

    @cached_property
    def _given(self) -> Any:
        """The model without its options. A user's own hf.py or timm.py comes before the hubs."""
        if is_hub_name(self.name) and not Path(f"{self.name.partition(':')[0]}.py").is_file():
            return self.name
        if names_code(self.name):
            return from_code(self.name, "model")
        return open_model_file(self.name)

    def open(self) -> Any:
        mean = None if self.mean is None else parse_numbers("--mean", self.mean)
        std = None if self.std is None else parse_numbers("--std", self.std)
        if self.is_onnx:
            return load_onnx(
                self.name,
                layout=self.layout,
                bgr=self.bgr,
                scale=self.scale,
                mean=mean,
                std=std,
                outputs=None if self.outputs is None else [name.strip() for name in self.outputs.split(",")],
            )
        if self != ModelChoice(self.name, mean=self.mean, std=self.std):
            raise InputError("--layout, --bgr, --scale and --outputs are for ONNX files.")
        if not (mean or std):
            return self._given
        if not is_torch_model(self._given):
            raise InputError(
                "--mean and --std are for ONNX files and PyTorch modules. Any other model gets RGB or grey "
                "images in 0..1, and prepares them itself."
            )
        return torch_model(self._given, mean, std)


def open_together(choices: list[ModelChoice]) -> dict[str, Any]:
    """Opens models that were given one set of options. Those are for the models that need them, if any do."""
    needy = [lacks_normalisation(each.name) if each.is_onnx else is_bare(each._given) for each in choices]
    needy = needy if any(needy) else [each.is_onnx for each in choices]

    def opened(choice: ModelChoice, needs_options: bool) -> Any:
        if needs_options or not any(needy):
            return choice.open()
        if choice.is_onnx:  # No file records these two.
            return ModelChoice(choice.name, choice.layout, outputs=choice.outputs).open()
        return choice._given

    return {each.name: opened(each, needs) for each, needs in zip(choices, needy, strict=True)}
