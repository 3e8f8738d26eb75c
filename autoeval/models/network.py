"""What the library's own classifiers have in common."""

from typing import Any, TypeVar

import jax
from flax import nnx

from autoeval.data.preprocessing import Preprocessing
from autoeval.storage import Arrays

Module = TypeVar("Module", bound=nnx.Module)


class Network(nnx.Module):
    """Maps images to logits and features. It carries its class names and its input format."""

    preprocessing: Preprocessing
    classes: tuple[str, ...]


def weights_of(module: nnx.Module) -> dict[str, Any]:
    return nnx.traversals.flatten_mapping(nnx.to_pure_dict(nnx.state(module)), sep="/")


def with_weights(module: Module, weights: Arrays) -> Module:
    """A copy of `module`, which may come from `nnx.eval_shape`, with weights named as by `weights_of`."""
    structure, state = nnx.split(nnx.clone(module))
    nnx.replace_by_pure_dict(state, nnx.traversals.unflatten_mapping(jax.device_put(weights), sep="/"))
    return nnx.merge(structure, state)
