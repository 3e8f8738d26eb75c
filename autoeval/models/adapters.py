"""Turns what a user passes as a model into a `Model`, and decides whether JAX may trace it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float

from autoeval.core.errors import InputError, one_line, report_guess
from autoeval.data.preprocessing import Preprocessing
from autoeval.models.host import HostFunction, model_error
from autoeval.models.model import Answer, Model, grey_images, is_pair
from autoeval.models.network import Network, network_model
from autoeval.models.onnx import OnnxModel
from autoeval.models.state import replaces_arrays, stateful_library
from autoeval.models.tracing import with_weights_as_arguments

ASKED_FOR = "`on_host` asks for that"

_EXAMPLE_IMAGES = 4


def as_model(given: Any, preprocessing: Preprocessing, on_host: bool | None = None) -> Model:
    """Wraps a user's model as a `Model`. It is compiled if possible, and otherwise the reason is reported.

    With `on_host` True, it is never traced. With False, it is traced even if it has state, and refused if
    tracing fails.
    """
    if isinstance(given, Network) and not on_host:
        return network_model(given, preprocessing)
    function, example = _as_function(given), grey_images(_EXAMPLE_IMAGES, preprocessing)
    if on_host:
        reason: str | None = ASKED_FOR
    elif isinstance(given, OnnxModel):
        reason = "it is an ONNX file"
    elif function is not given:
        reason = None  # A Flax module is pure or copied, so tracing it is safe.
    else:
        reason = _reason_not_to_trace(function, example, check_state=on_host is None)

    if reason is None:
        try:
            return Model(*with_weights_as_arguments(function, example), preprocessing, original=given)
        except Exception as error:  # It is the user's code.
            if on_host is False or _error_from(function, example):
                raise model_error(f"under jax.jit, on images of shape {example.shape}", error) from error
            reason = f"JAX cannot trace it ({one_line(error, 160)})"
    if on_host is False:
        raise InputError(f"bfloat16 and on_host=False work on JAX models only. This is none, since {reason}.")
    report_guess(f"The model runs on the host, since {reason}.")
    call = HostFunction(function)
    return Model(lambda _, images: call(images), None, preprocessing, host_reason=reason, original=given)


def _reason_not_to_trace(
    function: Callable[[Any], Answer], example: Float[np.ndarray, "n h w c"], check_state: bool
) -> str | None:
    """Returns why the function must run on the host, or None if it seems safe to trace.

    It is called only on real arrays, never on tracers. If it fails on NumPy arrays too, that error is raised.
    """
    errors = []
    if check_state and (library := stateful_library(function)):
        reason = f"it is a {library} model"
    else:
        try:
            leaves = jax.tree.leaves(function(jnp.asarray(example)))
        except Exception as error:  # It is the user's code.
            errors.append(error)
            reason = f"it does not take JAX arrays ({one_line(error, 160)})"
        else:
            if not leaves or not all(isinstance(each, jax.Array) for each in leaves):
                reason = "it does not return JAX arrays"
            elif check_state and replaces_arrays(function, jnp.asarray(example)):
                reason = "it changes its own state when it is called"
            else:
                return None
    if error_on_numpy := _error_from(function, example):
        # Report the call that got furthest: the wrong kind of array fails earlier than a real bug does.
        cause = max([*errors, error_on_numpy], key=_progress)
        raise model_error(f"on images of shape {example.shape}", cause) from cause
    return reason


def _error_from(function: Callable[[Any], Answer], images: np.ndarray) -> Exception | None:
    try:
        function(images.copy())
    except Exception as error:  # It is the user's code.
        return error
    return None


def _progress(error: Exception) -> list[int]:
    """Returns how far a failed call got, as its bytecode position in each frame of the traceback."""
    places, step = [], error.__traceback__
    while step and (step := step.tb_next):
        places.append(step.tb_lasti)
    return places


def _as_function(model: Any) -> Callable[[Any], Answer]:
    if isinstance(model, nnx.Module):
        # Dropout and batch statistics are switched off in a copy, so the user's module stays as it is.
        model = nnx.clone(model)
        model.eval()
    elif is_pair(model) and hasattr(model[0], "apply") and isinstance(model[1], Mapping):
        module, variables = model
        return partial(module.apply, variables if "params" in variables else {"params": variables})
    elif hasattr(model, "bind") and getattr(model, "scope", True) is None:
        raise InputError("A Linen module needs its variables: pass (module, variables) as the model.")
    elif hasattr(model, "named_parameters"):
        raise InputError(
            "A PyTorch module takes tensors, and autoeval gives NumPy arrays with channels last. Pass a "
            "function such as: lambda x: net(torch.from_numpy(x).permute(0, 3, 1, 2))."
        )
    elif hasattr(model, "predict_proba") and not callable(model):
        raise InputError(
            "A scikit-learn classifier takes rows, and autoeval gives images in [0, 1]. Pass a function "
            "such as: lambda x: classifier.predict_proba(x.reshape(len(x), -1))."
        )
    if not callable(model):
        raise InputError(
            f"The model must be callable; got a {type(model).__name__}. "
            "Open a file with load_model or load_onnx."
        )
    return model
