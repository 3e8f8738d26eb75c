"""Runs a PyTorch module on autoeval's images, and leaves it as it was found.

PyTorch is no dependency. Whoever passes a module has imported it.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from autoeval.core.errors import InputError, listed
from autoeval.models.host import as_tensor, has_torch, is_tensor
from autoeval.models.hubs import is_hub_name, open_module
from autoeval.models.model import Answer
from autoeval.models.published import (
    Configuration,
    Normalisation,
    configuration_of,
    configuration_reader,
    overridden,
)

# What Transformers and torchvision call the scores in a dict of outputs.
_SCORE_KEYS = ("logits", "out")


@dataclass(eq=False)
class TorchModel:
    """A module with what its configuration or the user says of it. Call it on N x H x W x C images.

    Attributes:
        name: The `hf:` or `timm:` name by which it can be opened again, if it has one.
    """

    module: Any
    normalisation: Normalisation
    configuration: Configuration
    name: str | None = None
    _heads: list[Any] | None = field(default=None, init=False, repr=False)

    def __call__(self, images: Any) -> Answer:
        """Returns the scores and, if the module ends in a linear head, that head's input as the features."""
        if self._heads is None:
            scores = self._run(images, [])[0]
            is_classifier = is_tensor(scores) and scores.ndim <= 2
            self._heads = _possible_heads(self.module, scores[0].numel()) if is_classifier else []
        answer, features = self._run(images, self._heads)
        return (answer, features[-1]) if features and len(features[-1]) == len(images) else answer

    def _run(self, images: Any, heads: list[Any]) -> tuple[Answer, list[Any]]:
        """Also returns the inputs of the `heads`, in the order in which they ran."""
        features: list[Any] = []

        def remember(layer: Any, inputs: tuple[Any, ...]) -> None:
            features.extend(_pooled_input(layer, given_input) for given_input in inputs[:1])

        with sys.modules["torch"].no_grad(), _in_evaluation_mode(self.module), ExitStack() as hooks:
            for layer in heads:
                hooks.enter_context(layer.register_forward_pre_hook(remember))
            return _scores_in(self.module(self._as_input(images))), features

    def _as_input(self, images: Any) -> Any:
        torch, (mean, std, bgr) = sys.modules["torch"], self.normalisation
        if max(len(mean), len(std)) > images.shape[3]:
            raise InputError("The images have one channel, but mean or std has three values.")
        weights = chain(self.module.parameters(), self.module.buffers())
        like = next((weight for weight in weights if weight.is_floating_point()), torch.zeros(()))
        pixels = as_tensor(images).to(like.device)
        values = ((pixels.flip(3) if bgr else pixels) - pixels.new_tensor(mean)) / pixels.new_tensor(std)
        # With one channel, `contiguous` would keep strides on which a later `view` fails.
        return values.permute(0, 3, 1, 2).to(like.dtype, copy=True, memory_format=torch.contiguous_format)


def is_torch_model(model: Any) -> bool:
    """Whether `torch_model` takes it: a module, or its name as in `hf:NAME`."""
    is_module = has_torch() and isinstance(model, sys.modules["torch"].nn.Module)
    return is_module or is_hub_name(model) or isinstance(model, TorchModel)


def torch_model(
    given: Any, mean: Any = None, std: Any = None, stored: Normalisation | None = None
) -> TorchModel:
    """Wraps a module. `mean` and `std` override its configuration.

    With the `stored` normalisation of an evaluator, the configuration is not read at all.
    """
    if isinstance(given, TorchModel):
        return replace(given, normalisation=overridden(stored or given.normalisation, mean, std))
    module, name, revision = open_module(given) if is_hub_name(given) else (_unwrapped(given), None, None)
    configuration = Configuration(stored) if stored else configuration_of(module, revision)
    return TorchModel(
        module,
        overridden(configuration.normalisation, mean, std, configuration.obstacle),
        configuration,
        name,
    )


def is_bare(model: Any) -> bool:
    """Whether this is a module of neither timm nor Transformers."""
    return hasattr(model, "named_parameters") and configuration_reader(_unwrapped(model)) is None


def _unwrapped(module: Any) -> Any:
    """The wrappers of `torch.compile` and of data parallelism hide a module's configuration and layers."""
    parallel = sys.modules["torch"].nn.parallel
    if isinstance(module, parallel.DataParallel | parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    return _unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module


@contextmanager
def _in_evaluation_mode(module: Any) -> Iterator[None]:
    """Afterwards each layer has its own mode again, since a user may have frozen some."""
    # Frozen and exported modules have their mode fixed.
    modes = [(layer, layer.training) for layer in module.modules() if hasattr(layer, "training")]
    is_switched = False
    if any(training for _, training in modes):
        with suppress(NotImplementedError):
            module.eval()
            is_switched = True
    try:
        yield
    finally:
        if is_switched:
            module.train(modes[0][1])
            for layer, training in modes:
                layer.training = training


def _possible_heads(module: Any, classes: int) -> list[Any]:
    """The layers with an output for each class. The head is the last of them to run."""
    nn = sys.modules["torch"].nn
    layers = (layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.Conv2d))
    return [layer for layer in layers if len(layer.weight) == classes]


def _pooled_input(layer: Any, values: Any) -> Any:
    """A head may run on every token or pixel, before the pooling."""
    values = values.movedim(-1, 1) if isinstance(layer, sys.modules["torch"].nn.Linear) else values
    return values.reshape(*values.shape[:2], -1).mean(dim=2)


def _scores_in(output: Any) -> Answer:
    """Of several outputs, the scores are the first, or in a dict those with a usual name."""
    if not isinstance(output, Mapping):
        return output[0] if isinstance(output, tuple | list) else output
    keys = [key for key in _SCORE_KEYS if key in output] or list(output)
    if keys[0] not in _SCORE_KEYS and (len(keys) > 1 or keys[0] == "last_hidden_state"):
        raise InputError(
            f"The module returns {listed(list(map(str, keys)))}, and none is called logits. Give it a "
            "classification head, or pass a function that picks its scores."
        )
    return output[keys[0]]
