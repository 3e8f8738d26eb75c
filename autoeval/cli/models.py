"""Opens the model that --model names."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from autoeval.cli.options import parse_numbers
from autoeval.cli.user_code import from_code, names_code
from autoeval.core.defaults import Layout
from autoeval.core.errors import InputError
from autoeval.models.files import open_model_file
from autoeval.models.hubs import is_hub_name
from autoeval.models.onnx import load_onnx
from autoeval.models.pytorch import is_bare, is_torch_model, torch_model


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
    needy = [each.is_onnx or is_bare(each._given) for each in choices]
    return {
        each.name: each.open() if needs_options or not any(needy) else each._given
        for each, needs_options in zip(choices, needy, strict=True)
    }
