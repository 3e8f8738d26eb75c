"""Opens the model that --model names."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoeval.cli.options import parse_numbers
from autoeval.cli.user_code import from_code, names_code
from autoeval.core.defaults import Layout
from autoeval.core.errors import InputError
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
        if names_code(self.name):
            return from_code(self.name, "model")
        try:
            return load_model(self.name)
        except InputError as error:
            if Path(self.name).suffix.lower() not in _OTHER_LIBRARIES:
                raise
            raise InputError(
                f"{error} Export another library's model to ONNX, or write a function that calls it and "
                "name that, as in --model my_model.py:predict."
            ) from error
