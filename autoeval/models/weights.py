"""Hashes the weights of a model on the host, whose outputs depend on the device and its libraries."""

import hashlib
import sys
from typing import Any

import numpy as np

from autoeval.models.host import has_torch
from autoeval.models.model import Model
from autoeval.models.onnx import OnnxModel
from autoeval.models.tracing import held_by


def weights_hash(model: Model) -> str | None:
    """Hashes the ONNX files and the PyTorch and Keras models that a model is, or that its function calls.

    The names, order, device and floating type of the weights play no part. A JAX model gets None, since it
    can be run at full precision on any device, as does a model whose weights are out of reach.
    """
    if not model.on_host:
        return None
    hashes, weights = set(), dict[int, Any]()
    for held in held_by(model.original):
        if isinstance(held, OnnxModel):
            if held.sha256 is None:
                return None
            hashes.add(held.sha256)
        elif has_torch() and isinstance(held, sys.modules["torch"].nn.Module):
            weights |= {id(tensor): tensor for tensor in (*held.parameters(), *held.buffers())}
        elif "keras" in sys.modules and isinstance(held, sys.modules["keras"].Model):
            weights |= {id(variable): variable for variable in held.weights}
    hashes |= {
        hashlib.sha256(values.data).hexdigest() for values in map(_values_of, weights.values()) if len(values)
    }
    return hashlib.sha256("".join(sorted(hashes)).encode()).hexdigest() if hashes else None


def _values_of(weight: Any) -> np.ndarray:
    """Returns a weight as flat float32. Counters and weights that cannot be read give no values."""
    if not hasattr(weight, "detach"):
        values = np.asarray(weight.numpy())
        return np.ravel(values).astype(np.float32) if values.dtype.kind == "f" else np.zeros(0)
    if not weight.is_floating_point() or weight.is_meta or weight.is_sparse:
        return np.zeros(0)
    return np.ravel(weight.detach().float().cpu().numpy())
