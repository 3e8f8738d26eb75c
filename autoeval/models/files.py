"""The model file."""

from dataclasses import asdict
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoeval.data.preprocessing import Preprocessing
from autoeval.errors import InputError
from autoeval.models.lenet import LeNet5
from autoeval.storage import Arrays, PathLike, read_container, write_container

_FORMAT_VERSION = 1


def save_model(model: LeNet5, path: PathLike) -> None:
    """Store a model made by `train`."""
    if type(model) is not LeNet5:
        raise InputError("Only a model made by autoeval.train can be saved as a model file.")
    write_container(path, "model", _FORMAT_VERSION, *pack_model(model))


def load_model(path: PathLike) -> LeNet5:
    """Open a file written by `save_model` or by `autoeval train`."""
    return unpack_model(*read_container(path, "model", _FORMAT_VERSION))


def pack_model(model: LeNet5) -> tuple[dict[str, Any], Arrays]:
    description = {
        "architecture": "lenet5",
        "preprocessing": asdict(model.preprocessing),
        "classes": model.classes,
    }
    weights = nnx.to_flat_state(nnx.state(model))
    return description, {"/".join(map(str, path)): np.asarray(weight[...]) for path, weight in weights}


def unpack_model(description: dict[str, Any], weights: Arrays) -> LeNet5:
    if description["architecture"] != "lenet5":
        raise InputError(f"This release has no architecture {description['architecture']}. Upgrade autoeval.")
    preprocessing, classes = Preprocessing(**description["preprocessing"]), tuple(description["classes"])
    structure, state = nnx.split(nnx.eval_shape(lambda: LeNet5(preprocessing, classes, nnx.Rngs(0))))
    nested = nnx.traversals.unflatten_mapping({name: jnp.asarray(w) for name, w in weights.items()}, sep="/")
    nnx.replace_by_pure_dict(state, nested)
    return nnx.merge(structure, state)
