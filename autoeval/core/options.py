"""Groups of keyword arguments that several functions and commands share. It loads no array library."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import wraps
from inspect import Parameter
from typing import Any, TypeVar, cast

from autoeval.core.defaults import Aspect, Layout, Returns

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(eq=False, kw_only=True)
class ModelOptions:
    """How a model takes images and gives scores. What is not given is inferred, and printed.

    Attributes:
        size: The side, or the (height, width), of the model's input. By default, the model's size if it
            records one, and otherwise the images' size.
        channels: The 1 or 3 channels that the model takes. By default, what the model records or the array
            has. Image files get 3 if the model accepts them.
        aspect: How images of another aspect ratio are converted: "stretch", "crop" or "pad". By default, as
            the model records it, and otherwise "stretch".
        bit_depth: How many bits of 16-bit image files are in use, such as 10 or 12. Targets are read in the
            same way. By default, what the model records or a file states, and otherwise 16.
        mean: A PyTorch module's or an ONNX file's input is (pixels in [0, 1] - `mean`) / `std`. Give one
            number, or one for each channel. A model that records its own needs none.
        std: The standard deviation that goes with `mean`.
        layout: Whether an ONNX file takes "nchw" or "nhwc", as in `load_onnx`.
        bgr: Whether an ONNX file takes blue first.
        scale: What an ONNX file's pixels are multiplied by, before `mean` is subtracted.
        outputs: The names of an ONNX file's logits and, optionally, of its features.
        returns: Whether the model's scores are "logits" or "probabilities". By default, this is inferred from
            their values. The logarithms of probabilities are used as logits.
        output_layout: Whether a segmenter's maps are "nchw" or "nhwc". By default, their shape decides.
        on_host: True calls the model on NumPy arrays only, and never traces it. False compiles it even if it
            has state. By default, it is compiled if that is possible and safe.
        bfloat16: Multiply in bfloat16 inside a JAX model, also in an evaluator's estimates.
        batch_size: How many images the model gets at once. By default, what suits the device's memory. It is
            halved if memory runs out, and changes results only by rounding.
        restrict: Only the classes that occur among the labels can be predicted, as in ImageNet-R's protocol.
            The other logits are dropped, also in an evaluator's estimates. For classifiers only.
        threshold: With two classes or a single output, the second class is predicted from this probability
            up. A multi-label model takes one number, one for each label, or a dict from labels to numbers.
            By default 0.5. An evaluator keeps it.
    """

    size: int | tuple[int, int] | None = None
    channels: int | None = None
    aspect: Aspect | None = None
    bit_depth: int | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    layout: Layout | None = None
    bgr: bool = False
    scale: float | None = None
    outputs: Sequence[str] | None = None
    returns: Returns | None = None
    output_layout: Layout | None = None
    on_host: bool | None = None
    bfloat16: bool = False
    batch_size: int | None = None
    restrict: bool = False
    threshold: float | Sequence[float] | Mapping[str, float] | None = None


def with_keywords(*groups: type) -> Callable[[Function], Function]:
    """Declares that a function's `**options` are the fields of these dataclasses, and no others.

    They then appear in its signature and in its docstring's arguments, for `help` and for the commands.
    """

    def decorate(function: Function) -> Function:
        *own, _ = inspect.signature(function).parameters.values()
        added = {
            field.name: Parameter(
                field.name, Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type
            )
            for group in groups
            for field in fields(group)
            if field.name not in [parameter.name for parameter in own]
        }
        signature = inspect.signature(function).replace(parameters=[*own, *added.values()])

        @wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            signature.bind(*arguments, **keywords)
            return function(*arguments, **keywords)

        described = "".join(
            (group.__doc__ or "").partition("Attributes:\n")[2].rstrip(" ") for group in groups
        )
        checked.__doc__ = re.sub(r" +\*\*options: .*\n", lambda _: described, function.__doc__ or "")
        checked.__annotations__ = {
            name: parameter.annotation for name, parameter in signature.parameters.items()
        }
        checked.__signature__ = signature  # type: ignore[attr-defined]
        return cast(Function, checked)

    return decorate


def of_group(group: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Picks the options that are fields of a dataclass."""
    return {field.name: options[field.name] for field in fields(group) if field.name in options}
