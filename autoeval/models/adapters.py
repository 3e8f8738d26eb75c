"""Users' models in one of two forms: a function that JAX can trace, or one that is called on the host."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Float

from autoeval.core.errors import InputError, one_line
from autoeval.models.network import Network

Model = Callable[[Any], Any]


class HostModel:
    """A function on NumPy arrays. It gets a copy that it may change, and one call at a time."""

    def __init__(self, function: Model) -> None:
        self._function, self._lock = function, threading.Lock()

    def __call__(self, images: Float[np.ndarray, "n h w c"]) -> Any:
        batch = np.array(images, np.float32, order="C")
        try:
            with self._lock:
                result = self._function(batch)
                return tuple(map(_as_array, result)) if is_pair(result) else _as_array(result)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The model fails on images of shape {batch.shape}: {one_line(error)}"
            ) from error


def is_pair(result: Any) -> bool:
    return isinstance(result, tuple | list) and len(result) == 2


def adapted(model: Any, shape: tuple[int, int, int]) -> Model:
    """`shape` is that of one image."""
    if isinstance(model, HostModel | Network):
        return model
    function = _as_function(model)
    try:
        jax.eval_shape(lambda images: function(images), jax.ShapeDtypeStruct((4, *shape), np.float32))
    except Exception:  # Other libraries fail on JAX's tracers in many ways. A real fault shows on the host.
        return HostModel(function)
    return function


def _as_function(model: Any) -> Model:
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


def _as_array(output: Any) -> np.ndarray:
    """A copy, since a model may write its next result to the same memory."""
    array = np.array(
        output.detach().cpu().float().numpy() if _is_float_tensor(output) else np.asarray(output)
    )
    if array.dtype.kind not in "biuf":
        found = "class names" if array.dtype.kind in "US" else type(output).__name__
        raise InputError(f"The model must return logits, probabilities or (logits, features); got {found}.")
    return array


def _is_float_tensor(output: Any) -> bool:
    return hasattr(output, "detach") and output.is_floating_point()
