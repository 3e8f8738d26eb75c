"""Opens the model that --model names."""

import importlib.util
import inspect
import pkgutil
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoeval.cli.options import parse_numbers
from autoeval.core.defaults import Layout
from autoeval.core.errors import InputError, one_line
from autoeval.models.files import load_model
from autoeval.models.onnx import load_onnx

_OTHER_LIBRARIES = (".pt", ".pth", ".pkl", ".pickle", ".joblib", ".ckpt", ".h5", ".keras", ".tflite", ".py")


@dataclass(frozen=True)
class ModelChoice:
    """--model and the options for ONNX files, as typed."""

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

    def open(self) -> Any:
        if self.is_onnx:
            return load_onnx(
                self.name,
                layout=self.layout,
                bgr=self.bgr,
                scale=self.scale,
                mean=0 if self.mean is None else parse_numbers("--mean", self.mean),
                std=1 if self.std is None else parse_numbers("--std", self.std),
                outputs=None if self.outputs is None else [name.strip() for name in self.outputs.split(",")],
            )
        if self != ModelChoice(self.name):
            raise InputError(
                "--layout, --bgr, --scale, --mean, --std and --outputs are for ONNX files. "
                "Any other model gets RGB or grey images in 0..1, and prepares them itself."
            )
        if not Path(self.name).exists() and re.fullmatch(r"(.+\.py|[\w.]+):[\w.]+", self.name):
            return _from_code(self.name)
        try:
            return load_model(self.name)
        except InputError as error:
            if Path(self.name).suffix.lower() not in _OTHER_LIBRARIES:
                raise
            raise InputError(
                f"{error} Export another library's model to ONNX, or write a function that calls it and "
                "name that, as in --model my_model.py:predict."
            ) from error


def _imported_file(path: Path) -> str:
    """Imports a Python file, and returns its module's name.

    The name is fixed, since the file's name may clash with a loaded module or not be an identifier.
    """
    spec = importlib.util.spec_from_file_location("_autoeval_model", path)
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    return spec.name


def _from_code(name: str) -> Any:
    """Loads `module:attribute`. A function without parameters is taken to be a factory, and is called."""
    module, _, attribute = name.rpartition(":")
    sys.path.insert(0, str(Path(module).resolve().parent if module.endswith(".py") else Path.cwd()))
    try:
        if module.endswith(".py"):
            module = _imported_file(Path(module))
        value = pkgutil.resolve_name(f"{module}:{attribute}")
        return value() if inspect.isfunction(value) and not inspect.signature(value).parameters else value
    except Exception as error:  # It is the user's code.
        raise InputError(f"The model {name} cannot be loaded: {one_line(error)}") from error
