"""Saves and loads the library's networks."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeGuard

import jax
from flax import nnx

from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays, PathLike, read_container, write_container
from autoeval.data.preprocessing import Preprocessing
from autoeval.models.hubs import how_to_open
from autoeval.models.networks.lenet import LeNet5
from autoeval.models.networks.network import Network, weights_of, with_record, with_weights
from autoeval.models.networks.resnet import Layout, ResNet

_FORMAT_VERSION = 1

_OTHER_LIBRARIES = (
    *(".pt", ".pth", ".ckpt", ".bin", ".safetensors"),
    *(".pkl", ".pickle", ".joblib", ".h5", ".keras", ".tflite", ".py"),
)


def save_model(model: Network, path: PathLike) -> None:
    """Writes a model to a file, with its class names and its preprocessing.

    Args:
        model: A model from `train`, `load_resnet` or `load_model`. Other models cannot be saved.
        path: The file to write.
    """
    if not can_be_stored(model):
        raise InputError("Only a model made by autoeval.train or load_resnet can be saved as a model file.")
    write_container(path, "model", _FORMAT_VERSION, *pack_model(model))


def load_model(path: PathLike) -> Network:
    """Opens a saved model.

    Args:
        path: A file that `save_model` or `autoeval train` wrote.

    Returns:
        The model, with its class names and its preprocessing.
    """
    return unpack_model(*read_container(path, "model", _FORMAT_VERSION))


def can_be_stored(model: Any) -> TypeGuard[Network]:
    """Whether the model is exactly a LeNet-5 or a ResNet. A subclass could not be rebuilt from a file."""
    return type(model) in (LeNet5, ResNet)


def pack_model(model: Network) -> tuple[dict[str, Any], Arrays]:
    description: dict[str, Any] = {
        "architecture": "lenet5",
        "preprocessing": model.preprocessing.to_dict(),
        "classes": model.classes,
    }
    if model.augmentation is not None:
        description["augmentation"] = model.augmentation
    if isinstance(model, ResNet):
        description |= {"architecture": "resnet", "layout": model.layout._asdict()}
    return description, jax.device_get(weights_of(model))


def unpack_model(description: dict[str, Any], weights: Arrays) -> Network:
    given = Preprocessing(**description["preprocessing"]), tuple(description["classes"])
    build: Callable[[nnx.Rngs], Network]
    if description["architecture"] == "lenet5":
        build = partial(LeNet5, *given)
    elif description["architecture"] == "resnet":
        layout = description["layout"]
        build = partial(ResNet, *given, Layout(**layout | {"blocks": tuple(layout["blocks"])}))
    else:
        raise InputError(f"This release has no architecture {description['architecture']}. Upgrade autoeval.")
    model = with_weights(nnx.eval_shape(lambda: build(nnx.Rngs(0))), weights)
    return with_record(model, description.get("augmentation"))


def open_model_file(path: PathLike) -> Network:
    """Does what `load_model` does, and says how to open the file of another library."""
    try:
        return load_model(path)
    except InputError as error:
        if Path(path).suffix.lower() not in _OTHER_LIBRARIES:
            raise
        raise InputError(how_to_open(str(path))) from error
