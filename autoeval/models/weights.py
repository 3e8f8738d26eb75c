"""Hashes the weights of a model on the host, whose outputs depend on the device and its libraries."""

import hashlib
import math
import sys
from typing import Any

import jax
import numpy as np

from autoeval.models.host import has_torch, is_tensor
from autoeval.models.model import Model
from autoeval.models.onnx import OnnxModel
from autoeval.models.pytorch import TorchModel
from autoeval.models.tracing import held_by

# An array up to this size, such as the channels' means, is no layer.
_FEW_VALUES = 4


def weights_hash(model: Model) -> str | None:
    """Hashes the one ONNX file, PyTorch module or Keras model that a model is, or that its function calls.

    The weights' names, order and device play no part, nor does their type if it holds the same values. A JAX
    model gets None, since it can be run at full precision on any device. So does a function that reaches
    several networks or further arrays, since nothing shows which of them it uses.
    """
    if not model.on_host:
        return None
    files, networks, arrays = list[OnnxModel](), list[dict[int, Any]](), set[int]()
    given = model.original.module if isinstance(model.original, TorchModel) else model.original
    for held in [given] if _is_network(given) else held_by(given):
        if isinstance(held, OnnxModel):
            files.append(held)
        elif _is_network(held):
            weights = held.weights if _is_keras(held) else (*held.parameters(), *held.buffers())
            networks.append({id(weight): weight for weight in weights})
        elif _is_array(held) and math.prod(held.shape) > _FEW_VALUES:
            arrays.add(id(held))
    weights = max(networks, key=len, default={})  # The others may be its layers.
    if arrays.union(*networks) - weights.keys() or len(files) + bool(weights) != 1:
        return None
    if files:
        return files[0].sha256
    hashes = {
        hashlib.sha256(values.data).hexdigest() for values in map(_values_of, weights.values()) if len(values)
    }
    return hashlib.sha256("".join(sorted(hashes)).encode()).hexdigest() if hashes else None


def _is_network(held: Any) -> bool:
    is_module = has_torch() and isinstance(held, sys.modules["torch"].nn.Module)
    return is_module or isinstance(held, OnnxModel) or _is_keras(held)


def _is_keras(held: Any) -> bool:
    return "keras" in sys.modules and isinstance(held, sys.modules["keras"].Model)


def _is_array(held: Any) -> bool:
    return is_tensor(held) or isinstance(held, np.ndarray | jax.Array)


def _values_of(weight: Any) -> np.ndarray:
    """Returns a weight as flat float32. Counters and weights that cannot be read give no values."""
    if not hasattr(weight, "detach"):
        values = np.asarray(weight.numpy())
        return np.ravel(values).astype(np.float32) if values.dtype.kind == "f" else np.zeros(0)
    if not weight.is_floating_point() or weight.is_meta or weight.is_sparse:
        return np.zeros(0)
    return np.ravel(weight.detach().float().cpu().numpy())
