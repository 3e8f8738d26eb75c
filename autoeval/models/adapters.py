"""Turns what a user passes as a model into a `Model`, and decides whether JAX may trace it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from autoeval.core.errors import InputError, one_line, report_guess
from autoeval.data.preprocessing import Preprocessing
from autoeval.models.host import HostFunction, as_numpy, as_tensor, has_torch, model_error
from autoeval.models.model import TRIAL_IMAGES, Answer, Model, grey_images, is_pair
from autoeval.models.networks.network import Network, network_model
from autoeval.models.onnx import OnnxModel
from autoeval.models.pytorch import TorchModel
from autoeval.models.tracing import replaces_arrays, stateful_library, with_weights_as_arguments

NEEDS_A_FUNCTION = (
    "As a second model or an encoder, a PyTorch module must be inside a function that normalises its images. "
    "They come in [0, 1] with channels last: lambda x: net(((x - mean) / std).permute(0, 3, 1, 2))."
)


def as_model(
    given: Any, preprocessing: Preprocessing, on_host: bool | None = None, bfloat16: bool = False
) -> Model:
    """Wraps a user's model as a `Model`. It is compiled if possible, and otherwise the reason is reported.

    With `on_host` True, it is never traced. With False, it is traced even if it has state, and refused if
    tracing fails.
    """
    described: dict[str, Any] = {
        "on_host_asked": on_host,
        "bfloat16": bool(bfloat16),
        "class_names": given.classes if isinstance(given, Network) else None,
        "original": given,
    }
    if isinstance(given, Network) and not on_host:
        return replace(network_model(given, preprocessing), **described)
    function, example = _as_function(given), grey_images(TRIAL_IMAGES, preprocessing)
    as_input: Callable[[Any], Any] = as_numpy
    if isinstance(given, TorchModel):
        reason: str | None = "it is a PyTorch model"
        as_input = preprocessing.model_input  # The module gets a copy in any case.
    elif isinstance(given, OnnxModel):
        reason, as_input = "it is an ONNX file", preprocessing.model_input
    elif on_host:
        reason = "`on_host` asks for that"
        as_input = _input_for(function, example)
    elif function is not given:
        reason = None  # A Flax module is pure or copied, so tracing it is safe.
    else:
        library = stateful_library(function) if on_host is None and not bfloat16 else None
        reason = f"it is a {library} model" if library else _reason_not_to_trace(function, example, on_host)
        if reason:
            as_input = _input_for(function, example)

    if reason is None:
        try:
            apply, weights = with_weights_as_arguments(function, example)
            return Model(partial(_traced_call, apply), weights, preprocessing, **described)
        except Exception as error:  # It is the user's code.
            if on_host is False or bfloat16 or _error_from(function, example):
                raise model_error(f"under jax.jit, on images of shape {example.shape}", error) from error
            reason = f"JAX cannot trace it ({one_line(error, 160)})"
    if on_host is False or bfloat16:
        raise InputError(f"bfloat16 and on_host=False work on JAX models only. This is none, since {reason}.")
    report_guess(f"The model runs on the host, since {reason}.")
    call = HostFunction(function, as_input)
    return Model(lambda _, images: call(images), None, preprocessing, host_reason=reason, **described)


def _traced_call(
    apply: Callable[[Any, Any], Answer], weights: Any, images: Float[Array, "n h w c"]
) -> Answer:
    """Each batch size is traced anew, so a bug in the model may first show here."""
    try:
        return apply(weights, images)
    except Exception as error:  # It is the user's code.
        raise model_error(f"on images of shape {images.shape}", error) from error


def _reason_not_to_trace(
    function: Callable[[Any], Answer], example: Float[np.ndarray, "n h w c"], on_host: bool | None
) -> str | None:
    """Returns why the function must run on the host, or None if it seems safe to trace.

    It is called only on real arrays, never on tracers.
    """
    try:
        leaves = jax.tree.leaves(function(jnp.asarray(example)))
    except Exception as error:  # It is the user's code.
        return f"it does not take JAX arrays ({one_line(error, 160)})"
    if not leaves or not all(isinstance(leaf, jax.Array) for leaf in leaves):
        return "it does not return JAX arrays"
    if on_host is None and replaces_arrays(function, jnp.asarray(example)):
        return "it changes its own state when it is called"
    return None


def _input_for(
    function: Callable[[Any], Answer], example: Float[np.ndarray, "n h w c"]
) -> Callable[[Any], Any]:
    """Finds the kind of array that the function takes, and returns the conversion to it.

    If the function fails on every kind, that is its bug.
    """
    errors = []
    conversions: list[Callable[[Any], Any]] = [as_numpy, jnp.array, *[as_tensor] * has_torch()]
    for convert in conversions:
        if (error := _error_from(function, example, convert)) is None:
            return convert
        errors.append(error)
    # Report the call that got furthest: the wrong kind of array fails earlier than a real bug does.
    cause = max([errors[1], errors[0], *errors[2:]], key=_progress)
    raise model_error(f"on images of shape {example.shape}", cause) from cause


def _error_from(
    function: Callable[[Any], Answer], images: np.ndarray, convert: Callable[[Any], Any] = as_numpy
) -> Exception | None:
    try:
        function(convert(images))
    except Exception as error:  # It is the user's code.
        return error
    return None


def _progress(error: Exception) -> list[int]:
    """Returns how far a failed call got, as its bytecode position in each frame of the traceback."""
    places, step = [], error.__traceback__
    while step and (step := step.tb_next):
        places.append(step.tb_lasti)
    return places


# How a Linen module's call is told that it is not being trained.
_FOR_INFERENCE = {
    **dict.fromkeys(("train", "training", "is_training"), False),
    **dict.fromkeys(("deterministic", "use_running_average"), True),
}


def _linen_function(
    apply: Callable[..., Answer], weights: Mapping[str, Any], others: dict[str, Any]
) -> Callable[[Any], Answer]:
    module = getattr(apply, "__self__", None)
    taken = inspect.signature(module.__call__ if callable(module) else apply).parameters
    variables = others | (dict(weights) if "params" in weights else {"params": weights})
    return partial(apply, variables, **{name: off for name, off in _FOR_INFERENCE.items() if name in taken})


def _as_function(model: Any) -> Callable[[Any], Answer]:
    if hasattr(model, "graphdef") and hasattr(model, "params"):  # an NNX `TrainState`
        held = [
            value for name, value in vars(model).items() if isinstance(value, nnx.State) and name != "params"
        ]
        model = nnx.merge(model.graphdef, model.params, *held)
    if isinstance(model, nnx.Module):
        # Dropout and batch statistics are switched off in a copy, so the user's module stays as it is.
        model = nnx.clone(model)
        model.eval()
    elif is_pair(model) and hasattr(model[0], "apply") and isinstance(model[1], Mapping):
        return _linen_function(model[0].apply, model[1], {})
    elif hasattr(model, "apply_fn") and isinstance(getattr(model, "params", None), Mapping):
        statistics = getattr(model, "batch_stats", None)
        return _linen_function(
            model.apply_fn, model.params, {"batch_stats": statistics} if statistics else {}
        )
    elif hasattr(model, "bind") and getattr(model, "scope", True) is None:
        raise InputError("A Linen module needs its variables: pass (module, variables) as the model.")
    elif hasattr(model, "named_parameters"):
        raise InputError(NEEDS_A_FUNCTION)
    elif hasattr(model, "predict_proba") and not callable(model):
        raise InputError(
            "A scikit-learn classifier takes rows, and autoeval gives images in [0, 1]. Pass a function "
            "such as: lambda x: classifier.predict_proba(x.reshape(len(x), -1))."
        )
    if isinstance(model, Mapping):
        raise InputError("The model is a dict, as weights are. Load them into the module, and pass that.")
    if not callable(model):
        raise InputError(
            f"The model must be callable; got a {type(model).__name__}. "
            "Open a file with load_model or load_onnx."
        )
    return model
