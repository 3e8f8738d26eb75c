"""Opens the model that --model names, and imports the Python files that a user names."""

import importlib.util
import inspect
import pkgutil
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from autoeval.cli.running import stdout_to_stderr
from autoeval.core.errors import InputError, one_line
from autoeval.metaset.representation import Representation
from autoeval.methods.estimator import Estimator
from autoeval.models.hubs import is_hub_name
from autoeval.models.inspection import GivenModel, options_for_each
from autoeval.models.onnx import is_onnx_path, lacks_normalisation
from autoeval.models.pytorch import is_bare
from autoeval.shifts.ops.op import Op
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
        return next((recipe for recipe in self.recipes if recipe.name == name), name)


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
    found: list[Any] = [tuple(value for value in values if isinstance(value, kind)) for kind in kinds]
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


def named_model(name: str) -> Any:
    """Resolves --model. It imports the user's code, and leaves paths and hubs' names to the library."""
    # A user's own hf.py or timm.py comes before the hubs.
    is_on_a_hub = is_hub_name(name) and not Path(f"{name.partition(':')[0]}.py").is_file()
    return from_code(name, "model") if names_code(name) and not is_on_a_hub else name


def model_file(name: str) -> Path:
    """The path of the file behind --model. It need not exist, since that can name a module."""
    return Path(name.rpartition(":")[0] if ".py:" in name else name)


def open_together(names: list[str], options: dict[str, Any]) -> dict[str, GivenModel]:
    """Opens models that were given one set of options. The normalisation is for those that need one."""
    models = list(map(named_model, names))
    shared = options_for_each(
        models, options, [lambda model: is_bare(model) or lacks_normalisation(model), is_onnx_path]
    )
    return {name: GivenModel.of(model, own) for name, model, own in zip(names, models, shared, strict=True)}
